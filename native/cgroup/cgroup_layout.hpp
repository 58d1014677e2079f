#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "native/sys/errors.hpp"
#include "native/sys/fields.hpp"

namespace berth::native {

enum class Backend : std::uint8_t { off, cgroup_v2, cgroup_v1 };

/// "off", "cgroup-v2" or "cgroup-v1".
std::string name_of(Backend backend);

/// Where one node keeps its cgroups. Every folder here is that node's alone, and holds no daemon.
struct CgroupLayout {
  Backend backend = Backend::off;
  /// Holds a cgroup for each container, which carries its device rules, and one for the shims.
  std::string parent;
  /// The parent for each of "cpu", "memory" and "pids" that the host offers: `parent` itself on
  /// cgroup v2, or a folder in the controller's v1 hierarchy.
  std::map<std::string, std::string> limit_parents;

  [[nodiscard]] std::string shim_cgroup() const { return parent + "/shims"; }

  /// The distinct parent folders, `parent` first.
  [[nodiscard]] std::vector<std::string> folders() const;

  void write_to(Fields& fields) const;
  static CgroupLayout read_from(const Fields& fields);
};

/// Creates a layout whose folders are called `name`. They go beneath `delegated`, a cgroup such as
/// "/system.slice/berth-jobs.service" that has been handed to Berth, or, if that is empty, beneath
/// the caller's own cgroups, which are not changed.
Expected<CgroupLayout> create_layout(Backend backend, const std::string& name,
                                     const std::string& delegated);

/// Creates those of its folders that are missing.
Expected<> mend_layout(const CgroupLayout& layout);

/// Removes the folders, as far as they are empty. Returns whether all are gone.
bool remove_layout(const CgroupLayout& layout);

/// Succeeds if it exists already.
Expected<> make_cgroup(const std::string& folder);

/// Removes a cgroup and those beneath it. Returns whether it is gone.
bool remove_cgroup(const std::string& cgroup);

}  // namespace berth::native
