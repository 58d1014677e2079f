#pragma once

#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/amounts.hpp"
#include "proto/model.pb.h"

namespace berth::config {

/// A setting that is a key in a job file and, with dashes for underscores, a flag.
struct JobSetting {
  std::string_view key;
  std::string_view placeholder;
  std::string_view help;
};

std::span<const JobSetting> job_settings();

/// An absolute path if the text has a slash or names a file in `folder`. Else it is an id, and
/// stays.
std::string resolve_bitstream(const std::string& text, const std::filesystem::path& folder);

/// A job being put together from the caller's surroundings, a file and flags. Later wins.
class JobDraft {
 public:
  JobDraft();

  /// `key` is one of `job_settings`.
  core::Result<> set(std::string_view key, std::string_view text);
  core::Result<> set_devices(const std::string& kind, std::string_view amount);
  core::Result<> set_variable(const std::string& name, const std::string& value);
  void set_command(const std::vector<std::string>& command);
  void set_umask(std::uint32_t mask) { spec_.set_umask(mask); }

  /// Takes over `environ`-style entries.
  void inherit_environment(char* const* entries);

  /// The variables that were set, not inherited.
  [[nodiscard]] const std::map<std::string, std::string>& own_variables() const { return own_; }

  /// What was changed without being an error, such as a rounded share.
  [[nodiscard]] std::vector<std::string> notices() const;

  [[nodiscard]] core::Result<pb::JobSpec> finish() const;

 private:
  pb::GroupSpec& group() { return *spec_.mutable_groups(0); }
  core::Result<> set_wish(std::string_view key, std::string_view text);
  std::int64_t note_rounding(const std::string& resource, std::string_view text,
                             core::Amount amount);

  pb::JobSpec spec_;
  std::map<std::string, pb::DeviceRequest> devices_;
  bool spread_ = false;
  std::map<std::string, std::string> inherited_;
  std::map<std::string, std::string> own_;
  std::map<std::string, std::string> notices_;  // By resource.
};

/// Applies a job file to the draft.
core::Result<> read_job_file(const std::string& file, JobDraft& draft);

}  // namespace berth::config
