#include "core/scheduler/settings.hpp"
#include "core/training.hpp"
#include "tools/berth/views.hpp"

namespace berth::tools {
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

Json resources_json(const pb::Resources& resources) {
  Json json{
      {"cpu", amount_json(resources.cpu())},
      {"memory_bytes", value_or_null(resources.memory_bytes() != 0, resources.memory_bytes())},
      {"devices", Json::object()}};
  for (const auto& device : resources.devices())
    json["devices"][device.kind()] = amount_json(device.amount());
  add_wishes(resources, json);
  return json;
}

Json attempt_json(const pb::Attempt& attempt) {
  return {
      {"exit_code", value_or_null(attempt.result().has_exit_code(), attempt.result().exit_code())},
      {"reason", attempt.result().reason()},
      {"node", text_or_null(attempt.node())},
      {"pid", value_or_null(attempt.has_process(), attempt.process().pid())},
      {"cgroup", text_or_null(attempt.process().cgroup())},
      {"devices", shares_json(attempt.assignment())},
      {"executor",
       value_or_null(attempt.assignment().has_executor(), attempt.assignment().executor().index())},
      {"evicted", attempt.has_eviction()},
      {"started_at", time_json(attempt.process().started_at())},
      {"ended_at", time_json(attempt.result().ended_at())}};
}

Json task_json(const pb::JobSpec& spec, const pb::Task& task) {
  Json json{{"group", spec.groups(static_cast<int>(task.group())).name()},
            {"index", task.index()},
            {"state", core::state_name(task.state())}};
  // A task that waits for another attempt holds nothing, whatever its last one held.
  const bool placed = !task.attempts().empty() &&
                      (task.state() != pb::PENDING || !task.attempts().rbegin()->has_result());
  json.update(attempt_json(placed ? *task.attempts().rbegin() : pb::Attempt()));
  json["reason"] = task.reason();
  json["attempts"] = Json::array();
  for (const auto& attempt : task.attempts()) json["attempts"].push_back(attempt_json(attempt));
  return json;
}

/// The order for a device or, with an empty id, for the whole node.
Json drain_json(const pb::NodeView& node, const std::string& device) {
  const pb::DrainOrder* order = drain_of(node, device);
  if (order == nullptr) return {};
  return {{"reason", order->reason()}, {"by", order->by()}, {"since", time_json(order->since())}};
}

}  // namespace

Json job_summary_json(const pb::JobView& job) {
  const auto& status = job.status();
  const auto& group = job.spec().groups(0);
  const auto total = core::task_count(job.spec());
  const bool has_code = core::is_finished(status.state()) && status.has_exit_code();
  return {{"id", status.id()},
          {"name", job.spec().name()},
          {"user", user_name(job.user())},
          {"uid", uid_json(job.user())},
          {"state", core::state_name(status.state())},
          {"exit_code", value_or_null(has_code, status.exit_code())},
          {"reason", reason_of(job)},
          {"held", is_held(status)},
          {"queue", job.spec().queue().empty() ? core::kDefaultQueue : job.spec().queue()},
          {"priority", job.spec().priority()},
          {"command", list_json(group.command())},
          {"resources", resources_json(group.resources())},
          {"submitted_at", time_json(job.submitted_at())},
          {"started_at", time_json(status.started_at())},
          {"ended_at", time_json(status.ended_at())},
          {"task_counts",
           {{"total", total},
            {"pending", total - status.running() - core::ended_tasks(status)},
            {"running", status.running()},
            {"succeeded", status.succeeded()},
            {"failed", status.failed()},
            {"cancelled", status.cancelled()},
            {"lost", status.lost()}}}};
}

Json endpoints_json(const google::protobuf::RepeatedPtrField<pb::Endpoint>& endpoints) {
  Json list = Json::array();
  for (const auto& endpoint : endpoints) {
    list.push_back({{"name", endpoint.name()},
                    {"job", endpoint.job()},
                    {"role", endpoint.role()},
                    {"index", endpoint.index()},
                    {"node", endpoint.node()},
                    {"host", endpoint.host()},
                    {"port", endpoint.port()}});
  }
  return list;
}

