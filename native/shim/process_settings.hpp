#pragma once

// What a job's process has besides its user and its variables. None of it may come down from the
// node manager, whose own settings depend on how it happened to be started.

#include <cstdint>
#include <map>
#include <string>

namespace berth::native {

/// Gives this process the priorities and hard limits that a login has. It takes root to undo a
/// restriction, so this comes before the privileges are dropped. When memory runs out, the kernel
/// takes every process of a job that has reserved none before any other.
void reset_process_settings(bool has_reserved_memory);

/// Lowers the hard limit on processes, which the kernel compares with all that the user has on the
/// host. It does not bind root.
void limit_user_processes(std::int64_t most);

/// Sets these soft limits, as far as the hard ones allow, and all others to their defaults.
void set_soft_limits(const std::map<std::string, std::uint64_t>& limits);

}  // namespace berth::native
