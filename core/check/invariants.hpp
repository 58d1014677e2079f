#pragma once

#include <span>
#include <string>
#include <vector>

#include "proto/records.pb.h"

namespace berth::core {

/// Checks all the records of one store, a scheduler's or a node's, and describes each broken rule:
/// a device held beyond its capacity (what a container may open as a peer's counts as held), a task
/// with two open attempts, an id above the counter, or a job whose counts disagree with its tasks.
std::vector<std::string> find_violations(std::span<const pb::Record> records);

}  // namespace berth::core
