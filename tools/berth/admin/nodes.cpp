// `berth drain`, `resume`, `remove-node` and `label`.

#include <thread>

#include "base/amounts.hpp"
#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/model/constraint.hpp"
#include "core/model/peers.hpp"
#include "core/views/nodes.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::chrono::milliseconds kDrainPollInterval(500);

struct NodeOptions {
  std::string node;
  std::string device;
  std::string reason;
  std::string patience = "3m";
  bool wait = false;
  bool force = false;
};

void add_node(Flags& flags, std::string& node) {
  flags.option("NODE", node, "", "The node").required();
}

void add_node_or_device(Flags& flags, NodeOptions& options) {
  add_node(flags, options.node);
  flags.option("--device", options.device, "ID", "Only this device, or all parts of this card")
      .not_empty();
}

std::string subject_of(const NodeOptions& options) {
  return options.device.empty() ? options.node
                                : fmt::format("{} on {}", options.device, options.node);
}

client::Result<pb::NodeView> send_drain(Client& client, const NodeOptions& options, bool resume) {
  pb::Drain request;
  request.set_node(options.node);
  request.set_device(options.device);
  request.set_reason(options.reason);
  request.set_resume(resume);
  return client.protocol().drain(std::move(request));
}

/// The offered devices that an id stands for: one, or the parts of a divided card.
std::vector<const pb::Device*> devices_named(const pb::NodeView& node, const std::string& id) {
  std::vector<const pb::Device*> devices;
  for (const auto& device : node.status().devices()) {
    if (device.id() == id || device.parent() == id) devices.push_back(&device);
  }
  return devices;
}

std::ptrdiff_t containers_on(const pb::NodeView& node, const std::string& device_id) {
  if (device_id.empty()) return views::count_containers(node);
  const auto devices = devices_named(node, device_id);
  return std::ranges::count_if(node.assignments(), [&](const pb::Assignment& assignment) {
    return !views::is_kept(assignment) &&
           std::ranges::any_of(devices, [&](const pb::Device* device) {
             return core::may_open(assignment, device->id());
           });
  });
}

/// The card that stays open because this is a part of it and another part is in service, if any.
std::string card_in_service(const pb::NodeView& node, const pb::Device& part) {
  const auto is_drained = [&](const pb::Device* one) {
    return views::drain_of(node, one->id()) != nullptr ||
           views::drain_of(node, one->parent()) != nullptr;
  };
  if (part.parent().empty() || std::ranges::all_of(devices_named(node, part.parent()), is_drained))
    return {};
  return part.parent();
}

/// Whether the node has yet to let go of the device, and will.
bool is_letting_go(const pb::NodeView& node, const std::string& device_id) {
  return !device_id.empty() && node.online() &&
         std::ranges::any_of(devices_named(node, device_id), [&](const pb::Device* device) {
           return !device->let_go() && card_in_service(node, *device).empty();
         });
}

/// Says whether a device on which nothing runs any more can be reset.
void say_whether_let_go(const pb::NodeView& node, const std::string& device_id) {
  const auto devices = devices_named(node, device_id);
  if (devices.empty() || devices.front()->stand_in()) return;
  if (const std::string card = card_in_service(node, *devices.front()); !card.empty()) {
    say(fmt::format("Its card stays open. To reset or repartition that, drain {}.", card));
  } else if (!node.online()) {
    say("The node is offline, and lets go of it when it is back.");
  } else if (is_letting_go(node, device_id)) {
    say("Berth is letting go of it; --wait returns once it can be reset.");
  } else {
    say("Berth has let go of it, so it can be reset or repartitioned.");
  }
}

int drain_node(const NodeOptions& options) {
  const auto patience = parse_duration(options.patience);
  if (!patience) return complain("--patience: " + patience.error().message, kExitUsage);
  Client client;
  auto node = send_drain(client, options, false);
  if (!node) return complain(node.error().message);
  if (const auto left = containers_on(*node, options.device); left > 0) {
    say(fmt::format("{} gets no new work; {} still {} there.", subject_of(options),
                    left == 1 ? "1 container" : fmt::format("{} containers", left),
                    left == 1 ? "runs" : "run"));
    if (!options.wait) return 0;
    std::fflush(stdout);
  }
  Duration idle_for(0);
  while (options.wait &&
         (containers_on(*node, options.device) > 0 || is_letting_go(*node, options.device))) {
    if (idle_for > *patience) {
      return complain(subject_of(options) +
                      " is drained, but its node has not let go of it: its plugin fails, or the "
                      "node runs an earlier release. Stop the node manager to reset it");
    }
    if (containers_on(*node, options.device) == 0) idle_for += kDrainPollInterval;
    std::this_thread::sleep_for(kDrainPollInterval);
    node = client.protocol().find_node(options.node);
    if (!node) return complain(node.error().message);
    if (views::drain_of(*node, options.device) == nullptr)
      return complain(subject_of(options) + " has been resumed meanwhile");
  }
  say(subject_of(options) + " is drained.");
  if (!options.device.empty()) say_whether_let_go(*node, options.device);
  return 0;
}

