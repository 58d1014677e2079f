#pragma once

// How a node's jobs share its process ids and its unreserved memory, and who gives way when those
// run short.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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

// ---- Memory, in bytes ----

struct MemoryBudget {
  std::int64_t offered = 0;   ///< The node's `memory`.
  std::int64_t host = 0;      ///< What the machine can really give.
  std::int64_t reserved = 0;  ///< By the running containers.
  /// Shared memory that finished containers have left. No kill frees it. The first kind still
  /// counts against the limit on unreserved memory, and the second counts against no limit.
  std::int64_t left_by_unreserved = 0;
  std::int64_t left_by_reserved = 0;
};

/// The limit on all containers with no reservation together: what is offered and not reserved, in
/// whole MiB. Leftover shared memory comes on top as far as the host has room for it. The limit
/// leaves some of the host to the system, and is never too low to run a small command.
std::int64_t unreserved_memory_limit(const MemoryBudget& budget);

/// The containers to kill so that `excess` bytes are freed. Each is the largest one of the user who
/// has the most by then.
std::vector<std::string> choose_memory_victims(std::vector<ContainerUse> uses, std::int64_t excess);

/// The user who has the most, if there are several and that one has more than an equal share of
/// `limit`. Below that share, another user may well have more by the time that memory runs out.
std::optional<std::string> user_over_memory_share(const std::vector<ContainerUse>& uses,
                                                  std::int64_t limit);

}  // namespace berth::core
