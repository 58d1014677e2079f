#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "proto/model.pb.h"

namespace berth::config {

/// The path in an image's text, where the text alone shows that it has one.
std::optional<std::string_view> path_in_image(std::string_view text);

/// Makes the path of an archive or a layout absolute, with or without a transport before it. A name
/// stays, unless it is that of a tar file in `folder`.
std::string resolve_image(const std::string& text, const std::filesystem::path& folder);

/// A setting that Berth cannot honour.
struct Unsupported {
  std::string text;
  bool needed = false;  ///< The job cannot run without it.
};

/// What a job, a stage or a role finds around it. Relative paths start at `folder`.
struct SurroundingsDraft {
  /// "SOURCE[:TARGET][:ro|:rw]"; read-only by default.
  Expected<> add_mount(std::string_view text, const std::filesystem::path& folder);

  /// "SOURCE[:NAME]"
  Expected<> add_file(std::string_view text, const std::filesystem::path& folder);

  /// Submarine's "REMOTE:LOCAL[:rw]", which is a file to stage or, with an absolute LOCAL, a mount.
  Expected<> add_localization(std::string_view text, const std::filesystem::path& folder);

  Expected<> set_variable(const std::string& name, const std::string& value);

  /// Adds all but the variables to the group. The image replaces the group's, if there is one.
  void apply_to(pb::GroupSpec& group) const;

  std::string image;
  std::map<std::string, std::string> variables;
  std::vector<pb::Mount> mounts;
  std::vector<pb::Staging> files;
  std::vector<Unsupported> unsupported;
};

}  // namespace berth::config
