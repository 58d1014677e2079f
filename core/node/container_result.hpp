#pragma once

// The rule that decides a container's outcome, exit code and reason.

#include <cstdint>
#include <optional>
#include <string>

#include "base/amounts.hpp"
#include "base/exit_record.hpp"
#include "proto/model.pb.h"

namespace berth::core {

/// What the node ran short of, if it killed the container for that. The shim sees only the signal.
enum class NodeKill : std::uint8_t { none, memory, shared_memory, process_ids, disk };

/// All that a node knows about the end of one container.
struct ContainerEnd {
  ExitRecord exit;
  std::int64_t memory_limit = 0;  ///< It is in bytes, and 0 if the container has reserved none.
  Duration time_limit{0};
  /// Why berth-image could not start the command. To the shim, that is a job which exits.
  std::optional<std::string> image_failure;
  NodeKill node_kill = NodeKill::none;
};

/// A container that reached its time limit, or lost a process or files to the node, never has the
/// exit code 0.
pb::ContainerResult result_of(const ContainerEnd& end);

/// Corrects the result of a container that the node has ordered to stop for `breach`, its use of a
/// device's memory. To the shim that is a stop like any other. An empty `breach` changes nothing,
/// and a job that ended by itself before the order keeps its result.
void apply_memory_breach(const std::string& breach, pb::ContainerResult& result);

}  // namespace berth::core
