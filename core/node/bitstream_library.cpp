#include "core/node/bitstream_library.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace berth::core {

std::string bitstream_suffix(const std::string& plugin) {
  if (plugin == "intel-fpga") return ".aocx";
  return plugin == "xrt" ? ".xclbin" : "";
}

Expected<std::string> find_bitstream(const std::string& id, const std::string& suffix,
                                     std::span<const std::string> names) {
  for (const auto& exact : {id + suffix, id}) {
    if (std::ranges::count(names, exact) > 0) return exact;
  }
  const std::string wanted = to_lower(id);
  std::vector<std::string> found;
  for (const auto& name : names) {
    const std::string lower = to_lower(name);
    if (lower == wanted || (lower.ends_with(suffix) && lower.substr(0, lower.rfind('.')) == wanted))
      found.push_back(name);
  }
  std::ranges::sort(found);
  if (found.size() > 1)
    return fail("the id {} could mean {}; give the whole name", id, fmt::join(found, " or "));
  return found.empty() ? "" : found.front();
}

}  // namespace berth::core
