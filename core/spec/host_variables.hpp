#pragma once

// The variables that say something about the host of a process, and not about its work.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace berth::core {

bool describes_host(std::string_view name);

/// The node that runs a task, and its account for the task's user.
struct Host {
  std::string name;
  bool is_submitters = false;  ///< The job was submitted on this host.
  std::string user;            ///< These three are empty for a uid without an account.
  std::string home;
  std::string shell;
};

/// A variable whose value counts only if the user finds that path on the node.
struct PathVariable {
  std::string name;
  std::string otherwise;  ///< Its value if the path is not there. Empty: it is unset.
};

/// Makes the `inherited` variables right for the host, and adds those that a login would set if
/// they are missing. Returns the ones that only a process of the user's can check.
std::vector<PathVariable> settle_on(const Host& host, std::span<const std::string> inherited,
                                    std::vector<std::string>& environment);

}  // namespace berth::core
