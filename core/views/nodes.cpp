#include "core/views/nodes.hpp"

#include <cmath>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "core/model/device_choice.hpp"

namespace berth::views {
namespace {

/// An attribute with several values is a list.
Json attributes_json(const google::protobuf::RepeatedPtrField<pb::Attribute>& attributes) {
  Json json = Json::object();
  for (const auto& attribute : attributes) {
    Json& value = json[attribute.key()];
    if (value.is_string()) value = Json::array({value});
    value.is_null() ? void(value = attribute.value()) : value.push_back(attribute.value());
  }
  return json;
}

Json drain_json(const pb::DrainOrder* order) {
  if (order == nullptr) return {};
  return {{"reason", order->reason()}, {"by", order->by()}, {"since", time_json(order->since())}};
}

Json left_out_json(const pb::NodeStatus& status) {
  Json list = Json::array();
  for (const auto& device : status.left_out()) {
    list.push_back({{"id", device.id()},
                    {"kind", device.kind()},
                    {"model", text_or_null(device.model())},
                    {"reason", device.reason()}});
  }
  return list;
}

Json containers_json(const pb::NodeView& node, const Viewer& viewer) {
  Json list = Json::array();
  for (const auto* holders : {&node.executors(), &node.assignments()}) {
    for (const auto& held : *holders) {
      if (is_kept(held)) continue;
      list.push_back(
          {{"container", to_string(core::holder_id_of(held))},
           {"job", held.container().job()},
           {"index", held.container().index()},
           {"user", viewer.name_of(held.user())},
           {"is_executor", holders == &node.executors()},
           {"in_executor", held.has_executor()},
           {"cpu", amount_json(held.cpu())},
           {"memory_bytes", value_or_null(held.memory_bytes() != 0, held.memory_bytes())},
           {"devices", shares_json(held)}});
    }
  }
  return list;
}

Json map_device_json(const pb::NodeView& node, const pb::Device& device, const Viewer& viewer) {
  Json owners = Json::array();
  for (const Owner& owner : tenants_of(node, device)) {
    owners.push_back({{"job", owner.assignment->container().job()},
                      {"user", viewer.name_of(owner.assignment->user())},
                      {"share", amount_json(owner.share)},
                      {"executor", owner.is_executor()}});
  }
  return {{"id", device.id()},
          {"kind", device.kind()},
          {"model", text_or_null(device.model())},
          {"stand_in", device.stand_in()},
          {"healthy", device.healthy()},
          {"drained", drain_of(node, device) != nullptr},
          {"reason", text_or_null(device.healthy() ? device.withheld() : device.reason())},
          {"utilization", value_or_null(node.online() && device.has_utilization_percent(),
                                        std::lround(device.utilization_percent()))},
          {"image", text_or_null(core::attribute_of(device, core::kBitstreamAttribute))},
          {"image_name", text_or_null(core::attribute_of(device, core::kBitstreamNameAttribute))},
          {"owners", std::move(owners)}};
}

}  // namespace

core::Capacity capacity_of(const pb::NodeView& node) {
  core::Capacity capacity;
  capacity.set_status(node.status());
  for (const auto& executor : node.executors()) capacity.add_executor(executor);
  for (const auto& assignment : node.assignments()) capacity.add_container(assignment);
  return capacity;
}

bool is_kept(const pb::Assignment& assignment) {
  return assignment.cpu() == 0 && !assignment.devices().empty();
}

std::ptrdiff_t count_containers(const pb::NodeView& node) {
  return node.assignments_size() - std::ranges::count_if(node.assignments(), is_kept);
}

std::vector<Owner> owners_of(const pb::NodeView& node, const pb::Device& device) {
  std::vector<Owner> owners;
  for (const auto* holders : {&node.executors(), &node.assignments()}) {
    for (const auto& assignment : *holders) {
      for (const auto& held : assignment.devices()) {
        if (held.id() == device.id()) owners.push_back({&assignment, held.share()});
      }
    }
  }
  return owners;
}

std::vector<Owner> tenants_of(const pb::NodeView& node, const pb::Device& device) {
  std::vector<Owner> owners = owners_of(node, device);
  std::erase_if(owners, [&](const Owner& owner) {
    const auto holds_it = [&](const pb::Assignment& executor) {
      return core::executor_id_of(executor) == core::executor_of(*owner.assignment);
    };
    return std::ranges::any_of(node.executors(), holds_it);
  });
  return owners;
}

const pb::DrainOrder* drain_of(const pb::NodeView& node, const std::string& device) {
  const auto found = std::ranges::find(node.drains(), device, &pb::DrainOrder::device);
  return found == node.drains().end() ? nullptr : &*found;
}

const pb::DrainOrder* drain_of(const pb::NodeView& node, const pb::Device& device) {
  const pb::DrainOrder* own = drain_of(node, device.id());
  return own != nullptr || device.parent().empty() ? own : drain_of(node, device.parent());
}

std::string name_of(pb::MemoryLimit limit) {
  const std::string& name = pb::MemoryLimit_Name(limit);
  return to_lower(name.substr(name.rfind('_') + 1));
}

bool takes_work(const pb::NodeView& node) {
  return node.online() && drain_of(node, "") == nullptr && node.status().fault().empty();
}

std::string node_state(const pb::NodeView& node) {
  if (!node.online()) return "offline";
  if (drain_of(node, "") != nullptr) return node.assignments().empty() ? "drained" : "draining";
  if (!node.status().fault().empty()) return "closed";
  return node.status().discovering() ? "starting" : "online";
}

std::map<std::string, DeviceCount> count_devices(const core::Capacity& capacity) {
  std::map<std::string, DeviceCount> counts;
  for (const auto& device : capacity.status().devices()) {
    auto& count = counts[device.kind()];
    count.total += kWhole;
    count.free += capacity.free_share(device);
    count.stand_ins = count.stand_ins || device.stand_in();
  }
  return counts;
}

Json node_json(const pb::NodeView& node) {
  const auto& status = node.status();
  const core::Capacity capacity = capacity_of(node);
  Json devices = Json::object();
  for (const auto& [kind, count] : count_devices(capacity)) {
    devices[kind] = {{"total", amount_json(count.total)}, {"free", amount_json(count.free)}};
  }
  Json counted = Json::object();
  for (const auto& offered : status.counted()) {
    counted[offered.name()] = {
        {"total", offered.amount()},
        {"free", std::max<std::int64_t>(0, capacity.free_count(offered.name()))}};
  }
  return {{"name", node.name()},
          {"state", node_state(node)},
          {"drain", drain_json(drain_of(node, ""))},
          {"cpu", amount_json(status.cpu())},
          {"free_cpu", amount_json(std::max<std::int64_t>(0, capacity.free_cpu()))},
          {"memory_bytes", status.memory_bytes()},
          {"free_memory_bytes", std::max<std::int64_t>(0, capacity.free_memory())},
          {"devices", devices},
          {"left_out", left_out_json(status)},
          {"resources", counted},
          {"attributes", attributes_json(status.attributes())},
          {"labels", attributes_json(node.labels())},
          {"reserved_for", list_json(node.reserved_for())},
          {"containers", count_containers(node)},
          {"isolation", status.isolation()},
          {"runs_images", status.runs_images()},
          {"why_no_images", text_or_null(status.why_no_images())},
          {"rule_repairs", status.rule_repairs()},
          {"warnings", list_json(status.warnings())}};
}

Json nodes_json(const pb::NodeList& nodes) {
  Json list = Json::array();
  for (const auto& node : nodes.nodes()) list.push_back(node_json(node));
  return list;
}

Json devices_json(const pb::NodeView& node, const Viewer& viewer) {
  Json list = Json::array();
  const core::Capacity capacity = capacity_of(node);
  for (const auto& device : node.status().devices()) {
    Json json{{"node", node.name()}};
    json.update(device_json(device));
    const bool from_node = !takes_work(node) && json["reason"].is_null();
    if (from_node) json["reason"] = "its node is " + node_state(node);
    json["reason_from_node"] = from_node;
    json["free"] = amount_json(takes_work(node) ? capacity.free_share(device) : 0);
    json["drain"] = drain_json(drain_of(node, device));
    json["let_go"] = device.let_go();
    json["whole_only"] = device.whole_only();
    json["memory_limit"] = name_of(device.memory_limit());
    json["memory_limit_reason"] = text_or_null(device.memory_limit_reason());
    json["owners"] = Json::array();
    for (const Owner& owner : owners_of(node, device)) {
      const auto& [assignment, share] = owner;
      json["owners"].push_back({{"job", assignment->container().job()},
                                {"index", assignment->container().index()},
                                {"container", to_string(core::holder_id_of(*assignment))},
                                {"user", viewer.name_of(assignment->user())},
                                {"share", amount_json(share)},
                                {"is_executor", owner.is_executor()},
                                {"in_executor", assignment->has_executor()}});
    }
    list.push_back(std::move(json));
  }
  return list;
}

Json devices_json(const pb::NodeList& nodes, const Viewer& viewer) {
  Json list = Json::array();
  for (const auto& node : nodes.nodes()) {
    for (Json& device : devices_json(node, viewer)) list.push_back(std::move(device));
  }
  return list;
}

Json topology_json(const pb::NodeView& node) {
  Json json{{"node", node.name()}, {"devices", Json::array()}, {"links", Json::array()}};
  const auto& devices = node.status().devices();
  for (auto one = devices.begin(); one != devices.end(); ++one) {
    const Json all = device_json(*one);
    Json& shown = json["devices"].emplace_back();
    for (const char* key : {"id", "kind", "model", "numa_node", "cpu_affinity"})
      shown[key] = all[key];
    for (auto other = one + 1; other != devices.end(); ++other) {
      const std::string label = core::link_between(node.status(), *one, *other);
      if (!label.empty())
        json["links"].push_back({{"a", one->id()}, {"b", other->id()}, {"link", label}});
    }
  }
  return json;
}

Json node_details_json(const pb::NodeView& node, const Viewer& viewer) {
  Json json = node_json(node);
  json["recoveries"] = node.status().recoveries();
  json["disk_full"] = node.status().disk_full();
  json["device_list"] = devices_json(node, viewer);
  json["links"] = topology_json(node).at("links");
  json["container_list"] = containers_json(node, viewer);
  json["usage"] = Json::array();
  for (const auto& sample : node.usage()) {
    json["usage"].push_back(
        {{"at", time_json(sample.at())},
         {"devices_held", sample.devices_held()},
         {"cpu_held", sample.cpu_held()},
         {"utilization", value_or_null(sample.has_utilization(), sample.utilization())}});
  }
  json["incidents"] = Json::array();
  for (const auto& incident : node.status().incidents()) {
    json["incidents"].push_back({{"kind", to_lower(pb::Incident::Kind_Name(incident.kind()))},
                                 {"at", time_json(incident.at())},
                                 {"text", incident.text()}});
  }
  return json;
}

Json map_json(const pb::NodeView& node, const Viewer& viewer) {
  Json devices = Json::array();
  for (const auto& device : node.status().devices()) {
    if (!device.divided()) devices.push_back(map_device_json(node, device, viewer));
  }
  return {{"name", node.name()},
          {"state", node_state(node)},
          {"cpu", amount_json(node.status().cpu())},
          {"free_cpu", amount_json(std::max<std::int64_t>(0, capacity_of(node).free_cpu()))},
          {"warnings", node.status().warnings_size()},
          {"devices", std::move(devices)}};
}

}  // namespace berth::views
