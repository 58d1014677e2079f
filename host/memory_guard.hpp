#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "core/node/resource_pressure.hpp"
#include "host/shared_memory.hpp"
#include "native/cgroup/cgroups.hpp"
#include "native/cgroup/memory_cgroup.hpp"
#include "native/container/container_folder.hpp"

namespace berth::host {

/// Keeps the containers that have reserved no memory within what the others do not use.
///
/// They share one cgroup, whose limit this class moves as the others grow and shrink. That cgroup
/// holds no other container, no shim and no daemon, so the kernel can kill none of those when it is
/// full. The cgroup above all containers has no limit on purpose: when that one was reached, files
/// in /dev/shm or a lowered oom_score_adj would make the kernel kill a reserved container. Without
/// a memory controller the class does nothing.
///
/// A job's shared memory goes only with all of its containers. So a job is killed as a whole if
/// that memory lies beyond its own reservations and the host needs it for those of others.
class MemoryGuard {
 public:
  /// Takes in the containers that are running already. `offered` is the node's `memory`, in bytes.
  MemoryGuard(const native::Cgroups& cgroups, native::ContainerFolders folders,
              std::shared_ptr<const SharedMemory> shared_memory, std::int64_t offered);

  /// This is called before a container starts.
  void add(const std::string& container, const std::string& user, std::int64_t reserved);

  /// This is called once a container has ended, and before its cgroups are removed.
  void remove(const std::string& container);

  /// This is due every few seconds while there are containers. It counts leftover shared memory,
  /// corrects the limit, and has the kernel prefer the largest user's processes when it has to
  /// kill.
  void check();

  /// Moves the limit to what the reserved containers leave. If dropping cached files cannot make
  /// that room, containers with no reservation are killed. It also tells the kernel at once if
  /// another user has become the largest.
  void apply_limit();

  /// How soon `apply_limit` is due again, if it is due before the next `check`.
  [[nodiscard]] std::optional<Duration> next_limit_in() const;

 private:
  struct Container {
    std::string user;
    std::int64_t reserved = 0;
    /// It is in the shared cgroup. One that release 0.1.0 started is not, whatever it has reserved.
    bool unreserved = false;
  };

  [[nodiscard]] native::MemoryCgroup memory_of(const std::string& container) const;
  void enter(const std::string& name, Container container);
  std::optional<Container> take_out(const std::string& name);
  void move_limit();
  void measure_totals();
  std::vector<core::ContainerUse> measure();
  void kill_excess();
  void kill_excess_shared();
  void condemn(const std::string& container, const char* cause);
  void set_oom_scores(const std::optional<std::string>& largest_user) const;
  [[nodiscard]] std::optional<std::string> find_largest_user();

  native::CgroupLayout layout_;
  native::ContainerFolders folders_;
  std::shared_ptr<const SharedMemory> shared_memory_;
  native::MemoryCgroup all_;
  native::MemoryCgroup unreserved_;
  bool enabled_;
  core::MemoryBudget budget_;
  std::int64_t unreserved_in_use_ = 0;
  std::int64_t all_shared_ = 0;  // It is measured only while something is reserved.
  std::map<std::string, Container> containers_;
  std::set<std::string> victims_;  // They are killed, not yet removed, and not in `containers_`.
  std::map<std::string, std::int64_t> unreserved_users_;  // How many such containers each has.
  std::optional<std::string> largest_user_;
  std::int64_t in_use_at_scoring_ = 0;
  bool shrinking_ = false;
  bool failing_ = false;
  bool scores_changed_ = true;  // An earlier node manager may have changed them.
};

}  // namespace berth::host
