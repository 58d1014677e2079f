// `berth topology`

#include <set>

#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/model/device_choice.hpp"
#include "core/views/nodes.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/common/json.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

std::string meaning_of(const std::string& label) {
  static const std::map<std::string, std::string> meanings{
      {"SAME", "parts of one card"},    {"XGMI", "Infinity Fabric"},   {"PIX", "one PCIe switch"},
      {"PXB", "several PCIe switches"}, {"PHB", "a PCIe host bridge"}, {"NODE", "one NUMA node"},
      {"SYS", "across NUMA nodes"},     {"SOC", "across sockets"}};
  if (label.starts_with("NV")) return fmt::format("NVLink, {} bonded", label.substr(2));
  return meanings.contains(label) ? meanings.at(label) : "as the plugin calls it";
}

std::string topology_text(const pb::NodeView& node) {
  const auto& devices = node.status().devices();
  if (devices.empty()) return node.name() + " has no devices.\n";
  std::vector<std::string> headings{"#", "DEVICE"};
  for (int i = 0; i < devices.size(); ++i) headings.push_back(std::to_string(i));
  headings.insert(headings.end(), {"NUMA", "CPUS"});
  Table table(std::move(headings));
  std::set<std::pair<int, std::string>> labels;
  for (int i = 0; i < devices.size(); ++i) {
    std::vector<std::string> row{std::to_string(i), devices[i].id()};
    for (int j = 0; j < devices.size(); ++j) {
      const auto& label = row.emplace_back(
          i == j ? "X" : core::link_between(node.status(), devices[i], devices[j]));
      if (i != j && !label.empty()) labels.emplace(core::link_cost(label), label);
    }
    row.insert(row.end(), {devices[i].has_numa_node() ? std::to_string(devices[i].numa_node()) : "",
                           devices[i].cpu_affinity()});
    table.add(std::move(row));
  }
  std::string text =
      table.render() + (labels.empty() ? "\nNo links are known, so devices are taken in order.\n"
                                       : "\nFrom best to worst:\n");
  for (const auto& [cost, label] : labels)
    text += printable(fmt::format("  {:<6}{}", label, meaning_of(label))) + '\n';
  return text;
}

int show_topology(const std::string& name, bool json) {
  const auto node = Client().protocol().find_node(name);
  if (!node) return complain(node.error().message);
  json ? print_json(views::topology_json(*node)) : print(topology_text(*node));
  return 0;
}

int topology(Flags& flags) {
  std::string node;
  bool json = false;
  flags.option("NODE", node, "", "The node").required();
  flags.json(json);
  return flags.then([&] { return show_topology(node, json); });
}

}  // namespace

extern const Command kTopologyCommand{"topology", "Show how a node's devices are linked",
                                      "  berth topology node-1", topology};

}  // namespace berth::tools
