#include "native/container/container_files.hpp"

#include <algorithm>
#include <array>

#include "native/sys/fields.hpp"

namespace berth::native {
namespace {

constexpr std::string_view kManifestKind = "berth-manifest";
constexpr std::string_view kExitKind = "berth-exit";
constexpr std::string_view kCutKind = "berth-cut";
constexpr std::string_view kPlanKind = "berth-plan";
constexpr std::string_view kSessionRequestKind = "berth-talk";

/// In the order of ExitRecord::Cause.
constexpr std::array<std::string_view, 7> kCauses{
    "unknown", "exited", "stopped", "timed_out", "out_of_memory", "start_failed", "refused"};

void add_input(Fields& fields, const InputSpec& input) {
  fields.add("input", static_cast<int>(input.kind));
  fields.add("rows", input.rows).add("columns", input.columns);
}

InputSpec input_in(const Fields& fields) {
  return {fields.number<InputSpec::Kind>("input"), fields.number<std::uint16_t>("rows"),
          fields.number<std::uint16_t>("columns")};
}

std::string format_device(const HeldDevice& device) {
  return device.kind + ' ' + device.id + ' ' + std::to_string(device.share);
}

std::optional<HeldDevice> parse_device(std::string_view line) {
  const auto words = split(line, ' ');
  if (words.size() < 3) return std::nullopt;
  return HeldDevice{std::string(words[0]), std::string(words[1]), to_number(words[2]).value_or(0)};
}

}  // namespace

std::string format(const SessionRequest& request) {
  Fields fields;
  fields.add("id", request.id).add("session", request.session);
  fields.add_all("argument", request.command).add_all("env", request.environment);
  add_input(fields, request.input);
  fields.add("offset", request.offset)
      .add("bytes", request.bytes)
      .add("close", request.close ? 1 : 0);
  return fields.add("signal", request.signal)
      .add("hang_up", request.hang_up ? 1 : 0)
      .format(kSessionRequestKind);
}

std::optional<SessionRequest> parse_session_request(std::string_view text) {
  const auto fields = Fields::parse(kSessionRequestKind, text);
  if (!fields) return std::nullopt;
  return SessionRequest{.id = fields->number("id"),
                        .session = fields->number<std::uint32_t>("session"),
                        .command = fields->all("argument"),
                        .environment = fields->all("env"),
                        .input = input_in(*fields),
                        .offset = fields->number("offset"),
                        .bytes = fields->text("bytes"),
                        .close = fields->number<bool>("close"),
                        .signal = fields->number<int>("signal"),
                        .hang_up = fields->number<bool>("hang_up")};
}

std::string format(const Manifest& manifest) {
  Fields fields;
  fields.add("container", manifest.container).add("uid", manifest.uid).add("gid", manifest.gid);
  if (!manifest.user.empty()) fields.add("user", manifest.user);
  fields.add("cpu", manifest.cpu).add("memory_bytes", manifest.memory_bytes);
  for (const auto& device : manifest.devices) fields.add("device", format_device(device));
  for (const auto& [peer, device] : manifest.peer_devices)
    fields.add("peer_device", peer + ' ' + format_device(device));
  if (!manifest.cores.empty()) fields.add("cores", manifest.cores);
  if (const auto& [mounts, ipc, device] = manifest.namespaces; ipc != 0) {
    fields.add("mount_namespace", static_cast<std::int64_t>(mounts));
    fields.add("ipc_namespace", static_cast<std::int64_t>(ipc));
    fields.add("shm_device", static_cast<std::int64_t>(device));
  }
  fields.add("cgroup", manifest.cgroup).add("oom_counter", manifest.oom_counter);
  fields.add("time_limit_ms", manifest.time_limit_ms).add("grace_ms", manifest.grace_ms);
  if (manifest.max_output_bytes != 0) fields.add("max_output_bytes", manifest.max_output_bytes);
  if (manifest.attached) fields.add("attached", 1);
  fields.add("boot_id", manifest.boot_id);
  fields.add("shim_pid", manifest.shim.pid).add("shim_start_time", manifest.shim.start_time);
  fields.add("pid", manifest.job.pid).add("start_time", manifest.job.start_time);
  fields.add("started_wall_ms", manifest.started_wall_ms);
  fields.add("started_boot_ms", manifest.started_boot_ms);
  return fields.format(kManifestKind);
}

std::optional<Manifest> parse_manifest(std::string_view text) {
  const auto fields = Fields::parse(kManifestKind, text);
  if (!fields) return std::nullopt;
  Manifest manifest{
      .container = fields->text("container"),
      .user = fields->text("user"),
      .uid = fields->number<uid_t>("uid"),
      .gid = fields->number<gid_t>("gid"),
      .cpu = fields->number("cpu"),
      .memory_bytes = fields->number("memory_bytes"),
      .cores = fields->text("cores"),
      .namespaces = {fields->number<ino_t>("mount_namespace"),
                     fields->number<ino_t>("ipc_namespace"), fields->number<dev_t>("shm_device")},
      .cgroup = fields->text("cgroup"),
      .oom_counter = fields->text("oom_counter"),
      .time_limit_ms = fields->number("time_limit_ms"),
      .grace_ms = fields->number("grace_ms"),
      .max_output_bytes = fields->number("max_output_bytes"),
      .attached = fields->number<bool>("attached"),
      .boot_id = fields->text("boot_id"),
      .shim = {fields->number<pid_t>("shim_pid"), fields->number("shim_start_time")},
      .job = {fields->number<pid_t>("pid"), fields->number("start_time")},
      .started_wall_ms = fields->number("started_wall_ms"),
      .started_boot_ms = fields->number("started_boot_ms")};
  for (const auto& line : fields->all("device")) {
    auto device = parse_device(line);
    if (!device) return std::nullopt;
    manifest.devices.push_back(std::move(*device));
  }
  for (const auto& line : fields->all("peer_device")) {
    auto device = parse_device(line.substr(line.find(' ') + 1));
    if (!device) return std::nullopt;
    manifest.peer_devices.push_back({line.substr(0, line.find(' ')), std::move(*device)});
  }
  return manifest;
}

std::string format(const ExitRecord& exit) {
  Fields fields;
  fields.add("cause", kCauses.at(static_cast<std::size_t>(exit.cause)));
  if (exit.code) fields.add("code", *exit.code);
  fields.add("signal", exit.signal).add("message", exit.message);
  if (!exit.container.empty()) fields.add("container", exit.container);
  if (!exit.killed.empty())
    fields.add("killed", exit.killed).add("left_behind", exit.left_behind ? 1 : 0);
  if (exit.ran_out_of_memory) fields.add("ran_out_of_memory", 1);
  if (exit.below_memory_limit) fields.add("below_memory_limit", 1);
  if (exit.output_bytes != 0) fields.add("output_bytes", exit.output_bytes);
  return fields.add("ended_wall_ms", exit.ended_wall_ms).format(kExitKind);
}

std::optional<ExitRecord> parse_exit(std::string_view text) {
  const auto fields = Fields::parse(kExitKind, text);
  if (!fields) return std::nullopt;
  ExitRecord exit{.signal = fields->number<int>("signal"),
                  .message = fields->text("message"),
                  .ended_wall_ms = fields->number("ended_wall_ms"),
                  .container = fields->text("container"),
                  .killed = fields->text("killed"),
                  .left_behind = fields->number<bool>("left_behind"),
                  .ran_out_of_memory = fields->number<bool>("ran_out_of_memory"),
                  .output_bytes = fields->number("output_bytes"),
                  .below_memory_limit = fields->number<bool>("below_memory_limit")};
  const auto* cause = std::ranges::find(kCauses, fields->text("cause"));
  if (cause != kCauses.end()) exit.cause = static_cast<ExitRecord::Cause>(cause - kCauses.begin());
  if (!fields->text("code").empty()) exit.code = fields->number<int>("code");
  return exit;
}

std::string format(const OutputCut& cut) {
  return Fields().add("from", cut.from).add("to", cut.to).format(kCutKind);
}

OutputCut read_cut(int folder, const std::string& stream) {
  const auto fields = Fields::parse(kCutKind, read_file(stream + kCutSuffix, folder).value_or(""));
  return fields ? OutputCut{fields->number("from"), fields->number("to")} : OutputCut();
}

std::string format(const LaunchPlan& plan) {
  Fields fields;
  fields.add("resume", plan.resume ? 1 : 0).add("manifest", format(plan.manifest));
  fields.add("shim_cgroup", plan.shim_cgroup).add("unified", plan.unified ? 1 : 0);
  for (const gid_t group : plan.groups) fields.add("group", group);
  fields.add_all("limit_cgroup", plan.limit_cgroups);
  fields.add("umask", plan.umask).add("working_dir", plan.working_dir);
  for (const auto& [name, otherwise] : plan.path_variables)
    fields.add("path_variable", name).add("otherwise", otherwise);
  for (const auto& [name, soft] : plan.soft_limits)
    fields.add("limit", name).add("limit_" + name, static_cast<std::int64_t>(soft));
  fields.add("max_user_processes", plan.max_user_processes);
  fields.add("folder_to_create", plan.folder_to_create);
  add_input(fields, plan.input);
  fields.add("output_file", plan.output_file.path).add("error_file", plan.error_file.path);
  fields.add("truncate_output", plan.output_file.truncate ? 1 : 0);
  fields.add("truncate_error", plan.error_file.truncate ? 1 : 0).add_all("join", plan.join_command);
  return fields.add_all("argument", plan.command)
      .add_all("env", plan.environment)
      .format(kPlanKind);
}

std::optional<LaunchPlan> parse_plan(std::string_view text) {
  const auto fields = Fields::parse(kPlanKind, text);
  if (!fields) return std::nullopt;
  auto manifest = parse_manifest(fields->text("manifest"));
  if (!manifest) return std::nullopt;
  LaunchPlan plan{
      .resume = fields->number<bool>("resume"),
      .manifest = std::move(*manifest),
      .shim_cgroup = fields->text("shim_cgroup"),
      .unified = fields->number<bool>("unified"),
      .limit_cgroups = fields->all("limit_cgroup"),
      .umask = fields->number<mode_t>("umask"),
      .working_dir = fields->text("working_dir"),
      .command = fields->all("argument"),
      .environment = fields->all("env"),
      .max_user_processes = fields->number("max_user_processes"),
      .folder_to_create = fields->text("folder_to_create"),
      .input = input_in(*fields),
      .output_file = {fields->text("output_file"), fields->number<bool>("truncate_output")},
      .error_file = {fields->text("error_file"), fields->number<bool>("truncate_error")},
      .join_command = fields->all("join")};
  const auto names = fields->all("path_variable");
  const auto others = fields->all("otherwise");
  for (std::size_t i = 0; i < std::min(names.size(), others.size()); ++i)
    plan.path_variables.push_back({names[i], others[i]});
  for (const auto& name : fields->all("limit"))
    plan.soft_limits[name] = fields->number<std::uint64_t>("limit_" + name);
  for (const auto& text_of_group : fields->all("group")) {
    const auto group = to_number(text_of_group);
    if (!group) return std::nullopt;
    plan.groups.push_back(static_cast<gid_t>(*group));
  }
  return plan;
}

}  // namespace berth::native