int drain(Flags& flags) {
  NodeOptions options;
  add_node_or_device(flags, options);
  flags.option("--reason", options.reason, "TEXT", "Shown in listings, and to those who wait");
  flags.flag("--wait", options.wait,
             "Return only when nothing runs there any more, and a device can be reset");
  flags.option("--patience", options.patience, "TIME",
               "How long --wait gives the node to let go of an idle device (default 3m)");
  return flags.then([&] { return drain_node(options); });
}

int resume_node(const NodeOptions& options) {
  Client client;
  const auto node = send_drain(client, options, true);
  if (!node) return complain(node.error().message);
  say(subject_of(options) + (node->online()
                                 ? " is resumed, and is being checked afresh."
                                 : " is resumed. The node is offline, so no fault was cleared."));
  for (const auto& order : node->drains()) {
    if (!options.device.empty() && !order.device().empty()) continue;
    say(fmt::format("{} is still {}", order.device().empty() ? options.node : order.device(),
                    core::describe(order)));
  }
  return 0;
}

int resume(Flags& flags) {
  NodeOptions options;
  add_node_or_device(flags, options);
  return flags.then([&] { return resume_node(options); });
}

int remove_node(const NodeOptions& options) {
  Client client;
  const auto removed = client.protocol().find_node(options.node).and_then([&](const pb::NodeView&) {
    return client.protocol().remove_node(options.node, options.force);
  });
  if (!removed) return complain(removed.error().message);
  say(
      fmt::format("{0} is removed. If it has a certificate, 'berth cert revoke node {0}' keeps it "
                  "from joining again.",
                  options.node));
  return 0;
}

int remove(Flags& flags) {
  NodeOptions options;
  add_node(flags, options.node);
  flags.flag("--force", options.force, "Declare its containers lost now");
  return flags.then([&] { return remove_node(options); });
}

/// Each change is KEY=VALUE, or KEY- to remove one. With no change it only prints the attributes.
int label_node(const std::string& node, const std::vector<std::string>& changes) {
  pb::Label request;
  request.set_node(node);
  for (const auto& change : changes) {
    const auto equals = change.find('=');
    if (equals == std::string::npos && !change.ends_with('-')) {
      return complain(
          fmt::format("'{0}' has no '='; write {0}=VALUE, or {0}- to remove it", change),
          kExitUsage);
    }
    const std::string key = change.substr(0, std::min(equals, change.size() - 1));
    const std::string value = equals == std::string::npos ? "-" : change.substr(equals + 1);
    if (const auto checked = core::check_attribute(key, value); !checked)
      return complain(checked.error().message, kExitUsage);
    if (equals == std::string::npos) {
      request.add_remove(key);
    } else {
      request.add_set()->set_key(key);
      request.mutable_set()->rbegin()->set_value(value);
    }
  }
  Client client;
  const auto view = changes.empty() ? client.protocol().find_node(node)
                                    : client.protocol().label(std::move(request));
  if (!view) return complain(view.error().message);
  for (const auto& attribute : view->status().attributes())
    say(attribute.key() + '=' + attribute.value());
  return 0;
}

int label(Flags& flags) {
  std::string node;
  std::vector<std::string> changes;
  add_node(flags, node);
  flags.option("KEY=VALUE", changes, "", "The labels to set; KEY- removes one");
  return flags.then([&] { return label_node(node, changes); });
}

}  // namespace

extern const Command kDrainCommand{"drain",
                                   "Give a node or a device no new work; what runs there goes on",
                                   "  berth drain node-3 --reason 'kernel upgrade' --wait\n"
                                   "  berth drain node-3 --device gpu5 --reason 'fan noise'",
                                   drain};

extern const Command kResumeCommand{
    "resume", "Put a node or a device back in service, after a drain or a fault",
    "  berth resume node-3\n  berth resume node-3 --device gpu5", resume};

extern const Command kRemoveNodeCommand{"remove-node", "Forget a node that is offline for good",
                                        "  berth remove-node node-3", remove};

extern const Command kLabelCommand{
    "label", "Set or list a node's attributes, which --constraint tests",
    "  berth label node-3 rack=r2 network=infiniband\n"
    "  berth label node-3 network-     remove one\n  berth label node-3",
    label};

}  // namespace berth::tools
