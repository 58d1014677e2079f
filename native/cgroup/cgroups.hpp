#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "native/cgroup/cgroup_layout.hpp"
#include "native/cgroup/device_filter.hpp"
#include "native/cgroup/spare_cgroups.hpp"
#include "native/container/container_files.hpp"

namespace berth::native {

struct Limits {
  std::int64_t cpu = 0;           ///< The unit is a ten-thousandth of a CPU.
  std::int64_t memory_bytes = 0;  ///< With 0 it has no reservation.
  std::int64_t processes = 0;     ///< Threads count too.
};

struct IsolationOptions {
  std::optional<Backend> backend;  ///< If it is unset, the best that works is used.
  bool required = false;           ///< If no back end works, `open` fails.
  std::string delegated;           ///< See `create_layout`.
};

/// The cgroups of one node's containers. With isolation off there are none, and every call
/// succeeds at doing nothing.
///
/// The layout is kept in the file `identity` in the node's state folder, apart from the store so
/// that it survives damage to that. The file names the folder's inode: a copy of the folder is
/// another node, and gets cgroups of its own.
class Cgroups {
 public:
  /// Keeps the stored layout while it holds containers, and otherwise makes one from the options.
  static Expected<Cgroups> open(const std::string& state_dir, const IsolationOptions& options);

  /// Opens the stored layout without changing it. Fails if this machine does not run the node in
  /// `state_dir`, as when that is a copy.
  static Expected<Cgroups> look_at(const std::string& state_dir);

  /// Kills whatever a stopped node still runs, and removes its cgroups.
  static Expected<> destroy(const std::string& state_dir);

  /// Tells this state folder from every other.
  [[nodiscard]] const std::string& instance() const { return instance_; }
  [[nodiscard]] const CgroupLayout& layout() const { return layout_; }
  /// Each warning says what is not enforced, and why.
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  /// Returns the cgroup that carries the container's device rules, or nothing with isolation off.
  [[nodiscard]] std::string path_of(const std::string& container) const;
  [[nodiscard]] std::vector<std::string> containers() const;
  [[nodiscard]] bool exists(const std::string& container) const;
  [[nodiscard]] bool is_populated(const std::string& container) const;

  /// Makes the node's own cgroups again, if someone has removed them.
  [[nodiscard]] Expected<> mend() const;

  /// Limits all containers together to three quarters of the process ids that the host has to give.
  /// `mend` does it again.
  [[nodiscard]] Expected<> limit_processes() const;

  /// On cgroup v2 the containers with no memory reservation compete for busy CPUs as one group.
  /// This gives the group the weight that its members would have by themselves.
  void balance_cpu_weights() const;

  /// Counts the container's processes and threads, or with no name those of all containers.
  [[nodiscard]] std::int64_t count_processes(const std::string& container = "") const;
  /// Returns how many processes all containers may have together, or 0 if nothing limits them.
  [[nodiscard]] std::int64_t process_limit() const;

  /// Creates the cgroups of `plan.manifest.container` with their limits, and enters them in `plan`.
  Expected<> create(LaunchPlan& plan, const Limits& limits);
  void enter_shim_cgroup(LaunchPlan& plan) const;

  /// See `DeviceFilter::enforce`.
  Expected<std::string> enforce(const std::string& container, const DeviceRules& rules);

  /// See `DeviceFilter::compare`.
  [[nodiscard]] Expected<std::string> compare(const std::string& container,
                                              const DeviceRules& rules) const;

  void kill(const std::string& container) const;
  void remove(const std::string& container);

 private:
  Expected<> use(Backend backend, const std::string& delegated);
  Expected<> choose_layout(const IsolationOptions& options);

  std::string instance_;
  CgroupLayout layout_;
  std::unique_ptr<DeviceFilter> filter_;
  SpareCgroups spares_;
  std::vector<std::string> warnings_;
};

}  // namespace berth::native
