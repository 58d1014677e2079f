#include "core/spec/job_spec.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "base/text.hpp"
#include "core/model/constraint.hpp"
#include "core/spec/inheritance.hpp"
#include "core/spec/stages.hpp"
#include "core/spec/surroundings.hpp"
#include "core/spec/training.hpp"

namespace berth::core {
namespace {

constexpr int kMaxGroups = 64;
constexpr int kMaxKinds = 64;
constexpr int kMaxDependencies = 1000;
constexpr std::size_t kMaxNameBytes = 256;
constexpr std::size_t kMaxPathBytes = 4096;
constexpr std::size_t kSha256Digits = 64;
constexpr std::size_t kMaxIdDigits = 20;
/// What a message spends on a short word, beside its text.
constexpr std::size_t kBytesAroundWord = 2;
constexpr std::uint32_t kDefaultUmask = 022;
constexpr Duration kDefaultIdleLimit = std::chrono::minutes(10);

bool has_nul(std::string_view text) {
  return text.find('\0') != std::string_view::npos;
}

bool looks_like_id(std::string_view name) {
  const std::string_view text = trim(name);
  return !text.empty() && text.find_first_not_of("0123456789") == text.npos;
}

Expected<> check_name(const std::string& name) {
  if (name.size() > kMaxNameBytes) return fail("a name has at most {} bytes", kMaxNameBytes);
  if (!looks_like_id(name)) return {};
  return fail("the name '{}' would be taken for a job's id; add a letter, as in '{}'",
              printable(name), usable_name(name));
}

std::string default_name(const pb::JobSpec& spec) {
  if (spec.has_training()) return spec.training().framework();
  const auto& program = spec.groups(0).command(0);
  return usable_name(program.substr(program.rfind('/') + 1, kMaxNameBytes));
}

/// With this much for the job, as much again for its resources in the assignment and for a pool's
/// task, and the staged files, a launch stays within a frame.
Expected<> check_filled_size(const pb::JobSpec& spec) {
  std::size_t longest_value = kMaxIdDigits;
  for (const auto& group : spec.groups())
    longest_value = std::max(longest_value, group.name().size());
  std::size_t added = most_added_bytes(spec);
  for (const auto* file : {&spec.output_file(), &spec.error_file()})
    added += longest_value * static_cast<std::size_t>(std::ranges::count(*file, '%'));
  if (added == 0 || spec.ByteSizeLong() + added <= kMaxSpecBytes) return {};
  return fail(
      "the job's command and environment are above the limit of {} once its placeholders and the "
      "variables of its tasks are filled in",
      format_size(kMaxSpecBytes));
}

Expected<> check_requirements(const pb::DeviceRequest& request) {
  if (request.model().size() > kMaxNameBytes)
    return fail("a model has at most {} bytes", kMaxNameBytes);
  if (request.memory_bytes() < 0 || request.memory_bytes() > kMaxBytes)
    return fail("a device's memory is at most {}", format_size(kMaxBytes));
  const std::string& image = request.bitstream();
  if (image.empty()) return {};
  if (request.kind() != "fpga") return fail("a bitstream is for FPGAs, not for {}", request.kind());
  if (request.amount() > 0 && request.amount() < kWhole)
    return fail("a bitstream needs whole FPGAs, since loading it would disturb whoever shares one");
  if (image.size() > kMaxPathBytes || has_nul(image) ||
      (!image.starts_with('/') && image.find('/') != image.npos) ||
      request.bitstream_sha256().size() > kSha256Digits) {
    return fail("the bitstream '{}' is neither an absolute path nor an id",
                printable(image.substr(0, kMaxNameBytes)));
  }
  return {};
}

/// YARN's way of naming an image.
void take_requested_image(pb::JobSpec& spec) {
  constexpr std::string_view kPrefix = "REQUESTED_FPGA_IP_ID=";
  for (const auto& entry : spec.environment()) {
    if (!entry.starts_with(kPrefix)) continue;
    for (auto& group : *spec.mutable_groups()) {
      for (auto& request : *group.mutable_resources()->mutable_devices()) {
        if (request.kind() == "fpga" && request.amount() > 0 && request.bitstream().empty()) {
          request.set_bitstream(std::string(trim(std::string_view(entry).substr(kPrefix.size()))));
        }
      }
    }
  }
}

Expected<> check_counted(const pb::Resources& resources) {
  std::set<std::string> names;
  for (const auto& counted : resources.counted()) {
    if (!is_plain_name(counted.name())) {
      return fail("'{}' is not a resource's name; {}", printable(counted.name()), kPlainNameRule);
    }
    if (counted.amount() < 0 || counted.amount() > kMaxBytes)
      return fail("{} must be from 0 to {}", counted.name(), kMaxBytes);
    if (!names.insert(counted.name()).second) return fail("{} is asked for twice", counted.name());
  }
  return {};
}

/// What holds before the defaults are filled in.
Expected<> check(const pb::Resources& resources) {
  if (resources.cpu() != 0 && (resources.cpu() < kMinCpu || resources.cpu() > kMaxAmount)) {
    return fail("cpu must be from {} to {}", format_amount(kMinCpu), format_amount(kMaxAmount));
  }
  const auto memory = resources.memory_bytes();
  if (memory != 0 && (memory < kMiB || memory > kMaxBytes)) {
    return fail("memory must be from 1M to {}, or 0 for no limit", format_size(kMaxBytes));
  }
  if (resources.devices_size() + resources.counted_size() > kMaxKinds) {
    return fail("a task asks for at most {} kinds of resource", kMaxKinds);
  }
  std::set<std::string> kinds;
  for (const auto& request : resources.devices()) {
    const auto amount = request.amount();
    if (!is_plain_name(request.kind())) {
      return fail("'{}' is not a device kind; {}", printable(request.kind()), kPlainNameRule);
    }
    if (request.kind() == "cpu" || request.kind() == "memory") {
      return fail("{0} is not a device kind; it has its own setting, '{0}'", request.kind());
    }
    if (amount < 0 || amount > kMaxAmount || (amount > kWhole && amount % kWhole != 0)) {
      return fail("{} must be a share below 1 or a whole number", request.kind());
    }
    if (auto checked = check_requirements(request); !checked) return checked;
    if (!kinds.insert(request.kind()).second) return fail("{} is asked for twice", request.kind());
  }
  return Constraint::parse(resources.constraint()).and_then([&](const Constraint&) {
    return check_counted(resources);
  });
}

Expected<> complete(pb::Resources& resources) {
  complete_cpu(resources);
  auto& devices = *resources.mutable_devices();
  for (const auto& request : devices) {
    if (request.amount() == 0 && has_requirements(request)) {
      return fail("the job describes its {0}, but asks for none; add --{0} 1", request.kind());
    }
  }
  devices.erase(std::ranges::remove(devices, 0, &pb::DeviceRequest::amount).begin(), devices.end());
  std::ranges::sort(devices, {}, &pb::DeviceRequest::kind);
  std::ranges::sort(*resources.mutable_counted(), {}, &pb::Count::name);
  return check(resources);
}

Expected<> check_neighbours(const std::string& together, const std::string& apart) {
  for (const auto& attribute : {together, apart}) {
    if (!attribute.empty() && !is_plain_name(attribute)) {
      return fail("'{}' is neither 'node' nor an attribute's name", printable(attribute));
    }
  }
  if (!apart.empty() && (together == apart || together == kNodeAttribute)) {
    return fail("tasks cannot be both together by {} and apart by {}", together, apart);
  }
  return {};
}

Expected<> normalize(pb::GroupSpec& group, bool in_pool) {
  if (group.name().empty()) group.set_name("main");
  if (group.count() == 0 && !in_pool) group.set_count(1);
  if (!is_plain_name(group.name())) {
    return fail("'{}' is not a group name; {}", printable(group.name()), kPlainNameRule);
  }
  const std::string subject = group.name() == "main" ? "the job" : "stage " + group.name();
  if (auto checked = in_pool ? Expected<>() : check_command(subject, group.command(), {}); !checked)
    return checked;
  if (group.first_index() > std::numeric_limits<std::uint32_t>::max() - group.count()) {
    return fail("the task indices are too large");
  }
  if (!pb::GroupSpec::Duty_IsValid(group.duty())) return fail("{} has an unknown duty", subject);
  return normalize_surroundings(group).and_then(
      [&] { return check_neighbours(group.together(), group.apart()); });
}

Expected<> normalize_shapes(pb::JobSpec& spec) {
  for (auto& executors : *spec.mutable_executors()) {
    if (executors.count() == 0) executors.set_count(1);
    if (auto checked = check_neighbours(executors.together(), executors.apart()); !checked)
      return checked;
  }
  const auto shapes = shapes_of(spec);
  for (const auto* shape : shapes) {
    if (auto checked = check(*shape); !checked) return checked;
  }
  if (auto checked = check_stages(spec); !checked) return checked;
  // What a profile may yet supply has to stay open.
  if (std::ranges::any_of(shapes, [](const auto* shape) { return !shape->profile().empty(); }))
    return {};
  if (auto fitted = fit_to_executors(spec); !fitted) return fitted;
  take_requested_image(spec);
  for (auto* shape : shapes) {
    if (auto completed = complete(*shape); !completed) return completed;
  }
  return {};
}

Expected<> check_queueing(const pb::JobSpec& spec) {
  if (!spec.queue().empty() && !is_plain_name(spec.queue())) {
    return fail("'{}' is not a queue's name; {}", printable(spec.queue()), kPlainNameRule);
  }
  if (spec.priority() < -kMaxPriority || spec.priority() > kMaxPriority) {
    return fail("a priority is from {} to {}", -kMaxPriority, kMaxPriority);
  }
  if (spec.after_ok_size() + spec.after_any_size() > kMaxDependencies) {
    return fail("a job waits for at most {} others", kMaxDependencies);
  }
  return {};
}

Expected<> check_process_settings(const pb::JobSpec& spec) {
  if (!spec.working_dir().starts_with('/') || has_nul(spec.working_dir())) {
    return fail("the working folder '{}' is not an absolute path", printable(spec.working_dir()));
  }
  for (const auto& entry : spec.environment()) {
    if (auto checked = check_variable(entry); !checked) return checked;
  }
  for (const auto* file : {&spec.output_file(), &spec.error_file()}) {
    if (!file->empty() &&
        (!file->starts_with('/') || has_nul(*file) || file->size() > kMaxPathBytes))
      return fail("the output file '{}' is not an absolute path",
                  printable(file->substr(0, kMaxNameBytes)));
    if (!file->empty() && spec.console().has_terminal())
      return fail("a job with a terminal writes to that, and not to a file");
  }
  for (const auto milliseconds : {spec.time_limit_ms(), spec.grace_ms()}) {
    if (milliseconds < 0 || milliseconds > kMaxDuration.count()) {
      return fail("the time limit and the grace period must be from 0 to {}",
                  format_duration(kMaxDuration));
    }
  }
  return check_window(spec.console().terminal()).and_then([&] { return check_limits(spec); });
}

Expected<> normalize_pool(pb::JobSpec& spec) {
  const pb::GroupSpec& group = spec.groups(0);
  if (spec.groups_size() > 1 || group.count() > 0 || group.first_index() > 0 ||
      !group.command().empty() || group.barrier() || spec.gang() || spec.has_training() ||
      spec.has_console())
    return fail("a pool has one group, is no gang, and gets its tasks and their commands later");
  const std::int64_t idle_ms = spec.pool().idle_limit_ms();
  if (idle_ms < 0 || idle_ms > kMaxDuration.count())
    return fail("a pool's idle limit is at most {}", format_duration(kMaxDuration));
  if (idle_ms == 0) spec.mutable_pool()->set_idle_limit_ms(kDefaultIdleLimit.count());
  if (spec.name().empty()) spec.set_name("pool");
  return {};
}

}  // namespace

Expected<> check_command(std::string_view subject, const Words& command, const Words& environment) {
  if (command.empty() || command[0].empty()) return fail("{} has no command", subject);
  if (std::ranges::any_of(command, has_nul)) return fail("the command holds a NUL byte");
  std::size_t bytes = 0;
  for (const auto& word : command) bytes += word.size() + kBytesAroundWord;
  for (const auto& entry : environment) {
    if (auto checked = check_variable(entry); !checked) return checked;
    bytes += entry.size() + kBytesAroundWord;
  }
  if (bytes <= kMaxSpecBytes) return {};
  return fail("the command and environment are above the limit of {}", format_size(kMaxSpecBytes));
}

Expected<> check_window(const pb::Window& window) {
  constexpr std::uint32_t kMost = std::numeric_limits<std::uint16_t>::max();
  if (std::max(window.rows(), window.columns()) <= kMost) return {};
  return fail("a terminal has at most {} rows and columns", kMost);
}

Expected<pb::JobSpec> normalize(pb::JobSpec spec) {
  if (spec.ByteSizeLong() > kMaxSpecBytes) {
    return fail("the job's command and environment are above the limit of {}",
                format_size(kMaxSpecBytes));
  }
  if (spec.groups().empty()) return fail("the job has no command");
  if (std::max(spec.groups_size(), spec.executors_size()) > kMaxGroups)
    return fail("a job has at most {} groups", kMaxGroups);
  if (auto checked = check_name(spec.name()); !checked) return tl::unexpected(checked.error());
  if (spec.retries() > kMaxRetries) return fail("a job has at most {} retries", kMaxRetries);
  drop_submitting_tasks_variables(spec);
  if (spec.working_dir().empty()) spec.set_working_dir("/");
  if (!spec.has_grace_ms()) spec.set_grace_ms(kDefaultGrace.count());
  spec.set_umask(spec.has_umask() ? spec.umask() & 0777U : kDefaultUmask);
  if (auto checked = check_process_settings(spec); !checked) return tl::unexpected(checked.error());
  if (auto checked = check_queueing(spec); !checked) return tl::unexpected(checked.error());
  if (auto checked = spec.has_pool() ? normalize_pool(spec) : Expected<>(); !checked)
    return tl::unexpected(checked.error());

  std::uint64_t tasks = 0;
  std::set<std::string> names;
  for (auto& group : *spec.mutable_groups()) {
    if (auto checked = normalize(group, spec.has_pool()); !checked)
      return tl::unexpected(checked.error());
    if (!names.insert(group.name()).second) return fail("two groups are named {}", group.name());
    tasks += group.count();
  }
  if (tasks > kMaxTasksPerJob) {
    return fail("the job has {} tasks, above the limit of {}", tasks, kMaxTasksPerJob);
  }
  if (spec.has_console() && tasks > 1) return fail("only a job of one task takes input");
  if (auto checked = normalize_shapes(spec); !checked) return tl::unexpected(checked.error());
  if (auto checked = check_training(spec); !checked) return tl::unexpected(checked.error());
  if (spec.name().empty()) spec.set_name(default_name(spec));
  return check_filled_size(spec).map([&] { return std::move(spec); });
}

std::string usable_name(const std::string& name) {
  return looks_like_id(name) ? fmt::format("job-{}", trim(name)).substr(0, kMaxNameBytes) : name;
}

std::vector<pb::Resources*> shapes_of(pb::JobSpec& spec) {
  std::vector<pb::Resources*> shapes;
  for (auto& group : *spec.mutable_groups()) shapes.push_back(group.mutable_resources());
  for (auto& executors : *spec.mutable_executors()) shapes.push_back(executors.mutable_resources());
  return shapes;
}

bool has_requirements(const pb::DeviceRequest& request) {
  return !request.model().empty() || request.memory_bytes() != 0 || !request.bitstream().empty();
}

std::uint32_t task_count(const pb::JobSpec& spec) {
  std::uint32_t count = 0;
  for (const auto& group : spec.groups()) count += group.count();
  return count;
}

std::uint32_t ended_tasks(const pb::JobStatus& status) {
  return status.succeeded() + status.failed() + status.cancelled() + status.lost();
}

void complete_cpu(pb::Resources& resources) {
  // A client must not mark any other amount as the default, which has no quota.
  resources.set_default_cpu(resources.cpu() == 0 ||
                            (resources.default_cpu() && resources.cpu() == kWhole));
  if (resources.cpu() == 0) resources.set_cpu(kWhole);
}

std::string describe(const pb::Resources& resources) {
  std::string text;
  for (const auto& request : resources.devices()) {
    std::vector<std::string> requirements;
    if (!request.model().empty()) requirements.push_back(request.model());
    if (request.memory_bytes() != 0)
      requirements.push_back("at least " + format_size(request.memory_bytes()));
    if (!request.bitstream().empty())
      requirements.push_back(request.bitstream().substr(request.bitstream().rfind('/') + 1));
    if (request.spread()) requirements.emplace_back("spread");
    text += fmt::format(
        "{} {}{}, ", format_amount(request.amount()), request.kind(),
        requirements.empty() ? "" : fmt::format(" ({})", fmt::join(requirements, ", ")));
  }
  text += fmt::format("{} cpu", format_amount(resources.cpu()));
  if (resources.memory_bytes() != 0) {
    text += fmt::format(", {} memory", format_size(resources.memory_bytes()));
  }
  for (const auto& counted : resources.counted())
    text += fmt::format(", {} {}", counted.text(), counted.name());
  if (!resources.constraint().empty()) text += " where " + resources.constraint();
  return text;
}

bool is_finished(pb::State state) {
  return state != pb::PENDING && state != pb::RUNNING;
}

std::string state_name(pb::State state) {
  return to_lower(pb::State_Name(state));
}

}  // namespace berth::core
