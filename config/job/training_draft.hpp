#pragma once

#include <array>
#include <optional>

#include "config/job/group_draft.hpp"

namespace berth::config {

/// What a training job has beyond other jobs, from Berth's file, Submarine's, or flags.
struct TrainingDraft {
  /// `key` is "framework", "quicklink", or one of `kTrainingPaths`.
  Expected<> set(std::string_view key, std::string_view text);

  /// Makes the roles into a gang's groups. The first worker is the chief.
  Expected<> add_to(pb::JobSpec& spec, const pb::GroupSpec& worker,
                    const SurroundingsDraft& shared) const;

  pb::Training settings;
  std::optional<std::uint32_t> workers;  ///< Their shape is that of the job's own tasks.
  std::optional<std::uint32_t> servers;
  std::optional<GroupDraft> server;
  std::optional<GroupDraft> tensorboard;
};

inline constexpr std::array<const char*, 3> kTrainingPaths{"input_path", "checkpoint_path",
                                                           "saved_model_path"};

Expected<std::uint32_t> parse_replicas(std::string_view text);

}  // namespace berth::config
