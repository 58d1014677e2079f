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
///
///   PARENT/shims                 the shims
///   PARENT/CONTAINER             a container that has reserved memory
///   PARENT/unreserved/CONTAINER  a container that has not
///
/// The limit on `unreserved` makes the kernel choose among those containers alone when they run out
/// of memory. Only the v2 hierarchy and the v1 memory hierarchy have that level. A container that
/// release 0.1.0 started is always directly in PARENT.
struct CgroupLayout {
  Backend backend = Backend::off;
  /// Holds a cgroup for each container, which carries its device rules, and one for the shims.
  std::string parent;
  /// The parent for each of "cpu", "cpuset", "memory" and "pids" that the host offers: `parent`
  /// itself on cgroup v2, or a folder in the controller's v1 hierarchy.
  std::map<std::string, std::string> limit_parents;

  [[nodiscard]] std::string shim_cgroup() const { return parent + "/shims"; }

  /// Empty if the host has no such controller to offer.
  [[nodiscard]] std::string parent_for(const std::string& controller) const;
  [[nodiscard]] std::string memory_parent() const { return parent_for("memory"); }

  /// Whether `folder`, one of the parents, is in the v2 hierarchy.
  [[nodiscard]] bool is_unified(const std::string& folder) const {
    return backend == Backend::cgroup_v2 && folder == parent;
  }

  /// Where the hierarchy of the parent `folder` has the containers with no memory reservation.
  [[nodiscard]] std::string unreserved_in(const std::string& folder) const;

  /// The container's cgroup beneath the parent `folder`, at whichever level the kernel has it.
  [[nodiscard]] std::string find_in(const std::string& folder, const std::string& container) const;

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

/// The number in a cgroup's or the kernel's file. It is 0 if the file is missing or says "max".
std::int64_t read_number(const std::string& file);

/// The least of `most` and the limits that the cgroups above `cgroup` have in their `file`.
std::int64_t least_limit_above(const std::string& cgroup, const char* file, std::int64_t most);

}  // namespace berth::native
