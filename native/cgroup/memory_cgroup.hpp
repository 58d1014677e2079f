#pragma once

#include <cstdint>
#include <string>

#include "native/cgroup/cgroup_layout.hpp"

namespace berth::native {

/// The memory that the kernel cannot take back by dropping cached files, in bytes.
struct MemoryUse {
  std::int64_t anonymous = 0;
  std::int64_t shared = 0;  ///< Shared memory and tmpfs files, which can outlast their processes.
  std::int64_t locked_files = 0;

  [[nodiscard]] std::int64_t total() const { return anonymous + shared + locked_files; }
};

/// The memory controller's files of one cgroup, on v1 or v2. Every amount is in bytes and includes
/// the cgroups beneath, also removed ones. A cgroup that does not exist uses nothing.
class MemoryCgroup {
 public:
  /// `path` is in the hierarchy of `layout.memory_parent()`.
  MemoryCgroup(const CgroupLayout& layout, std::string path)
      : path_(std::move(path)), unified_(layout.is_unified(layout.memory_parent())) {}

  /// All that counts against the limit, cached files included. This is cheaper to read than `use`.
  [[nodiscard]] std::int64_t charged() const;
  [[nodiscard]] MemoryUse use() const;

  /// INT64_MAX, or nearly that, if there is none.
  [[nodiscard]] std::int64_t limit() const;
  /// The least of the machine's memory and the limits of this cgroup and those above it.
  [[nodiscard]] std::int64_t effective_limit() const;

  /// Blocks while the kernel reclaims what is over the limit. If that is not enough, v1 fails and
  /// keeps the former limit, whereas v2 kills processes of this cgroup.
  [[nodiscard]] Expected<> set_limit(std::int64_t bytes) const;
  /// Also keeps the cgroup from swapping.
  [[nodiscard]] Expected<> set_limit_without_swap(std::int64_t bytes) const;

  /// The file that counts the processes which were killed for lack of memory.
  [[nodiscard]] std::string oom_counter() const;

 private:
  [[nodiscard]] const char* limit_file() const;

  std::string path_;
  bool unified_;
};

}  // namespace berth::native
