#include "native/cgroup/memory_cgroup.hpp"

#include <algorithm>

#include "native/sys/process.hpp"

namespace berth::native {

std::int64_t MemoryCgroup::charged() const {
  return read_number(join(path_, unified_ ? "memory.current" : "memory.usage_in_bytes"));
}

MemoryUse MemoryCgroup::use() const {
  MemoryUse found;
  std::int64_t locked = 0;
  std::int64_t swappable = 0;
  const std::string text = read_file(path_ + "/memory.stat").value_or("");
  for (const auto line : split(text, '\n')) {  // KEY BYTES
    const auto key = line.substr(0, line.find(' '));
    const auto bytes = [&] { return to_number(line.substr(key.size() + 1)).value_or(0); };
    if (key == (unified_ ? "anon" : "total_rss")) found.anonymous = bytes();
    if (key == (unified_ ? "shmem" : "total_shmem")) found.shared = bytes();
    if (key == (unified_ ? "unevictable" : "total_unevictable")) locked = bytes();
    if (key == (unified_ ? "active_anon" : "total_active_anon") ||
        key == (unified_ ? "inactive_anon" : "total_inactive_anon"))
      swappable += bytes();
  }
  // The kernel does not say how much of what is locked belongs to files.
  found.locked_files = std::clamp<std::int64_t>(swappable + locked - found.total(), 0, locked);
  return found;
}

const char* MemoryCgroup::limit_file() const {
  return unified_ ? "memory.max" : "memory.limit_in_bytes";
}

std::int64_t MemoryCgroup::limit() const {
  const std::int64_t bytes = read_number(join(path_, limit_file()));
  return bytes == 0 ? INT64_MAX : bytes;
}

std::int64_t MemoryCgroup::effective_limit() const {
  return least_limit_above(path_, limit_file(), std::min(limit(), physical_memory()));
}

Expected<> MemoryCgroup::set_limit(std::int64_t bytes) const {
  return write_setting(join(path_, limit_file()), std::to_string(bytes));
}

Expected<> MemoryCgroup::set_limit_without_swap(std::int64_t bytes) const {
  return set_limit(bytes).map([&] {
    // These files exist only where swap is accounted for. The v1 limit is on memory plus swap.
    write_setting(join(path_, unified_ ? "memory.swap.max" : "memory.memsw.limit_in_bytes"),
                  std::to_string(unified_ ? 0 : bytes));
  });
}

std::string MemoryCgroup::oom_counter() const {
  return join(path_, unified_ ? "memory.events" : "memory.oom_control");
}

}  // namespace berth::native
