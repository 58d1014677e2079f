#pragma once

// How a node's jobs share its process ids and its unreserved memory, and who gives way when those
// run short.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/amounts.hpp"

namespace berth::core {

/// How many processes, or how many bytes of memory, one container has.
struct ContainerUse {
  std::string container;
  std::string user;
  std::int64_t amount = 0;
};

// ---- Process ids. `limit` is what all jobs may have together, or 0 if nothing limits them. ----

/// The most that one user may have, so that some are always left for the others.
std::int64_t process_limit_for_user(std::int64_t limit);

bool is_short_of_processes(std::int64_t in_use, std::int64_t limit);

/// The largest container of the user who has the most. There is none while a single user has the
/// node, or while nobody has more than an equal share of nine tenths of the limit.
std::optional<std::string> choose_process_victim(const std::vector<ContainerUse>& uses,
                                                 std::int64_t limit);

struct ProcessBudget {
  std::int64_t all = 0;   ///< For all containers together, or 0 if nothing limits them.
  std::int64_t each = 0;  ///< The node's `max_processes`.
};

/// Whether some users could take another's process ids if each container had `budget.each`.
bool must_divide_processes(const ProcessBudget& budget, std::int64_t users,
                           std::int64_t containers);

/// A limit for each container, so that together they fit. Each keeps what it has. Then each user is
/// brought up to half of an equal share, an eighth is set aside for later starts, and the users get
/// equal parts of the rest. A user's containers get equal parts of that user's room.
std::map<std::string, std::int64_t> divide_processes(const ProcessBudget& budget,
                                                     const std::vector<ContainerUse>& uses);

/// What a container finds when it starts. The counts include it.
struct ProcessCrowd {
  std::int64_t unassigned = 0;  ///< The ids that are within no container's limit.
  std::int64_t users = 0;
  std::int64_t own_containers = 0;  ///< Those of its user.
};

/// The limit of a container that starts, or nothing if the ids have to be divided anew first.
std::optional<std::int64_t> first_process_limit(const ProcessBudget& budget,
                                                const ProcessCrowd& crowd);

// ---- Memory, in bytes ----

struct MemoryBudget {
  std::int64_t offered = 0;   ///< The node's `memory`.
  std::int64_t host = 0;      ///< What the machine can really give.
  std::int64_t reserved = 0;  ///< By the running containers.
  /// Shared memory that finished containers have left, in a job that still runs or in a tmpfs of
  /// the host. The first kind still counts against the limit on unreserved memory, and the second
  /// counts against no limit.
  std::int64_t left_by_unreserved = 0;
  std::int64_t left_by_reserved = 0;
  /// How much of `reserved` is in use. Cached files do not count, since the kernel can drop them.
  std::int64_t reserved_in_use = 0;
};

/// What all containers with no reservation may use together: what is offered, less what the others
/// really use, in whole MiB. A reservation that lies unused therefore costs nobody anything.
/// Leftover shared memory comes on top as far as the host has room for it. The limit leaves some of
/// the host to the system, which is also where reserved containers grow between two checks, and it
/// is never too low to run a small command.
std::int64_t unreserved_memory_limit(const MemoryBudget& budget);

/// The state of the cgroup that holds the containers with no reservation.
struct UnreservedCgroup {
  std::int64_t limit = 0;
  std::int64_t charged = 0;  ///< With cached files and the kernel's own memory.
  std::int64_t in_use = 0;   ///< Without those.
};

/// The limit to give that cgroup on its way to `wanted`. It rises at once. It falls in steps, since
/// dropping many gigabytes of cached files in one call would hold up every start for seconds. It
/// also stops a little above what is in use, so that lowering it never makes the kernel kill.
std::int64_t next_unreserved_limit(const UnreservedCgroup& cgroup, std::int64_t wanted);

/// How soon to look again at what the containers use. It is sooner while the reserved ones could
/// need memory that the others have, or while several users compete for little unreserved memory.
/// It is never while nothing is reserved and a single user has all the rest.
std::optional<Duration> memory_check_interval(const MemoryBudget& budget,
                                              std::int64_t unreserved_in_use,
                                              std::int64_t unreserved_users = 1);

/// The oom_score_adj of a process with no reservation. `spared` says that another user should give
/// way first. Either value puts it before every reserved process if the whole host runs out.
int unreserved_oom_score(const MemoryBudget& budget, bool spared);

/// The containers to kill so that `excess` bytes are freed. Each is the largest one of the user who
/// has the most by then.
std::vector<std::string> choose_memory_victims(std::vector<ContainerUse> uses, std::int64_t excess);

/// How much the jobs may hold in their /dev/shm and System V segments beyond their reservations.
/// The kernel's own kills do not free that. So it must fit on the host beside all reservations, or
/// else be so small a part of the unused memory that the node can free it before they need it.
/// `unowned` is the shared memory that belongs to no job. A little is always allowed.
std::int64_t shared_memory_limit(const MemoryBudget& budget, std::int64_t unowned);

/// The user who has the most, if there are several and that one has more than an equal share of
/// `limit`. Below that share, another user may well have more by the time that memory runs out.
std::optional<std::string> user_over_memory_share(const std::vector<ContainerUse>& uses,
                                                  std::int64_t limit);

}  // namespace berth::core
