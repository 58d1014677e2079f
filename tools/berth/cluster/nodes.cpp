// `berth nodes` and `berth devices`.

#include "tools/berth/cluster/nodes.hpp"

#include "base/amounts.hpp"
#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/model/device_choice.hpp"
#include "core/views/nodes.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/common/json.hpp"
#include "tools/common/names.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::size_t kNameWidth = 24;
constexpr std::size_t kListWidth = 80;

std::string memory_text(const pb::Device& device) {
  const auto size = [](std::int64_t mib) {
    return format_size(std::clamp<std::int64_t>(mib, 0, kMaxBytes / kMiB) * kMiB);
  };
  if (!device.has_memory_mib()) return {};
  return (device.has_memory_used_mib() ? size(device.memory_used_mib()) + " of " : "") +
         size(device.memory_mib());
}

std::string bitstream_text(const pb::Device& device) {
  const std::string& sha256 = core::attribute_of(device, core::kBitstreamAttribute);
  const std::string& name = core::attribute_of(device, core::kBitstreamNameAttribute);
  if (sha256.empty()) return device.programmable() ? "unknown" : "";
  if (name.empty()) return sha256.substr(0, 8);
  return fmt::format("{} ({:.8})", shorten(name.substr(name.rfind('/') + 1), kNameWidth), sha256);
}

/// Lists only the attributes that an operator has set. `berth label NODE` lists all.
std::string attributes_text(const pb::NodeStatus& status) {
  std::vector<std::string> pairs;
  for (const auto& attribute : status.attributes()) {
    const auto is_its_own = [&](const pb::Device& device) {
      return attribute.key().starts_with(device.kind() + '.');
    };
    if (attribute.key() != "node" && std::ranges::none_of(status.devices(), is_its_own))
      pairs.push_back(attribute.key() + '=' + attribute.value());
  }
  return shorten(fmt::to_string(fmt::join(pairs, " ")), kListWidth);
}

std::string owners_text(const pb::NodeView& node, const pb::Device& device) {
  std::vector<std::string> owners;
  for (const views::Owner& owner : views::owners_of(node, device)) {
    const auto& container = owner.assignment->container();
    std::string part = container.index() == 0 ? "" : fmt::format("[{}]", container.index());
    if (owner.is_executor()) part = fmt::format(" executor {}", container.index());
    owners.push_back(with_share(fmt::format("job {}{}", container.job(), part), owner.share));
  }
  for (const auto& holder : device.holders())
    owners.push_back(fmt::format("outside: {} ({})", holder.program(), holder.pid()));
  return owners.empty() ? "-" : shorten(fmt::to_string(fmt::join(owners, ", ")), kListWidth);
}

/// What limits a share of the device. Only for a GPU is it news that nothing does.
std::string shares_text(const pb::Device& device) {
  if (device.whole_only()) return "not shared";
  const bool is_told = device.memory_limit() != pb::MEMORY_LIMIT_NONE || device.kind() == "gpu";
  return is_told ? views::name_of(device.memory_limit()) : "";
}

std::string health_text(const pb::NodeView& node, const pb::Device& device) {
  if (!node.online()) return "its node is offline";
  if (!device.healthy())
    return "unhealthy: " + device.reason() + (device.let_go() ? "; " + device.withheld() : "");
  if (!device.withheld().empty()) return "withheld: " + device.withheld();
  return views::takes_work(node) ? "healthy" : "its node is " + views::node_state(node);
}

/// A line for each device that the node knows of and does not offer.
std::string left_out_text(const pb::NodeView& node) {
  std::string lines;
  for (const auto& device : node.status().left_out()) {
    const std::string& sort = device.model().empty() ? device.kind() : device.model();
    lines += printable(fmt::format("{}: {} ({}) is left out: {}", node.name(), device.id(), sort,
                                   device.reason())) +
             '\n';
  }
  return lines;
}

