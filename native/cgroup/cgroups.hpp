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
  std::int64_t cpu = 0;           ///< A quota in ten-thousandths of a CPU, unless it is 0.
  std::int64_t memory_bytes = 0;  ///< With 0 it has no reservation.
  std::int64_t processes = 0;     ///< Threads count too.
  std::int64_t cpu_weight = 100;  ///< From 1 to 10,000, as in cgroup v2.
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
  /// A start raises it at once, and this brings it down again.
  void balance_cpu_weights();

  /// The CPUs that containers can be pinned to. There are none without the cpuset controller.
  [[nodiscard]] CpuSet cpus_to_pin() const;

  /// Pins a container to these cores again if it has others, and then says what was wrong.
  [[nodiscard]] std::string enforce_cores(const std::string& container,
                                          const std::string& cores) const;

  /// Counts the container's processes and threads, or with no name those of all containers.
  [[nodiscard]] std::int64_t count_processes(const std::string& container = "") const;
  /// Returns how many it may have, or all together. It is 0 if nothing limits them.
  [[nodiscard]] std::int64_t process_limit(const std::string& container = "") const;
  /// Does nothing for a container that has no cgroup yet.
  void set_process_limit(const std::string& container, std::int64_t limit) const;

  /// Creates only the cgroup that `path_of` names, which `create` then uses, and returns that.
  [[nodiscard]] Expected<std::string> create_main(const std::string& container,
                                                  bool has_reserved_memory) const;

  /// Creates the cgroups of `plan.manifest.container` with their limits, and enters them in `plan`.
  /// If the kernel refuses the manifest's cores, the container gets a quota of as many CPUs.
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
  [[nodiscard]] std::string file_of(const std::string& controller, const std::string& container,
                                    const char* name) const;
  Expected<> limit_cpu(const std::string& cgroup, const LaunchPlan& plan, const Limits& limits);
  void note_weight(const std::string& container, std::int64_t weight);

  std::string instance_;
  CgroupLayout layout_;
  std::unique_ptr<DeviceFilter> filter_;
  SpareCgroups spares_;
  // The CPU weights of the containers in the v2 cgroup `unreserved`, their sum, and its own.
  std::map<std::string, std::int64_t> weights_;
  std::int64_t sum_of_weights_ = 0;
  std::int64_t weight_of_group_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace berth::native
