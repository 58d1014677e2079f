#include "core/views/jobs.hpp"

#include "base/text.hpp"
#include "core/model/ids.hpp"
#include "core/model/settings.hpp"
#include "core/spec/job_spec.hpp"
#include "core/spec/training.hpp"

namespace berth::views {
namespace {

Json resources_json(const pb::Resources& resources) {
  Json json{
      {"cpu", amount_json(resources.cpu())},
      {"memory_bytes", value_or_null(resources.memory_bytes() != 0, resources.memory_bytes())},
      {"devices", Json::object()}};
  for (const auto& device : resources.devices())
    json["devices"][device.kind()] = amount_json(device.amount());
  add_requirements(resources, json);
  return json;
}

Json end_json(const pb::End& end) {
  if (end.cause() == pb::End::UNKNOWN || !pb::End::Cause_IsValid(end.cause())) return nullptr;
  return {{"cause", to_lower(pb::End::Cause_Name(end.cause()))}, {"plain", end.plain()}};
}

/// Whether all that there is to say of the task is on which node it starts.
bool is_only_starting(const pb::Task& task) {
  if (task.attempts().empty()) return false;
  const pb::Attempt& last = *task.attempts().rbegin();
  return !last.has_process() && !last.has_result() && !last.has_eviction() && !last.noted();
}

Json attempt_json(const pb::Attempt& attempt) {
  return {
      {"exit_code", value_or_null(attempt.result().has_exit_code(), attempt.result().exit_code())},
      {"reason", attempt.result().reason()},
      {"end", end_json(attempt.result().end())},
      {"node", text_or_null(attempt.node())},
      {"pid", value_or_null(attempt.has_process(), attempt.process().pid())},
      {"cgroup", text_or_null(attempt.process().cgroup())},
      {"devices", shares_json(attempt.assignment())},
      {"executor",
       value_or_null(attempt.assignment().has_executor(), attempt.assignment().executor().index())},
      {"evicted", attempt.has_eviction()},
      {"image_digest", text_or_null(attempt.image_digest())},
      {"bitstream_sha256", text_or_null(attempt.bitstream_sha256())},
      {"files", attempt.result().files_kept()},
      {"output_cut", attempt.result().output_cut()},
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
  json["end"] = end_json(task.end());
  json["attempts"] = Json::array();
  for (const auto& attempt : task.attempts()) json["attempts"].push_back(attempt_json(attempt));
  return json;
}

}  // namespace

std::string reason_of(const pb::JobStatus& status, const Viewer& viewer) {
  if (status.expected_at() == 0) return status.reason();
  // "YYYY-MM-DD HH:MM", rounded up, and without the date if that is today's.
  constexpr std::size_t kDate = 11;
  const std::string time = local_time(status.expected_at() + 59'999).substr(0, kDate + 5);
  const bool today = time.starts_with(local_time(viewer.now_ms).substr(0, kDate));
  return fmt::format("{}, expected {}", status.reason(), time.substr(today ? kDate : 0));
}

std::string reason_of(const pb::JobView& job, const Viewer& viewer) {
  std::string reason = reason_of(job.status(), viewer);
  if (core::is_finished(job.status().state())) return reason;
  for (const auto& task : job.tasks()) {
    if (core::is_finished(task.state()) || task.reason().empty() || task.reason() == reason ||
        is_only_starting(task))
      continue;
    return reason.empty() ? task.reason() : fmt::format("{}; {}", reason, task.reason());
  }
  return reason;
}

Json job_summary_json(const pb::JobView& job, const Viewer& viewer) {
  const auto& status = job.status();
  const auto& group = job.spec().groups(0);
  const auto total = core::task_count(job.spec());
  const bool has_code = core::is_finished(status.state()) && status.has_exit_code();
  return {{"id", status.id()},
          {"name", job.spec().name()},
          {"user", viewer.name_of(job.user())},
          {"uid", uid_json(job.user())},
          {"state", core::state_name(status.state())},
          {"exit_code", value_or_null(has_code, status.exit_code())},
          {"reason", reason_of(job, viewer)},
          {"end", core::is_finished(status.state()) ? end_json(status.end()) : Json()},
          {"held", is_held(status)},
          {"has_files", status.attempts_with_files() > 0},
          {"has_cut_output", status.attempts_cut() > 0},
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

Json job_json(const pb::JobView& job, const Viewer& viewer) {
  const auto& spec = job.spec();
  Json json = job_summary_json(job, viewer);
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

Json why_json(const pb::JobView& job, const Viewer& viewer) {
  const pb::JobStatus& status = job.status();
  return {{"id", status.id()},
          {"state", core::state_name(status.state())},
          {"reason", reason_of(job, viewer)},
          {"never", status.never()},
          {"expected_at", time_json(status.expected_at())}};
}

std::string event_kind_name(pb::JobEvent::Kind kind) {
  return pb::JobEvent::Kind_IsValid(kind) ? to_lower(pb::JobEvent::Kind_Name(kind)) : "unknown";
}

Json event_json(const pb::JobSpec& spec, const pb::JobEvent& event) {
  const pb::ContainerRef& container = event.container();
  const bool of_executor = event.has_container() && core::is_executor(container);
  const bool of_task =
      event.has_container() && std::cmp_less(container.group(), spec.groups_size());
  return {
      {"sequence", event.sequence()},
      {"at", time_json(event.at())},
      {"kind", event_kind_name(event.kind())},
      {"group", of_task ? Json(spec.groups(static_cast<int>(container.group())).name()) : Json()},
      {"index", value_or_null(event.has_container(), container.index())},
      {"attempt", value_or_null(event.has_container() && !of_executor, container.attempt())},
      {"node", text_or_null(event.node())},
      {"state", value_or_null(!of_executor, core::state_name(event.state()))},
      {"exit_code", value_or_null(event.has_exit_code(), event.exit_code())},
      {"reason", event.reason()},
      {"end", end_json(event.end())}};
}

}  // namespace berth::views
