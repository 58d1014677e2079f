#include "devices/amd/kfd_topology.hpp"

#include <algorithm>
#include <set>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "core/node/device_forms.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices {
namespace {

constexpr std::uint64_t kXgmiLink = 11;
constexpr std::uint64_t kPublicVideoMemory = 1;
constexpr std::uint64_t kPrivateVideoMemory = 2;
constexpr std::uint64_t kFunctionBits = 7;

/// The positions of the nodes that make up one card.
using Card = std::vector<std::size_t>;

std::uint64_t unique_id(const KfdNode& node) {
  return value_of(node.properties, "unique_id");
}

std::uint64_t location(const KfdNode& node) {
  return value_of(node.properties, "location_id");
}

/// Partitions are in one PCI slot. They differ in the low bits of their location, or share their
/// unique id, or both.
bool is_partition_of(const KfdNode& node, const KfdNode& first) {
  return !node.is_pci_function &&
         value_of(node.properties, "domain") == value_of(first.properties, "domain") &&
         (location(node) | kFunctionBits) == (location(first) | kFunctionBits) &&
         (location(node) != location(first) || unique_id(node) == unique_id(first));
}

std::vector<Card> group_by_card(const std::vector<KfdNode>& nodes) {
  std::vector<Card> cards;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const auto card = std::ranges::find_if(
        cards, [&](const Card& other) { return is_partition_of(nodes[i], nodes[other[0]]); });
    (card == cards.end() ? cards.emplace_back() : *card).push_back(i);
  }
  return cards;
}

/// The name by which ROCm knows the nodes that have `node`'s unique id, if there are `count`.
std::string uuid_if_held_by(std::size_t count, const KfdNode& node,
                            const std::vector<KfdNode>& nodes) {
  const auto id = unique_id(node);
  return id != 0 && std::cmp_equal(std::ranges::count(nodes, id, unique_id), count)
             ? fmt::format("GPU-{:016x}", id)
             : "";
}

void identify(const Card& card, const std::vector<KfdNode>& nodes,
              std::vector<pb::FoundDevice>& devices) {
  const KfdNode& first = nodes[card[0]];
  const std::string address = pci_address(first.properties);
  const std::string card_id =
      or_default(uuid_if_held_by(card.size(), first, nodes), address.c_str());
  for (std::size_t rank = 0; rank < card.size(); ++rank) {
    const KfdNode& node = nodes[card[rank]];
    pb::FoundDevice& device = devices[card[rank]];
    device.set_bus_id(address);
    device.set_id(card_id);
    if (card.size() > 1) {
      const auto partition =
          rank > 0 && location(node) == location(first) ? rank : location(node) & kFunctionBits;
      device.set_parent(card_id);
      device.set_id(fmt::format("{}-p{}", card_id, partition));
      add_attribute(device, "partition", std::to_string(partition));
    }
    // ROCm finds nothing by a UUID that fits two GPUs, and an index depends on what else a job
    // may open. So only a UUID of the node's own is always right.
    if (const std::string uuid = uuid_if_held_by(1, node, nodes); !uuid.empty()) {
      device.set_id(uuid);
      device.set_visible_variable("ROCR_VISIBLE_DEVICES");
    }
  }
}

void add_memory(const KfdNode& node, pb::FoundDevice& device) {
  std::uint64_t bytes = 0;
  for (const auto& bank : node.memory_banks) {
    const auto type = value_of(bank, "heap_type");
    if (type == kPublicVideoMemory || type == kPrivateVideoMemory)
      bytes += value_of(bank, "size_in_bytes");
  }
  if (bytes == 0) bytes = value_of(node.properties, "local_mem_size");
  if (bytes > 0 && bytes <= kMaxBytes)
    device.set_memory_mib(static_cast<std::int64_t>(bytes) / kMiB);
}

/// The CPU nodes come first in the topology, one for each NUMA node.
void add_numa_node(const KfdNode& node, std::uint64_t first_gpu, pb::FoundDevice& device) {
  const auto link = std::ranges::find_if(node.links, [&](const KfdProperties& other) {
    return other.contains("node_to") && value_of(other, "node_to") < first_gpu;
  });
  if (link != node.links.end())
    device.set_numa_node(static_cast<std::int32_t>(value_of(*link, "node_to")));
}

bool has_xgmi(const KfdNode& from, const KfdNode& to) {
  const auto hive = value_of(from.properties, "hive_id");
  return (hive != 0 && hive == value_of(to.properties, "hive_id")) ||
         std::ranges::any_of(from.links, [&](const KfdProperties& link) {
           return value_of(link, "type") == kXgmiLink && value_of(link, "node_to") == to.number;
         });
}

const char* link_label(const pb::FoundDevice& one, const pb::FoundDevice& other, bool xgmi) {
  if (!one.parent().empty() && one.parent() == other.parent()) return "SAME";
  if (xgmi) return "XGMI";
  if (!one.has_numa_node() || !other.has_numa_node()) return "";
  return one.numa_node() == other.numa_node() ? "NODE" : "SYS";
}

}  // namespace

KfdProperties parse_kfd_properties(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  KfdProperties properties;
  for (auto line : native::split(text, '\n')) {
    line = trim(line);
    const auto gap = line.find_first_of(" \t");
    if (gap == std::string_view::npos) continue;
    if (const auto value = parse_count(line.substr(gap), UINT64_MAX))
      properties.emplace(line.substr(0, gap), *value);
  }
  return properties;
}

std::uint64_t value_of(const KfdProperties& properties, std::string_view key) {
  const auto found = properties.find(key);
  return found == properties.end() ? 0 : found->second;
}

std::string pci_address(const KfdProperties& properties) {
  const auto place = value_of(properties, "location_id");
  return fmt::format("{:04x}:{:02x}:{:02x}.{}", value_of(properties, "domain"),
                     (place >> 8U) & 0xffU, (place >> 3U) & 0x1fU, place & kFunctionBits);
}

std::vector<pb::FoundDevice> describe_gpus(const std::vector<KfdNode>& nodes) {
  std::vector<pb::FoundDevice> devices(nodes.size());
  for (const Card& card : group_by_card(nodes)) identify(card, nodes, devices);
  std::set<std::string> ids;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    pb::FoundDevice& device = devices[i];
    device.set_kind("gpu");
    device.set_index(static_cast<std::uint32_t>(i));
    add_memory(nodes[i], device);
    add_numa_node(nodes[i], nodes[0].number, device);
    const auto render_minor = value_of(nodes[i].properties, "drm_render_minor");
    if (render_minor > 0 && render_minor <= INT32_MAX) {
      device.set_minor_number(static_cast<std::uint32_t>(render_minor));
    } else {
      device.set_reason("the driver names no render node for it");
    }
    if (!ids.insert(device.id()).second) {
      device.set_reason("the driver does not tell it apart from " + device.id());
      device.set_id(fmt::format("{}{}", core::kUnreadableKfdNode, nodes[i].number));
    }
    device.set_healthy(device.reason().empty());
  }
  return devices;
}

pb::Topology describe_links(const std::vector<KfdNode>& nodes,
                            const std::vector<pb::FoundDevice>& devices) {
  pb::Topology topology;
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    topology.add_devices(devices[i].id());
    for (std::size_t j = 0; j < i; ++j) {
      topology.add_links(link_label(devices[i], devices[j],
                                    has_xgmi(nodes[i], nodes[j]) || has_xgmi(nodes[j], nodes[i])));
    }
  }
  return topology;
}

}  // namespace berth::devices
