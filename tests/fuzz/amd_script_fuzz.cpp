// The input goes to the script plugin's parser, and to the amd plugin's as the properties of KFD
// nodes, which a '|' separates.

#include <set>

#include "base/text.hpp"
#include "devices/amd/kfd_topology.hpp"
#include "devices/amd/model_names.hpp"
#include "devices/script/device_list.hpp"
#include "native/sys/files.hpp"
#include "tests/fuzz/target.hpp"

namespace berth::fuzz {
namespace {

void check_devices(const std::vector<pb::FoundDevice>& found) {
  std::set<std::string> ids;
  for (const auto& device : found) {
    require(is_plain_name(device.id()) && is_plain_name(device.kind()),
            "ids and kinds are plain names");
    require(ids.insert(device.id()).second, "ids are distinct");
    require(device.healthy() == device.reason().empty(), "just the unhealthy have a reason");
    require(printable(device.address()) == device.address(), "an address is one line");
    for (const auto& file : device.files())
      require(file.path().starts_with('/'), "paths are absolute");
  }
}

void check_list(std::string_view text, const std::string& kind) {
  const auto found = devices::parse_device_list(text, kind);
  if (!found) {
    require(
        !found.error().message.empty() && printable(found.error().message) == found.error().message,
        "a refusal has a reason that is safe to show");
    return;
  }
  check_devices(*found);
  for (const auto& device : *found)
    require(kind.empty() || device.kind() == kind, "only the configured kind is taken");
}

void check_topology(std::string_view text) {
  constexpr std::size_t kMaxNodes = 24;
  std::vector<devices::KfdNode> nodes;
  for (const auto piece : native::split(text, '|')) {
    if (nodes.size() == kMaxNodes) break;
    const auto properties = devices::parse_kfd_properties(piece);
    nodes.push_back({nodes.size() + 2, properties, {properties}, {properties}});
  }
  const auto found = devices::describe_gpus(nodes);
  check_devices(found);
  require(std::cmp_equal(devices::describe_links(nodes, found).links_size() * 2,
                         nodes.size() * (nodes.size() - 1)),
          "every pair has a link");
}

}  // namespace

void try_input(std::string_view input) {
  check_list(input, "");
  check_list(input, "gpu");
  check_topology(input);
  require(input.find(devices::listed_name(input, 0xab, "0xc8")) != std::string_view::npos,
          "a name comes from the list");
}

}  // namespace berth::fuzz
