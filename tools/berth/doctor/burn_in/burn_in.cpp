#include "tools/berth/doctor/burn_in/burn_in.hpp"

#include <algorithm>

#include "client/include/berth/client.hpp"
#include "core/views/nodes.hpp"
#include "native/sys/process.hpp"
#include "tools/berth/doctor/burn_in/test_bed.hpp"

namespace berth::tools::doctor {
namespace {

Expected<pb::NodeView> choose_node(client::Protocol& cluster, const std::string& name) {
  const auto to_failure = [](const client::Error& error) { return Failure(error.message); };
  if (!name.empty()) return cluster.find_node(name).map_error(to_failure);
  const auto list = cluster.list_nodes().map_error(to_failure);
  if (!list) return tl::unexpected(list.error());
  std::vector<const pb::NodeView*> with_devices;
  for (const auto& node : list->nodes()) {
    if (node.name() == native::host_name()) return node;
    if (!node.status().devices().empty()) with_devices.push_back(&node);
  }
  if (with_devices.size() == 1) return *with_devices.front();
  if (with_devices.empty()) return fail("no node has a device; see 'berth doctor'");
  return fail("{} nodes have devices, and none has this host's name; choose one with --node",
              with_devices.size());
}

void name_untried_devices(const TestBed& bed, Findings& findings) {
  const auto note = [&](const std::string& id, const std::string& why) {
    findings.push_back({"devices", Status::skipped, fmt::format("{} is not tried: {}", id, why),
                        "run this again once 'berth devices' shows it as free"});
  };
  for (const auto& device : bed.node().status().devices()) {
    if (const std::string why = bed.obstacle(device); !why.empty()) note(device.id(), why);
  }
  for (const auto& device : bed.node().status().left_out()) note(device.id(), device.reason());
}

}  // namespace

Expected<Findings> burn_in(const BurnInOptions& options) {
  Client client({.address = options.address});
  auto node = choose_node(client.protocol(), options.node);
  if (!node) return tl::unexpected(node.error());
  if (!views::takes_work(*node)) {
    return fail("{} is {}, and the burn-in runs jobs there", node->name(),
                views::node_state(*node));
  }
  const TestBed bed(client.protocol(), std::move(*node));
  Trial::catch_interrupts();
  Findings findings;
  name_untried_devices(bed, findings);
  check_access(bed, findings);
  findings.push_back(check_share(bed));
  findings.push_back(check_all_reduce(bed, options.python));
  if (Trial::is_interrupted()) return fail("the burn-in was interrupted, and its jobs have ended");
  return findings;
}

}  // namespace berth::tools::doctor
