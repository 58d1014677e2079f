#include "base/cpu_list.hpp"

#include <algorithm>

#include "base/amounts.hpp"
#include "base/text.hpp"

namespace berth {
namespace {

/// It is far above what Linux supports, and keeps a plugin's wrong answer from filling the memory.
constexpr std::uint64_t kHighestCpu = 65'535;

}  // namespace

CpuSet parse_cpu_list(std::string_view text) {
  CpuSet cpus;
  for (text = trim(text); !text.empty();) {
    const std::string_view range = text.substr(0, text.find(','));
    text.remove_prefix(std::min(text.size(), range.size() + 1));
    const auto first = parse_count(range.substr(0, range.find('-')), kHighestCpu);
    const auto last = parse_count(range.substr(range.find('-') + 1), kHighestCpu);
    if (!first || !last || *last < *first) return {};
    for (auto cpu = *first; cpu <= *last; ++cpu) cpus.insert(static_cast<std::uint32_t>(cpu));
  }
  return cpus;
}

std::string format_cpu_list(const CpuSet& cpus) {
  std::string text;
  for (const std::uint32_t cpu : cpus) {
    if (!cpus.contains(cpu - 1)) {
      text += (text.empty() ? "" : ",") + std::to_string(cpu);
    } else if (!cpus.contains(cpu + 1)) {
      text += '-' + std::to_string(cpu);
    }
  }
  return text;
}

}  // namespace berth
