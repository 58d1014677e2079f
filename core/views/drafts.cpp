// A job in the keys of a job file, which reads back as the same job.

#include "core/spec/job_spec.hpp"
#include "core/spec/training.hpp"
#include "core/views/jobs.hpp"

namespace berth::views {
namespace {

/// The largest unit that loses nothing, so that the text reads back as the same size.
std::string exact_size(std::int64_t bytes) {
  constexpr std::string_view kUnits = "BKMGT";
  std::size_t power = 0;
  for (; bytes % 1024 == 0 && power + 1 < kUnits.size(); bytes /= 1024) ++power;
  return fmt::format("{}{}", bytes, kUnits[power]);
}

void add_surroundings(const pb::GroupSpec& group, Json& json) {
  if (!group.image().empty()) json["image"] = group.image();
  for (const auto& entry : group.environment())
    json["env"][entry.substr(0, entry.find('='))] = entry.substr(entry.find('=') + 1);
  for (const auto& mount : group.mounts())
    json["mounts"].push_back(
        fmt::format("{}:{}:{}", mount.source(), mount.target(), mount.writable() ? "rw" : "ro"));
  for (const auto& file : group.files())
    json["files"].push_back(file.source() + ':' + file.target());
}

template <class Placed>
void add_shape(const Placed& placed, Json& json) {
  const pb::Resources& resources = placed.resources();
  for (const auto& device : resources.devices()) {
    const bool has_key = device.kind() == "gpu" || device.kind() == "fpga";
    if (device.amount() > 0 || !core::has_requirements(device))
      (has_key ? json : json["devices"])[device.kind()] = amount_json(device.amount());
  }
  add_requirements(resources, json);
  if (resources.cpu() != 0) json["cpu"] = amount_json(resources.cpu());
  if (resources.memory_bytes() != 0) json["memory"] = exact_size(resources.memory_bytes());
  if (!placed.together().empty()) json["together"] = placed.together();
  if (!placed.apart().empty()) json["apart"] = placed.apart();
}

Json executors_draft(const pb::ExecutorSpec& executors) {
  Json json{{"count", executors.count()}};
  add_shape(executors, json);
  return json;
}

void add_tasks(const pb::JobSpec& spec, pb::GroupSpec group, Json& json) {
  // Left out, a kind would read as 1.
  if (group.amounts_final()) {
    for (const auto& held :
         spec.executors(static_cast<int>(group.executors()) - 1).resources().devices()) {
      if (std::ranges::count(group.resources().devices(), held.kind(), &pb::DeviceRequest::kind) >
          0)
        continue;
      group.mutable_resources()->add_devices()->set_kind(held.kind());
    }
  }
  add_shape(group, json);
  if (group.count() > 1 || group.first_index() > 0) {
    json["array"] =
        fmt::format("{}-{}", group.first_index(), group.first_index() + group.count() - 1);
  }
  if (group.max_running() != 0) json["max_running"] = group.max_running();
  if (group.barrier()) json["barrier"] = true;
  if (!group.after().empty()) json["after"] = list_json(group.after());
}

void add_roles(const pb::JobSpec& spec, Json& json) {
  const pb::Training& training = spec.training();
  json["framework"] = training.framework();
  for (const auto& [key, path] : {std::pair("input_path", training.input_path()),
                                  {"checkpoint_path", training.checkpoint_path()},
                                  {"saved_model_path", training.saved_model_path()}}) {
    if (!path.empty()) json[key] = path;
  }
  for (const auto& link : training.links())
    json["quicklinks"].push_back(link.key() + '=' + link.value());
  if (!spec.groups(0).together().empty()) json["together"] = spec.groups(0).together();
  if (!spec.groups(0).apart().empty()) json["apart"] = spec.groups(0).apart();
  json["roles"][core::kWorker]["replicas"] = 0;
  for (const auto& group : spec.groups()) {
    Json& role = json["roles"][group.name() == core::kChief ? core::kWorker : group.name()];
    const std::uint32_t before = role.is_null() ? 0 : role["replicas"].get<std::uint32_t>();
    role = Json::object();
    if (group.name() != core::kTensorBoard) role["replicas"] = before + group.count();
    role["command"] = list_json(group.command());
    add_shape(group, role);
    add_surroundings(group, role);
    role.erase("together");
    role.erase("apart");
  }
}

void add_stages(const pb::JobSpec& spec, Json& json) {
  const bool staged =
      spec.groups_size() > 1 || spec.groups(0).name() != "main" || spec.groups(0).barrier();
  if (!staged) json["command"] = list_json(spec.groups(0).command());
  json["working_dir"] = spec.working_dir();
  const bool shares_executors =
      std::ranges::count(spec.groups(), 1U, &pb::GroupSpec::executors) > (staged ? 1 : 0);
  if (shares_executors) json["executors"] = executors_draft(spec.executors(0));
  for (const auto& group : spec.groups()) {
    Json& part = staged ? json["stages"].emplace_back(
                              Json{{"name", group.name()}, {"command", list_json(group.command())}})
                        : json;
    add_tasks(spec, group, part);
    add_surroundings(group, part);
    if (group.executors() > (shares_executors ? 1U : 0U))
      part["executors"] = executors_draft(spec.executors(static_cast<int>(group.executors()) - 1));
  }
  if (spec.gang()) json["gang"] = true;
}

}  // namespace

void add_requirements(const pb::Resources& resources, Json& json) {
  for (const auto& request : resources.devices()) {
    if (!request.model().empty()) json[request.kind() + "_model"] = request.model();
    if (request.memory_bytes() != 0)
      json[request.kind() + "_memory"] = exact_size(request.memory_bytes());
    if (request.spread()) json["topology"] = "spread";
    if (!request.bitstream().empty()) json["bitstream"] = request.bitstream();
  }
  for (const auto& counted : resources.counted())
    json["resources"][counted.name()] = counted.text();
  if (!resources.constraint().empty()) json["constraint"] = resources.constraint();
  if (!resources.profile().empty()) json["profile"] = resources.profile();
}

Json draft_json(const pb::JobSpec& spec, const std::map<std::string, std::string>& variables) {
  Json json{{"name", spec.name()}};
  spec.has_training() ? add_roles(spec, json) : add_stages(spec, json);
  json["working_dir"] = spec.working_dir();
  if (!spec.output_file().empty()) json["output"] = spec.output_file();
  if (!spec.error_file().empty()) json["error"] = spec.error_file();
  if (!spec.queue().empty()) json["queue"] = spec.queue();
  if (spec.priority() != 0) json["priority"] = spec.priority();
  if (!spec.after_ok().empty()) json["after_ok"] = list_json(spec.after_ok());
  if (!spec.after_any().empty()) json["after_any"] = list_json(spec.after_any());
  if (spec.hold()) json["hold"] = true;
  if (spec.time_limit_ms() != 0)
    json["time_limit"] = format_duration(Duration(spec.time_limit_ms()));
  json["grace"] = format_duration(Duration(spec.grace_ms()));
  json["retries"] = spec.retries();
  if (!variables.empty()) json["env"] = variables;
  return json;
}

}  // namespace berth::views
