#include "native/shim/oom_kills.hpp"

#include <algorithm>

#include "native/sys/fields.hpp"

namespace berth::native {
namespace {

/// The allocation that fails is not part of the peak, and can be as large as a huge page.
constexpr std::int64_t kPeakSlackBytes = 2 << 20;

/// The number after `prefix` on the first line of `file` that starts with it, or else 0.
std::int64_t number_after(std::string_view prefix, const std::string& file) {
  const std::string text = read_file(file).value_or("");
  for (const auto line : split(text, '\n')) {
    if (line.starts_with(prefix)) return to_number(line.substr(prefix.size())).value_or(0);
  }
  return 0;
}

}  // namespace

bool has_oom_kill(const Manifest& manifest) {
  return !manifest.oom_counter.empty() && number_after("oom_kill ", manifest.oom_counter) > 0;
}

bool has_reached_memory_limit(const Manifest& manifest) {
  const std::string& counter = manifest.oom_counter;
  if (manifest.memory_bytes == 0 || counter.empty()) return false;
  // Cgroup v2 counts "oom" in the cgroup whose limit was hit, and "oom_kill" in the victim's.
  if (counter.ends_with("/memory.events")) return number_after("oom ", counter) > 0;
  const std::string cgroup = counter.substr(0, counter.rfind('/'));
  const std::int64_t peak = std::max(number_after("", cgroup + "/memory.max_usage_in_bytes"),
                                     number_after("", cgroup + "/memory.memsw.max_usage_in_bytes"));
  return peak + kPeakSlackBytes >= manifest.memory_bytes;
}

}  // namespace berth::native
