#include "client/api/messages.hpp"

#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <fstream>

#include "client/process_limits.hpp"

namespace berth {
namespace {

namespace fs = std::filesystem;
using Words = google::protobuf::RepeatedPtrField<std::string>;

constexpr std::int64_t kWhole = 10'000;
constexpr std::int64_t kMiB = 1 << 20;
constexpr double kLargestAmount = 1e6;

// The public enumerations are numbered as the protocol's.
static_assert(static_cast<int>(State::lost) == pb::State_MAX);
static_assert(static_cast<int>(Event::Kind::task_returned) == pb::JobEvent::Kind_MAX);

std::string lower(std::string text) {
  for (char& c : text) c = static_cast<char>(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
  return text;
}

/// Fills in a message, and keeps the first thing that was wrong.
class Writer {
 public:
  template <class Message>
  Result<Message> finish(Message message) {
    if (problem_.empty()) return message;
    return Error{Error::Code::invalid, problem_};
  }

  void check(bool holds, const std::string& otherwise) {
    if (!holds && problem_.empty()) problem_ = otherwise;
  }

  void write(const Environment& variables, Words& into) {
    for (const auto& [name, value] : variables) {
      check(!name.empty() && name.find('=') == std::string::npos,
            "'" + name + "' is not a variable's name");
      into.Add()->append(name).append("=").append(value);
    }
  }

  void write(const Resources& from, pb::Resources& into) {
    std::map<std::string, pb::DeviceRequest> devices;
    for (const auto& [kind, count] : from.devices) devices[kind].set_amount(amount(kind, count));
    if (from.gpu) devices["gpu"].set_amount(amount("gpu", *from.gpu));
    if (from.fpga) devices["fpga"].set_amount(amount("fpga", *from.fpga));
    if (!from.gpu_model.empty()) devices["gpu"].set_model(from.gpu_model);
    if (from.gpu_memory_bytes != 0) devices["gpu"].set_memory_bytes(from.gpu_memory_bytes);
    if (!from.fpga_model.empty()) devices["fpga"].set_model(from.fpga_model);
    if (!from.bitstream.empty()) devices["fpga"].set_bitstream(from.bitstream);
    for (const auto& [kind, request] : devices)
      (*into.add_devices() = request).set_kind(name("a device kind", kind));
    for (const auto& [resource, quantity] : from.counted) {
      pb::Count& count = *into.add_counted();
      count.set_name(name("a resource's name", resource));
      count.set_text(quantity);
    }
    check(from.cpu != 0.0, "cpu must be above 0");
    into.set_cpu(amount("cpu", from.cpu.value_or(0)));
    into.set_memory_bytes(from.memory_bytes);
    into.set_constraint(from.constraint);
    into.set_profile(name("a profile's name", from.profile));
  }

  /// Returns the job's only group.
  pb::GroupSpec& write(const Settings& from, const std::string& key, pb::Submit& into) {
    into.set_request_key(key);
    into.set_queue_anyway(from.queue_anyway);
    pb::JobSpec& spec = *into.mutable_spec();
    spec.set_name(from.name);
    write_process(from, spec);
    spec.set_retries(from.retries);
    spec.set_time_limit_ms(from.time_limit.count());
    if (from.grace) spec.set_grace_ms(from.grace->count());
    spec.set_queue(name("a queue's name", from.queue));
    spec.set_priority(from.priority);
    spec.mutable_after_ok()->Assign(from.after_ok.begin(), from.after_ok.end());
    spec.mutable_after_any()->Assign(from.after_any.begin(), from.after_any.end());
    pb::GroupSpec& group = *spec.add_groups();
    write(from.resources, *group.mutable_resources());
    group.set_max_running(from.max_running);
    group.set_image(from.image);
    for (const Mount& mount : from.mounts) {
      pb::Mount& added = *group.add_mounts();
      added.set_source(mount.source);
      added.set_target(mount.target.empty() ? mount.source : mount.target);
      added.set_writable(mount.writable);
    }
    for (const File& file : from.files) {
      pb::Staging& staging = *group.add_files();
      staging.set_source(file.name);
      staging.set_target(file.name);
      pb::StagedFile& staged = *into.add_files();
      staged.set_path(file.name);
      staged.set_content(file.content);
      staged.set_executable(file.executable);
      staged.add_groups(0);
    }
    return group;
  }

  /// `Request` is a JobRequest or an ExecRequest.
  template <class Request, class Message>
  void write_console(const Request& from, Message& into) {
    if (from.input) into.mutable_console();
    if (const std::optional<Window>& window = from.terminal)
      *into.mutable_console()->mutable_terminal() = to_message(*window);
  }

 private:
  std::int64_t amount(const std::string& what, double number) {
    // The margin makes up for a decimal such as 0.29, whose double lies just below it.
    const double units = std::floor((number * kWhole) + 1e-5);
    const bool valid = number == 0 || (units >= 1 && number <= kLargestAmount);
    check(valid, what + " must be from 0.0001 to 1000000");
    return valid ? static_cast<std::int64_t>(units) : 0;
  }

  /// Checks the text for a `string` field, where bytes that are not UTF-8 would spoil the whole
  /// frame.
  std::string name(const std::string& what, const std::string& text) {
    const bool plain = std::ranges::all_of(text, [](char c) { return c >= ' ' && c <= '~'; });
    check(plain, what + " must be printable ASCII");
    return plain ? text : "";
  }

  void write_process(const Settings& from, pb::JobSpec& spec) {
    std::error_code error;
    const std::string folder = from.working_dir.empty()
                                   ? fs::current_path(error)
                                   : fs::absolute(from.working_dir, error).lexically_normal();
    check(!error, "cannot tell the current folder: " + error.message());
    spec.set_working_dir(folder);
    spec.set_output_file(pattern_in(folder, from.output));
    spec.set_error_file(pattern_in(folder, from.error));

    Environment variables = from.environment;
    const bool inherits = from.inherit_environment && (from.image.empty() || from.image == "none");
    for (char* const* next = environ; inherits && next != nullptr && *next != nullptr; ++next) {
      const std::string entry = *next;
      const auto equals = entry.find('=');
      if (equals == 0 || equals == std::string::npos) continue;
      const auto [variable, added] = variables.emplace(
          entry.substr(0, equals), entry.starts_with("PWD=") ? folder : entry.substr(equals + 1));
      if (added) spec.add_inherited(variable->first);
    }
    write(variables, *spec.mutable_environment());
    client::pass_on_limits(spec);

    // umask() tells the mask only by changing it, which other threads would notice.
    std::ifstream status("/proc/self/status");
    for (std::string line; !spec.has_umask() && std::getline(status, line);) {
      if (line.starts_with("Umask:"))
        spec.set_umask(static_cast<std::uint32_t>(std::stoul(line.substr(6), nullptr, 8)));
    }
  }

  /// A percent sign in the folder's name stands for itself.
  static std::string pattern_in(const std::string& folder, const std::string& file) {
    if (file.empty() || file.starts_with('/')) return file;
    std::string pattern;
    for (const char c : folder) pattern.append(c == '%' ? 2 : 1, c);
    return fs::path(pattern) / file;
  }

  std::string problem_;
};

double number_of(std::int64_t amount) {
  return static_cast<double>(amount) / kWhole;
}

std::optional<Time> time_of(std::int64_t wall_ms) {
  return wall_ms == 0 ? std::nullopt : std::optional(Time(Milliseconds(wall_ms)));
}

template <class Message>
std::optional<int> exit_code_of(const Message& message) {
  return message.has_exit_code() ? std::optional(message.exit_code()) : std::nullopt;
}

std::string name_of(const pb::User& user) {
  return user.name().empty() ? std::to_string(user.uid()) : user.name();
}

std::string group_name(const pb::JobSpec& job, std::uint32_t position) {
  return std::cmp_less(position, job.groups_size()) ? job.groups(static_cast<int>(position)).name()
                                                    : "";
}

Resources to_info(const pb::Resources& from) {
  Resources resources;
  resources.cpu = number_of(from.cpu());
  resources.memory_bytes = from.memory_bytes();
  resources.constraint = from.constraint();
  for (const auto& count : from.counted()) resources.counted[count.name()] = count.text();
  for (const auto& request : from.devices()) {
    if (request.kind() == "gpu") {
      resources.gpu = number_of(request.amount());
      resources.gpu_model = request.model();
      resources.gpu_memory_bytes = request.memory_bytes();
    } else if (request.kind() == "fpga") {
      resources.fpga = number_of(request.amount());
      resources.fpga_model = request.model();
      resources.bitstream = request.bitstream();
    } else {
      resources.devices[request.kind()] = number_of(request.amount());
    }
  }
  return resources;
}

TaskInfo to_info(const pb::Task& task, const pb::JobSpec& job) {
  const pb::Attempt& last =
      task.attempts().empty() ? pb::Attempt::default_instance() : *task.attempts().rbegin();
  return {group_name(job, task.group()),
          task.index(),
          static_cast<std::uint32_t>(task.attempts_size()),
          static_cast<State>(task.state()),
          exit_code_of(last.result()),
          task.reason(),
          last.node()};
}

std::string problem_of(const pb::NodeView& node) {
  if (!node.online()) return "offline";
  return std::ranges::count(node.drains(), "", &pb::DrainOrder::device) > 0 ? "drained" : "";
}

std::string problem_of(const pb::Device& device, const NodeInfo& node) {
  if (!node.problem.empty()) return "its node is " + node.problem;
  if (!device.healthy()) return "unhealthy: " + device.reason();
  return device.withheld().empty() ? "" : "withheld: " + device.withheld();
}

/// Returns whether the task runs inside an executor, and so takes nothing more from the node.
bool is_in_executor(const pb::Assignment& task, const pb::NodeView& node) {
  const pb::ContainerRef& own = task.executor();
  return task.has_executor() && std::ranges::any_of(node.executors(), [&](const auto& executor) {
           const pb::ContainerRef& id = executor.container();
           return id.job() == own.job() && id.index() == own.index() &&
                  id.attempt() == own.attempt();
         });
}

}  // namespace

std::string to_string(State state) {
  return lower(pb::State_Name(static_cast<pb::State>(state)));
}

std::string to_string(Event::Kind kind) {
  return lower(pb::JobEvent::Kind_Name(static_cast<pb::JobEvent::Kind>(kind)));
}

Result<pb::Submit> to_message(const JobRequest& request, const std::string& key) {
  Writer writer;
  pb::Submit message;
  pb::GroupSpec& group = writer.write(request, key, message);
  writer.check(request.tasks > 0, "a job has at least one task");
  group.set_count(request.tasks);
  group.mutable_command()->Assign(request.command.begin(), request.command.end());
  message.mutable_spec()->set_gang(request.gang);
  writer.write_console(request, *message.mutable_spec());
  return writer.finish(std::move(message));
}

Result<pb::Submit> to_message(const PoolRequest& request, const std::string& key) {
  Writer writer;
  pb::Submit message;
  writer.write(request, key, message).set_executors(request.executors > 0 ? 1 : 0);
  message.mutable_spec()->mutable_pool()->set_idle_limit_ms(request.idle_limit.count());
  pb::ExecutorSpec executors;
  executors.set_count(request.executors);
  writer.write(request.executor_resources, *executors.mutable_resources());
  writer.check(request.executors > 0 || executors.resources().ByteSizeLong() == 0,
               "the pool describes its executors, but asks for none");
  if (request.executors > 0) *message.mutable_spec()->add_executors() = executors;
  return writer.finish(std::move(message));
}

Result<pb::FedTask> to_message(const Command& command) {
  Writer writer;
  pb::FedTask task;
  task.mutable_command()->Assign(command.words.begin(), command.words.end());
  writer.write(command.environment, *task.mutable_environment());
  return writer.finish(std::move(task));
}

Result<pb::Exec> to_message(const ExecRequest& request) {
  Writer writer;
  pb::Exec exec;
  exec.mutable_command()->Assign(request.command.words.begin(), request.command.words.end());
  writer.write(request.command.environment, *exec.mutable_environment());
  writer.write_console(request, exec);
  return writer.finish(std::move(exec));
}

pb::Window to_message(Window window) {
  pb::Window message;
  message.set_rows(window.rows);
  message.set_columns(window.columns);
  return message;
}

JobInfo to_info(const pb::JobView& view) {
  const pb::JobStatus& status = view.status();
  const pb::JobSpec& spec = view.spec();
  JobInfo job{status.id(),
              spec.name(),
              name_of(view.user()),
              spec.queue(),
              static_cast<State>(status.state()),
              exit_code_of(status),
              status.reason(),
              status.has_stop()};
  if (!has_ended(job.state)) job.exit_code.reset();
  job.open = spec.has_pool() && !status.closed() && !status.has_stop() && !has_ended(job.state);
  if (!spec.groups().empty()) job.resources = to_info(spec.groups(0).resources());
  for (const auto& group : spec.groups()) job.task_count += group.count();
  job.held = status.held() || status.has_hold();
  job.attempts_with_files = status.attempts_with_files();
  job.attempts_cut = status.attempts_cut();
  job.plain_exit = has_ended(job.state) && status.end().plain();
  job.node_offline = status.wait_kind() == pb::Wait::NODE_OFFLINE;
  job.tasks_running = status.running();
  job.tasks_ended = status.succeeded() + status.failed() + status.cancelled() + status.lost();
  job.executors = static_cast<std::uint32_t>(view.executors_size());
  job.submitted_at = Time(Milliseconds(view.submitted_at()));
  job.started_at = time_of(status.started_at());
  job.ended_at = time_of(status.ended_at());
  for (const auto& task : view.tasks()) job.tasks.push_back(to_info(task, spec));
  return job;
}

NodeInfo to_info(const pb::NodeView& view) {
  std::int64_t free_cpu = view.status().cpu();
  std::map<std::string, std::int64_t> held;
  std::map<std::string, std::vector<DeviceOwner>> owners;
  const auto count = [&](const pb::Assignment& holder, bool is_executor) {
    free_cpu -= holder.cpu();
    for (const auto& device : holder.devices()) {
      held[device.id()] += device.share();
      owners[device.id()].push_back({holder.container().job(), name_of(holder.user()),
                                     number_of(device.share()), is_executor});
    }
  };
  for (const auto& executor : view.executors()) count(executor, true);
  for (const auto& task : view.assignments()) {
    if (!is_in_executor(task, view)) count(task, false);
  }

  NodeInfo node{view.name(), problem_of(view), number_of(view.status().cpu()),
                number_of(std::max<std::int64_t>(0, free_cpu))};
  for (const auto& device : view.status().devices()) {
    DeviceInfo info{node.name,      device.id(),       device.kind(),
                    device.model(), device.stand_in(), problem_of(device, node)};
    if (info.problem.empty())
      info.free = number_of(std::max<std::int64_t>(0, kWhole - held[device.id()]));
    if (device.has_memory_mib()) info.memory_bytes = device.memory_mib() * kMiB;
    if (device.has_memory_used_mib()) info.memory_used_bytes = device.memory_used_mib() * kMiB;
    if (device.has_utilization_percent()) info.utilization_percent = device.utilization_percent();
    info.owners = std::move(owners[device.id()]);
    node.devices.push_back(std::move(info));
  }
  return node;
}

Event to_event(const pb::JobEvent& from, const pb::JobSpec& job) {
  Event event{from.sequence(), Time(Milliseconds(from.at()))};
  if (pb::JobEvent::Kind_IsValid(from.kind())) event.kind = static_cast<Event::Kind>(from.kind());
  if (from.has_container()) event.index = from.container().index();
  if (event.kind != Event::Kind::executor_added && event.kind != Event::Kind::executor_removed) {
    event.state = static_cast<State>(from.state());
    if (from.has_container()) event.group = group_name(job, from.container().group());
    event.attempt = from.container().attempt();
  }
  event.node = from.node();
  event.exit_code = exit_code_of(from);
  event.reason = from.reason();
  return event;
}

}  // namespace berth
