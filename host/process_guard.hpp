#pragma once

#include <optional>
#include <string>

#include "native/cgroup/cgroups.hpp"
#include "native/container/container_folder.hpp"

namespace berth::host {

/// Keeps one user from taking the process ids that all jobs share: when they run short, it kills
/// the container that has to give way. `newcomer` is a user whose job is about to start. While
/// there are enough, it only reads two numbers.
void guard_process_ids(const native::Cgroups& cgroups, const native::ContainerFolders& folders,
                       const std::optional<std::string>& newcomer = std::nullopt);

}  // namespace berth::host
