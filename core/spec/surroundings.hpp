#pragma once

// The rules for what a task finds around it: its image, its mounts and its staged files.

#include "base/amounts.hpp"
#include "proto/model.pb.h"

namespace berth::core {

/// As an image: run on the node itself, whatever the default is.
inline constexpr const char* kNoImage = "none";

/// Whether the group asks for an image. One that does not may still get the default.
inline bool names_image(const pb::GroupSpec& group) {
  return !group.image().empty() && group.image() != kNoImage;
}

/// For all the files of one job.
inline constexpr std::int64_t kMaxStagedBytes = 8 * kMiB;
inline constexpr int kMaxStagedFiles = 2000;

/// Whether the path is relative, and stays below where it starts.
bool is_inner_path(std::string_view path);

Expected<> check_variable(std::string_view entry);

/// Of two mounts on one target, the later is kept.
Expected<> normalize_surroundings(pb::GroupSpec& group);

/// What can be checked only once the default image is known.
Expected<> check_mounts_have_images(const pb::JobSpec& spec);

Expected<> check_staged_files(const google::protobuf::RepeatedPtrField<pb::StagedFile>& files);

}  // namespace berth::core