std::string devices_text(const pb::NodeList& nodes) {
  Table table({"NODE", "DEVICE", "KIND", "MODEL", "MEMORY", "BUSY", "TEMP", "IMAGE", "FREE",
               "SHARE LIMIT", "OWNERS", "HEALTH"});
  bool any = false;
  std::string left_out;
  for (const auto& node : nodes.nodes()) {
    left_out += left_out_text(node);
    const core::Capacity capacity = views::capacity_of(node);
    for (const auto& device : node.status().devices()) {
      any = true;
      table.add(
          {node.name(), device.id(), device.kind() + (device.stand_in() ? " (stand-in)" : ""),
           device.model(), memory_text(device),
           device.has_utilization_percent() ? fmt::format("{:.0f}%", device.utilization_percent())
                                            : "",
           device.has_temperature_celsius() ? fmt::format("{:.0f}C", device.temperature_celsius())
                                            : "",
           bitstream_text(device),
           format_amount(views::takes_work(node) ? capacity.free_share(device) : 0),
           shares_text(device), owners_text(node, device), health_text(node, device)});
    }
  }
  return (any ? table.render() : "No node has a device.\n") +
         (left_out.empty() ? "" : '\n' + left_out);
}

template <class AsJson>
int list_nodes(Flags& flags, AsJson as_json, std::string (*as_text)(const pb::NodeList&)) {
  bool json = false;
  flags.json(json);
  return flags.then([&] {
    const auto list = Client().protocol().list_nodes();
    if (!list) return complain(list.error().message);
    json ? print_json(as_json(*list)) : print(as_text(*list));
    return 0;
  });
}

int nodes(Flags& flags) {
  return list_nodes(flags, views::nodes_json, nodes_text);
}

int devices(Flags& flags) {
  const auto as_json = [](const pb::NodeList& list) {
    return views::devices_json(list, this_host());
  };
  return list_nodes(flags, as_json, devices_text);
}

}  // namespace

std::string nodes_text(const pb::NodeList& nodes) {
  if (nodes.nodes().empty()) return "No node has joined the cluster.\n";
  Table table({"NODE", "STATE", "FREE CPU", "FREE MEMORY", "FREE DEVICES", "CONTAINERS",
               "ISOLATION", "IMAGES", "REPAIRS", "RESERVED FOR", "ATTRIBUTES"});
  std::string warnings;
  for (const auto& node : nodes.nodes()) {
    const auto& status = node.status();
    const core::Capacity capacity = views::capacity_of(node);
    const auto of = [](auto format, std::int64_t free, std::int64_t total) {
      return fmt::format("{} of {}", format(std::max<std::int64_t>(0, free)), format(total));
    };
    std::vector<std::string> devices;
    for (const auto& [kind, count] : views::count_devices(capacity)) {
      devices.push_back(fmt::format("{} {}{}", of(format_amount, count.free, count.total), kind,
                                    count.stand_ins ? " (stand-ins)" : ""));
    }
    for (const auto& counted : status.counted()) {
      const auto format = [&](std::int64_t amount) {
        return format_quantity(amount, unit_of(counted.text()));
      };
      devices.push_back(
          fmt::format("{} {}", of(format, capacity.free_count(counted.name()), counted.amount()),
                      counted.name()));
    }
    table.add({node.name(), views::node_state(node),
               of(format_amount, capacity.free_cpu(), status.cpu()),
               of(format_size, capacity.free_memory(), status.memory_bytes()),
               fmt::to_string(fmt::join(devices, ", ")),
               std::to_string(views::count_containers(node)), status.isolation(),
               status.runs_images() ? "yes" : "no", std::to_string(status.rule_repairs()),
               fmt::to_string(fmt::join(node.reserved_for(), ", ")), attributes_text(status)});
    for (const auto& device : status.devices()) {
      // A fault of the node withholds every device, and has a line of its own.
      if (!node.online() || core::is_usable(device) ||
          (device.healthy() && !status.fault().empty())) {
        continue;
      }
      warnings += printable(fmt::format("{}: {} is {}", node.name(), device.id(),
                                        health_text(node, device))) +
                  '\n';
    }
    warnings += left_out_text(node);
    if (const auto* order = views::drain_of(node, "")) {
      warnings += printable(fmt::format("{}: {} (since {})", node.name(), core::describe(*order),
                                        local_time(order->since()))) +
                  '\n';
    }
    for (const auto& warning : status.warnings()) {
      warnings += fmt::format("{}: {}\n", node.name(), printable(warning));
    }
  }
  return table.render() + (warnings.empty() ? "" : '\n' + warnings);
}

extern const Command kNodesCommand{"nodes", "List the nodes", "  berth nodes\n  berth nodes --json",
                                   nodes};

extern const Command kDevicesCommand{"devices", "List the devices and their owners",
                                     "  berth devices\n  berth devices --json", devices};

}  // namespace berth::tools
