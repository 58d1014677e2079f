#include "core/job_spec.hpp"
#include "tools/berth/views.hpp"

namespace berth::tools {
namespace {

template <class Strings>
Json list_json(const Strings& strings) {
  return std::vector<std::string>(strings.begin(), strings.end());
}

/// The largest unit that loses nothing, so that the text reads back as the same size.
std::string exact_size(std::int64_t bytes) {
  constexpr std::string_view kUnits = "BKMGT";
  std::size_t power = 0;
  for (; bytes % 1024 == 0 && power + 1 < kUnits.size(); bytes /= 1024) ++power;
  return fmt::format("{}{}", bytes, kUnits[power]);
}

/// What a job asks of its devices beyond their number, in the keys of a job file.
void add_wishes(const pb::Resources& resources, Json& json) {
  for (const auto& request : resources.devices()) {
    if (!request.model().empty()) json[request.kind() + "_model"] = request.model();
    if (request.memory_bytes() != 0)
      json[request.kind() + "_memory"] = exact_size(request.memory_bytes());
    if (request.spread()) json["topology"] = "spread";
    if (!request.bitstream().empty()) json["bitstream"] = request.bitstream();
  }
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
          {"held", status.held()},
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

Json job_json(const pb::JobView& job) {
  const auto& spec = job.spec();
  Json json = job_summary_json(job);
  json["working_dir"] = spec.working_dir();
  json["retries"] = spec.retries();
  json["time_limit_ms"] = value_or_null(spec.time_limit_ms() != 0, spec.time_limit_ms());
  json["environment"] = value_or_null(job.environment_shown(), list_json(spec.environment()));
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
    list.push_back({{"name", node.name()},
                    {"state", node_state(node)},
                    {"drain", drain_json(node, "")},
                    {"cpu", amount_json(status.cpu())},
                    {"free_cpu", amount_json(std::max<std::int64_t>(0, capacity.free_cpu()))},
                    {"memory_bytes", status.memory_bytes()},
                    {"free_memory_bytes", std::max<std::int64_t>(0, capacity.free_memory())},
                    {"devices", devices},
                    {"containers", node.assignments_size()},
                    {"isolation", status.isolation()},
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
      for (const auto& [assignment, share] : owners_of(node, device)) {
        json["owners"].push_back({{"job", assignment->container().job()},
                                  {"index", assignment->container().index()},
                                  {"container", to_string(core::id_of(*assignment))},
                                  {"user", user_name(assignment->user())},
                                  {"share", amount_json(share)}});
      }
      list.push_back(std::move(json));
    }
  }
  return list;
}

Json draft_json(const pb::JobSpec& spec, const std::map<std::string, std::string>& variables) {
  const auto& group = spec.groups(0);
  Json json{{"name", spec.name()},
            {"command", list_json(group.command())},
            {"working_dir", spec.working_dir()}};
  for (const auto& device : group.resources().devices()) {
    const bool has_key = device.kind() == "gpu" || device.kind() == "fpga";
    (has_key ? json : json["devices"])[device.kind()] = amount_json(device.amount());
  }
  add_wishes(group.resources(), json);
  json["cpu"] = amount_json(group.resources().cpu());
  if (const auto bytes = group.resources().memory_bytes(); bytes != 0)
    json["memory"] = exact_size(bytes);
  if (group.count() > 1 || group.first_index() > 0) {
    json["array"] =
        fmt::format("{}-{}", group.first_index(), group.first_index() + group.count() - 1);
  }
  if (spec.time_limit_ms() != 0)
    json["time_limit"] = core::format_duration(core::Duration(spec.time_limit_ms()));
  json["grace"] = core::format_duration(core::Duration(spec.grace_ms()));
  json["retries"] = spec.retries();
  if (!variables.empty()) json["env"] = variables;
  return json;
}

}  // namespace berth::tools
