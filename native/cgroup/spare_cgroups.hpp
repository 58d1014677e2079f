#pragma once

#include <map>
#include <string>
#include <vector>

#include "native/cgroup/cgroup_layout.hpp"

namespace berth::native {

/// Makes and removes containers' cgroups in the v1 hierarchies for limits. Those cost a seventh of
/// a short task, so an emptied one is reset, renamed and used again.
class SpareCgroups {
 public:
  /// Removes the spare cgroups of an earlier run, whose settings are unknown.
  static void clear(const CgroupLayout& layout);

  /// A memory cgroup keeps the cached files of its last container, so one that gets a limit must
  /// not be `reusable`.
  Expected<> make(const std::string& controller, const std::string& cgroup, bool reusable);

  void remove(const std::string& cgroup);

 private:
  std::map<std::string, std::vector<std::string>> spares_;  // The key is their parent.
  std::map<std::string, std::string> reusable_;             // The controller of each cgroup.
  std::uint64_t last_number_ = 0;
};

}  // namespace berth::native