Json job_json(const pb::JobView& job) {
  const auto& spec = job.spec();
  Json json = job_summary_json(job);
  json["working_dir"] = spec.working_dir();
  json["retries"] = spec.retries();
  json["time_limit_ms"] = value_or_null(spec.time_limit_ms() != 0, spec.time_limit_ms());
  json["environment"] = value_or_null(job.environment_shown(), list_json(spec.environment()));
  json["gang"] = spec.gang();
  const pb::Training paths =
      spec.has_training() ? core::paths_of(spec, job.status().id()) : pb::Training();
  json["framework"] = text_or_null(paths.framework());
  json["input_path"] = text_or_null(paths.input_path());
  json["checkpoint_path"] = text_or_null(paths.checkpoint_path());
  json["saved_model_path"] = text_or_null(paths.saved_model_path());
  json["endpoints"] = endpoints_json(job.endpoints());
  json["links"] = Json::object();
  for (const auto& [label, url] : core::links_of(job)) json["links"][label] = url;
  json["spec"] = draft_json(spec, {});
  json["after_ok"] = list_json(spec.after_ok());
  json["after_any"] = list_json(spec.after_any());
  for (const auto& group : spec.groups()) {
    json["groups"].push_back({{"name", group.name()},
                              {"tasks", group.count()},
                              {"command", list_json(group.command())},
                              {"resources", resources_json(group.resources())},
                              {"after", list_json(group.after())},
                              {"barrier", group.barrier()}});
  }
  json["executors"] = Json::array();
  for (const auto& executor : job.executors()) {
    const auto& held = executor.slot().assignment();
    json["executors"].push_back({{"index", held.container().index()},
                                 {"node", executor.slot().node()},
                                 {"devices", shares_json(held)},
                                 {"since", time_json(executor.assigned_at())}});
  }
  Json& tasks = json["tasks"] = Json::array();
  for (const auto& task : job.tasks()) tasks.push_back(task_json(spec, task));
  return json;
}

Json nodes_json(const pb::NodeList& nodes) {
  Json list = Json::array();
  for (const auto& node : nodes.nodes()) {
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
    list.push_back({{"name", node.name()},
                    {"state", node_state(node)},
                    {"drain", drain_json(node, "")},
                    {"cpu", amount_json(status.cpu())},
                    {"free_cpu", amount_json(std::max<std::int64_t>(0, capacity.free_cpu()))},
                    {"memory_bytes", status.memory_bytes()},
                    {"free_memory_bytes", std::max<std::int64_t>(0, capacity.free_memory())},
                    {"devices", devices},
                    {"resources", counted},
                    {"attributes", attributes_json(status.attributes())},
                    {"labels", attributes_json(node.labels())},
                    {"reserved_for", list_json(node.reserved_for())},
                    {"containers", node.assignments_size()},
                    {"isolation", status.isolation()},
                    {"runs_images", status.runs_images()},
                    {"why_no_images", text_or_null(status.why_no_images())},
                    {"rule_repairs", status.rule_repairs()},
                    {"warnings", list_json(status.warnings())}});
  }
  return list;
}

Json devices_json(const pb::NodeList& nodes) {
  Json list = Json::array();
  for (const auto& node : nodes.nodes()) {
    const core::Capacity capacity = capacity_of(node);
    for (const auto& device : node.status().devices()) {
      Json json{{"node", node.name()}};
      json.update(device_json(device));
      if (!takes_work(node) && json["reason"].is_null())
        json["reason"] = "its node is " + node_state(node);
      json["free"] = amount_json(takes_work(node) ? capacity.free_share(device) : 0);
      json["drain"] = drain_json(node, device.id());
      json["owners"] = Json::array();
      for (const Owner& owner : owners_of(node, device)) {
        const auto& [assignment, share] = owner;
        json["owners"].push_back({{"job", assignment->container().job()},
                                  {"index", assignment->container().index()},
                                  {"container", to_string(core::id_of(*assignment))},
                                  {"user", user_name(assignment->user())},
                                  {"share", amount_json(share)},
                                  {"is_executor", owner.is_executor()},
                                  {"in_executor", assignment->has_executor()}});
      }
      list.push_back(std::move(json));
    }
  }
  return list;
}

}  // namespace berth::tools
