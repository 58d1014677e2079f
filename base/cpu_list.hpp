#pragma once

// Sets of CPUs, in the kernel's numbering and notation.

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

namespace berth {

using CpuSet = std::set<std::uint32_t>;

/// Reads a list such as "0-3,8". Any other text gives an empty set.
CpuSet parse_cpu_list(std::string_view text);
std::string format_cpu_list(const CpuSet& cpus);

}  // namespace berth
