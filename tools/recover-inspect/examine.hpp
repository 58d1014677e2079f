#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "core/inspection/inspection.hpp"
#include "native/cgroup/cgroups.hpp"

namespace berth::tools {

struct Examined {
  std::string folder;
  bool is_node = false;
  std::optional<int> daemon_pid;
  std::vector<pb::Record> records;
  core::Inspection inspection;
  bool kernel_compared = false;
  std::vector<std::string> notes;  ///< Worth knowing, but no problem.
};

core::KernelView look_at_kernel(std::span<const pb::Record> records, const native::Cgroups& cgroups,
                                const std::vector<core::Evidence>& evidence);

/// Examines a scheduler's or a node's state folder, and compares a scheduler's with `node_folders`.
/// It changes nothing. While a daemon runs, only the problems that last through a second look
/// count, since work in flight passes through the same states as a crash leaves.
Expected<Examined> examine(const std::string& folder, const std::vector<std::string>& node_folders);

}  // namespace berth::tools
