#include "base/text.hpp"
#include "core/model/device_choice.hpp"
#include "core/scheduler/settings.hpp"
#include "core/spec/job_spec.hpp"
#include "core/spec/training.hpp"
#include "native/sys/process.hpp"
#include "tools/berth/views.hpp"
#include "tools/common/table.hpp"

namespace berth::tools {
namespace {

constexpr std::size_t kNameWidth = 24;
constexpr std::size_t kResourcesWidth = 48;
constexpr std::size_t kReasonWidth = 80;

/// Only as exact as a person cares for.
std::string elapsed(std::int64_t from, std::int64_t to) {
  if (from == 0) return {};
  const std::int64_t ms =
      std::max<std::int64_t>(0, (to == 0 ? native::wall_clock_ms() : to) - from);
  std::int64_t step = ms < 1000 ? 1 : 1000;
  if (ms >= 3'600'000) step = 60'000;
  return format_duration(Duration(ms - (ms % step)));
}

/// Of a group, or of a pool's task.
std::string quoted_command(const auto& subject) {
  std::vector<std::string> words;
  for (const auto& word : subject.command()) words.push_back(shell_word(word));
  return fmt::to_string(fmt::join(words, " "));
}

std::string progress(const pb::JobView& job) {
  const auto total = core::task_count(job.spec());
  if (total == 1 && !job.spec().has_pool()) return {};
  const auto& status = job.status();
  std::vector<std::string> parts;
  for (const auto& [count, word] :
       {std::pair{status.succeeded(), "succeeded"},
        {status.failed(), "failed"},
        {status.cancelled(), "cancelled"},
        {status.lost(), "lost"},
        {status.running(), "running"},
        {total - status.running() - core::ended_tasks(status), "pending"}}) {
    if (count > 0) parts.push_back(fmt::format("{} {}", count, word));
  }
  return fmt::to_string(fmt::join(parts, ", "));
}

/// Both are empty for the default, so that a cluster that does without them never shows them.
std::string queue_text(const pb::JobSpec& spec) {
  return spec.queue() == core::kDefaultQueue ? "" : spec.queue();
}

std::string priority_text(const pb::JobSpec& spec) {
  return spec.priority() == 0 ? "" : std::to_string(spec.priority());
}

std::string exit_code_text(const pb::JobStatus& status) {
  return core::is_finished(status.state()) && status.has_exit_code()
             ? std::to_string(status.exit_code())
             : "";
}

std::string device_list(const pb::Assignment& assignment) {
  std::vector<std::string> devices;
  for (const auto& device : assignment.devices())
    devices.push_back(with_share(device.id(), device.share()));
  return fmt::to_string(fmt::join(devices, ", "));
}

std::string resources_text(const pb::JobSpec& spec) {
  if (spec.has_training())
    return fmt::format("{}, {} tasks", spec.training().framework(), core::task_count(spec));
  if (spec.groups_size() > 1) return fmt::format("{} stages", spec.groups_size());
  return core::describe(spec.groups(0).resources());
}

std::string executors_text(const pb::JobSpec& spec, const pb::GroupSpec& group) {
  if (group.executors() == 0) return {};
  const auto& executors = spec.executors(static_cast<int>(group.executors()) - 1);
  return fmt::format("{} of {}", executors.count(), core::describe(executors.resources()));
}

std::string stages_text(const pb::JobView& job) {
  if (job.spec().groups_size() == 1) return {};
  Table table({job.spec().has_training() ? "ROLE" : "STAGE", "ENDED", "AFTER", "EACH TASK",
               "EXECUTORS", "IMAGE", "COMMAND"});
  for (int i = 0; i < job.spec().groups_size(); ++i) {
    const auto& group = job.spec().groups(i);
    table.add({group.name() + (group.barrier() ? " (barrier)" : ""),
               fmt::format("{} of {}", job.status().groups(i).ended(), group.count()),
               fmt::to_string(fmt::join(group.after(), ", ")), core::describe(group.resources()),
               executors_text(job.spec(), group), group.image(),
               shorten(quoted_command(group), kReasonWidth)});
  }
  return table.render() + '\n';
}

std::string held_executors_text(const pb::JobView& job) {
  if (job.executors().empty()) return {};
  Table table({"EXECUTOR", "NODE", "DEVICES", "TIME"});
  for (const auto& executor : job.executors()) {
    const auto& held = executor.slot().assignment();
    table.add({std::to_string(held.container().index()), executor.slot().node(), device_list(held),
               elapsed(executor.assigned_at(), 0)});
  }
  return table.render() + '\n';
}

std::string pool_text(const pb::JobView& job) {
  if (!job.spec().has_pool()) return {};
  if (job.status().closed() || job.status().has_stop()) return "closed";
  return fmt::format("open for tasks, until it has had none for {}",
                     format_duration(Duration(job.spec().pool().idle_limit_ms())));
}

std::string tasks_text(const pb::JobView& job) {
  if (core::task_count(job.spec()) == 0) return {};
  Table table({job.spec().has_training() ? "ROLE" : "STAGE", "TASK", "STATE", "EXIT", "ATTEMPT",
               "NODE", "PID", "DEVICES", "TIME", "COMMAND", "REASON"});
  for (const auto& task : job.tasks()) {
    const std::string stage = job.spec().groups_size() == 1
                                  ? ""
                                  : job.spec().groups(static_cast<int>(task.group())).name();
    if (task.attempts().empty()) {
      table.add({stage, std::to_string(task.index()), core::state_name(task.state())});
      continue;
    }
    const auto& last = *task.attempts().rbegin();
    table.add({stage, std::to_string(task.index()), core::state_name(task.state()),
               last.result().has_exit_code() ? std::to_string(last.result().exit_code()) : "",
               std::to_string(task.attempts_size()), last.node(),
               last.has_process() ? std::to_string(last.process().pid()) : "",
               device_list(last.assignment()),
               elapsed(last.process().started_at(), last.result().ended_at()),
               shorten(quoted_command(task.fed()), kReasonWidth), task.reason()});
  }
  const auto hidden = core::task_count(job.spec()) - static_cast<std::uint32_t>(job.tasks_size());
  return table.render() +
         (hidden > 0 ? fmt::format("and {} more; --json lists them all\n", hidden) : "");
}

std::string memory_text(const pb::Device& device) {
  const auto size = [](std::int64_t mib) {
    return format_size(std::clamp<std::int64_t>(mib, 0, kMaxBytes / kMiB) * kMiB);
  };
  if (!device.has_memory_mib()) return {};
  return (device.has_memory_used_mib() ? size(device.memory_used_mib()) + " of " : "") +
         size(device.memory_mib());
}

std::string image_text(const pb::Device& device) {
  const std::string& sha256 = core::attribute_of(device, core::kImageAttribute);
  const std::string& name = core::attribute_of(device, core::kImageNameAttribute);
  if (sha256.empty()) return device.programmable() ? "unknown" : "";
  if (name.empty()) return sha256.substr(0, 8);
  return fmt::format("{} ({:.8})", shorten(name.substr(name.rfind('/') + 1), kNameWidth), sha256);
}

/// Only those that an operator has set. `berth label NODE` lists all.
std::string attributes_text(const pb::NodeStatus& status) {
  std::vector<std::string> pairs;
  for (const auto& attribute : status.attributes()) {
    const auto is_its_own = [&](const pb::Device& device) {
      return attribute.key().starts_with(device.kind() + '.');
    };
    if (attribute.key() != "node" && std::ranges::none_of(status.devices(), is_its_own))
      pairs.push_back(attribute.key() + '=' + attribute.value());
  }
  return shorten(fmt::to_string(fmt::join(pairs, " ")), kReasonWidth);
}

std::string owners_text(const pb::NodeView& node, const pb::Device& device) {
  std::vector<std::string> owners;
  for (const Owner& owner : owners_of(node, device)) {
    const auto& container = owner.assignment->container();
    std::string part = container.index() == 0 ? "" : fmt::format("[{}]", container.index());
    if (owner.is_executor()) part = fmt::format(" executor {}", container.index());
    owners.push_back(with_share(fmt::format("job {}{}", container.job(), part), owner.share));
  }
  for (const auto& holder : device.holders())
    owners.push_back(fmt::format("outside: {} ({})", holder.program(), holder.pid()));
  return owners.empty() ? "-" : shorten(fmt::to_string(fmt::join(owners, ", ")), kReasonWidth);
}

std::string health_text(const pb::NodeView& node, const pb::Device& device) {
  if (!node.online()) return "its node is offline";
  if (!device.healthy()) return "unhealthy: " + device.reason();
  if (!device.withheld().empty()) return "withheld: " + device.withheld();
  return takes_work(node) ? "healthy" : "its node is " + node_state(node);
}

}  // namespace

std::string shell_word(const std::string& word) {
  if (!word.empty() && word.find_first_of(" \t\n\"'\\$&|;<>()*?[]{}#~`!") == std::string::npos)
    return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::string outcome_sentence(const pb::JobStatus& status) {
  const char* verb = "";
  if (!core::is_finished(status.state())) verb = "is ";
  if (status.state() == pb::LOST || status.state() == pb::CANCELLED) verb = "was ";
  auto sentence = fmt::format("job {} {}{}", status.id(), verb, core::state_name(status.state()));
  if (status.reason().empty()) return sentence;
  if (status.state() == pb::CANCELLED)
    return fmt::format("job {} was {}", status.id(), status.reason());
  return fmt::format("{}{}: {}", sentence,
                     status.never() ? ", and will never start as things are" : "",
                     reason_of(status));
}

std::string files_sentence(std::uint64_t job) {
  return fmt::format("has left files; 'berth fetch {}' brings them here", job);
}

std::string outcome_sentence(const JobInfo& job) {
  pb::JobStatus status;
  status.set_id(job.id);
  status.set_state(static_cast<pb::State>(job.state));
  status.set_reason(job.reason);
  return outcome_sentence(status);
}

std::string jobs_text(const std::vector<pb::JobView>& jobs) {
  if (jobs.empty()) return "No jobs yet. Try: berth run --gpu 1 -- printenv BERTH_DEVICE_PATHS\n";
  Table table({"ID", "NAME", "USER", "QUEUE", "PRIORITY", "STATE", "EXIT", "RESOURCES", "TASKS",
               "TIME", "REASON"});
  for (const auto& job : jobs) {
    const auto& status = job.status();
    table.add({std::to_string(status.id()), shorten(job.spec().name(), kNameWidth),
               user_name(job.user()), shorten(queue_text(job.spec()), kNameWidth),
               priority_text(job.spec()), core::state_name(status.state()), exit_code_text(status),
               shorten(resources_text(job.spec()), kResourcesWidth), progress(job),
               elapsed(status.started_at(), status.ended_at()),
               shorten(status.reason(), kReasonWidth)});
  }
  return table.render();
}

std::string job_text(const pb::JobView& job) {
  const auto& status = job.status();
  const auto& spec = job.spec();
  std::string text;
  const auto line = [&](std::string_view label, const std::string& value) {
    if (!value.empty()) text += fmt::format("{:<12}{}\n", label, printable(value));
  };
  line("Job", fmt::format("{} ({})", status.id(), spec.name()));
  line("User", user_name(job.user()));
  line("Queue", queue_text(spec));
  line("Priority", priority_text(spec));
  line("State", core::state_name(status.state()));
  line("Exit code", exit_code_text(status));
  line("Reason", reason_of(job));
  if (job.details_hidden()) {
    line("Details", "only its owner and admins see its command, paths, links and errors");
  } else if (job.outline_only()) {
    line("Command", "unknown: the job was adopted from a node after a restore");
  }
  if (spec.groups_size() == 1) {
    line("Command", quoted_command(spec.groups(0)));
    line("Image", spec.groups(0).image());
    line("Resources", core::describe(spec.groups(0).resources()));
    line("Executors", executors_text(spec, spec.groups(0)));
  }
  if (spec.groups_size() == 1) line("Digest", status.groups(0).image_digest());
  if (job.tasks_size() == 1 && !job.tasks(0).attempts().empty())
    line("FPGA image", job.tasks(0).attempts().rbegin()->bitstream_sha256());
  line("Pool", pool_text(job));
  line("Folder", spec.working_dir());
  line("Framework", spec.training().framework());
  if (spec.has_training() && !job.details_hidden()) {
    const pb::Training paths = core::paths_of(spec, status.id());
    line("Input", paths.input_path());
    line("Checkpoints", paths.checkpoint_path());
    line("Saved model",
         paths.saved_model_path() == paths.checkpoint_path() ? "" : paths.saved_model_path());
  }
  for (const auto& [label, url] : core::links_of(job))
    line(label == "TensorBoard" ? label : "Link",
         label == "TensorBoard" ? url : fmt::format("{}: {}", label, url));
  line("Gang", spec.gang() && !spec.has_training() ? "all tasks start together" : "");
  line("After ok", fmt::to_string(fmt::join(spec.after_ok(), ", ")));
  line("After any", fmt::to_string(fmt::join(spec.after_any(), ", ")));
  line("Time limit",
       spec.time_limit_ms() == 0 ? "" : format_duration(Duration(spec.time_limit_ms())));
  line("Retries", spec.retries() == 0 ? "" : std::to_string(spec.retries()));
  line("Tasks", progress(job));
  if (status.attempts_with_files() != 0 && !job.details_hidden())
    line("Files", "it " + files_sentence(status.id()));
  line("Output", status.attempts_cut() == 0 ? "" : fmt::format("it {}", kCutSentence));
  line("Submitted", local_time(job.submitted_at()));
  line("Started", local_time(status.started_at()));
  line("Ended", local_time(status.ended_at()));
  return text + '\n' + stages_text(job) + held_executors_text(job) + tasks_text(job);
}

std::string nodes_text(const pb::NodeList& nodes) {
  if (nodes.nodes().empty()) return "No node has joined the cluster.\n";
  Table table({"NODE", "STATE", "FREE CPU", "FREE MEMORY", "FREE DEVICES", "CONTAINERS",
               "ISOLATION", "IMAGES", "REPAIRS", "RESERVED FOR", "ATTRIBUTES"});
  std::string warnings;
  for (const auto& node : nodes.nodes()) {
    const auto& status = node.status();
    const core::Capacity capacity = capacity_of(node);
    const auto of = [](auto format, std::int64_t free, std::int64_t total) {
      return fmt::format("{} of {}", format(std::max<std::int64_t>(0, free)), format(total));
    };
    std::vector<std::string> devices;
    for (const auto& [kind, count] : count_devices(capacity)) {
      devices.push_back(fmt::format("{} {}{}", of(format_amount, count.free, count.total), kind,
                                    count.stand_ins ? " (stand-ins)" : ""));
    }
    for (const auto& counted : status.counted()) {
      const auto format = [&](std::int64_t amount) {
        return format_quantity(amount, unit_of(counted.text()));
      };
      devices.push_back(
          fmt::format("{} {}", of(format, capacity.free_count(counted.name()), counted.amount()),
                      counted.name()));
    }
    table.add({node.name(), node_state(node), of(format_amount, capacity.free_cpu(), status.cpu()),
               of(format_size, capacity.free_memory(), status.memory_bytes()),
               fmt::to_string(fmt::join(devices, ", ")), std::to_string(node.assignments_size()),
               status.isolation(), status.runs_images() ? "yes" : "no",
               std::to_string(status.rule_repairs()),
               fmt::to_string(fmt::join(node.reserved_for(), ", ")), attributes_text(status)});
    for (const auto& device : status.devices()) {
      if (!node.online() || core::is_usable(device)) continue;
      warnings += printable(fmt::format("{}: {} is {}", node.name(), device.id(),
                                        health_text(node, device))) +
                  '\n';
    }
    if (const auto* order = drain_of(node, "")) {
      warnings += printable(fmt::format("{}: {} (since {})", node.name(), core::describe(*order),
                                        local_time(order->since()))) +
                  '\n';
    }
    for (const auto& warning : status.warnings()) {
      warnings += fmt::format("{}: {}\n", node.name(), printable(warning));
    }
  }
  return table.render() + (warnings.empty() ? "" : '\n' + warnings);
}

std::string devices_text(const pb::NodeList& nodes) {
  Table table({"NODE", "DEVICE", "KIND", "MODEL", "MEMORY", "BUSY", "TEMP", "IMAGE", "FREE",
               "OWNERS", "HEALTH"});
  bool any = false;
  for (const auto& node : nodes.nodes()) {
    const core::Capacity capacity = capacity_of(node);
    for (const auto& device : node.status().devices()) {
      any = true;
      table.add(
          {node.name(), device.id(), device.kind() + (device.stand_in() ? " (stand-in)" : ""),
           device.model(), memory_text(device),
           device.has_utilization_percent() ? fmt::format("{:.0f}%", device.utilization_percent())
                                            : "",
           device.has_temperature_celsius() ? fmt::format("{:.0f}C", device.temperature_celsius())
                                            : "",
           image_text(device), format_amount(takes_work(node) ? capacity.free_share(device) : 0),
           owners_text(node, device), health_text(node, device)});
    }
  }
  return any ? table.render() : "No node has a device.\n";
}

}  // namespace berth::tools
