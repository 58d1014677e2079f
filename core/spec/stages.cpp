#include "core/spec/stages.hpp"

#include <algorithm>
#include <limits>

#include "base/text.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

/// One resource that an executor has and a task uses.
struct Supply {
  std::string resource;
  std::string held;  // As text, such as "4 gpu".
  std::string each;
  std::int64_t tasks = 0;
};

std::int64_t amount_of(const pb::Resources& resources, const std::string& kind) {
  const auto found = std::ranges::find(resources.devices(), kind, &pb::DeviceRequest::kind);
  return found == resources.devices().end() ? 0 : found->amount();
}

/// The CPU comes first.
std::vector<Supply> supplies_of(const pb::Resources& executor, const pb::Resources& task) {
  std::vector<Supply> supplies;
  if (executor.cpu() > 0) {
    supplies.push_back({"cpu", format_amount(executor.cpu()), format_amount(task.cpu()),
                        executor.cpu() / task.cpu()});
  }
  for (const auto& wanted : task.devices()) {
    const std::int64_t held = amount_of(executor, wanted.kind());
    if (wanted.amount() == 0) continue;
    supplies.push_back({wanted.kind(), format_amount(held), format_amount(wanted.amount()),
                        wanted.amount() < kWhole ? held / kWhole * (kWhole / wanted.amount())
                                                 : held / wanted.amount()});
  }
  if (task.memory_bytes() > 0) {
    supplies.push_back({"memory", format_size(executor.memory_bytes()),
                        format_size(task.memory_bytes()),
                        executor.memory_bytes() / task.memory_bytes()});
  }
  for (const auto& wanted : task.counted()) {
    const auto found = std::ranges::find(executor.counted(), wanted.name(), &pb::Count::name);
    const bool has = found != executor.counted().end();
    // Until the scheduler has applied the resource's unit, the amounts are unknown.
    if (has && wanted.amount() == 0) continue;
    supplies.push_back({wanted.name(), has ? found->text() : "0", wanted.text(),
                        has ? found->amount() / wanted.amount() : 0});
  }
  return supplies;
}

std::string subject_of(const pb::JobSpec& spec, const pb::GroupSpec& group) {
  return spec.groups_size() == 1 && group.name() == "main"
             ? ""
             : fmt::format("stage {}: ", group.name());
}

pb::ExecutorSpec& executors_of(pb::JobSpec& spec, const pb::GroupSpec& group) {
  return *spec.mutable_executors(static_cast<int>(group.executors()) - 1);
}

Expected<> fit_devices(pb::GroupSpec& group, pb::Resources& executor) {
  auto& task = *group.mutable_resources();
  for (auto& held : *executor.mutable_devices()) {
    auto wanted = std::ranges::find(*task.mutable_devices(), held.kind(), &pb::DeviceRequest::kind);
    if (held.amount() == 0 || (wanted == task.mutable_devices()->end() && group.amounts_final()))
      continue;
    const bool left_out = wanted == task.mutable_devices()->end() ||
                          (wanted->amount() == 0 && !wanted->bitstream().empty());
    auto& request = wanted == task.mutable_devices()->end() ? *task.add_devices() : *wanted;
    request.set_kind(held.kind());
    if (left_out) request.set_amount(kWhole);
    if (request.amount() == 0) continue;
    // An executor's image only steers it to the right cards. Its tasks have them programmed.
    if (request.bitstream().empty() && !group.amounts_final())
      request.set_bitstream(held.bitstream());
    if (held.bitstream().empty()) held.set_bitstream(request.bitstream());
  }
  group.set_amounts_final(true);
  for (auto& request : *task.mutable_devices()) {
    const std::int64_t amount = request.amount();
    if (!request.model().empty() || request.memory_bytes() != 0) {
      return fail(
          "a task gets its executor's devices, so ask for their model and memory on the executors");
    }
    if (amount > kWhole / 2 && amount % kWhole != 0) {
      return fail(
          "{} {} is not valid in an executor: a task takes a whole number of devices, or at most "
          "0.5 of one, which "
          "gives floor(1/amount) tasks a device",
          format_amount(amount), request.kind());
    }
    if (amount > 0 && amount < kWhole) request.set_amount(kWhole / (kWhole / amount));
  }
  return {};
}

Expected<> fit_task(pb::GroupSpec& group, pb::Resources& executor) {
  auto& task = *group.mutable_resources();
  if (!task.constraint().empty() || !group.together().empty() || !group.apart().empty()) {
    return fail(
        "a task runs where its executor is, so set constraint, together and apart on the "
        "executors");
  }
  complete_cpu(task);
  if (auto fitted = fit_devices(group, executor); !fitted) return fitted;
  for (const Supply& supply : supplies_of(executor, task)) {
    if (supply.tasks == 0) {
      return fail("a task needs {} {}, and its executor has {}", supply.each, supply.resource,
                  supply.held == "0" || supply.held == "0B" ? "none" : supply.held);
    }
  }
  return {};
}

/// Executors with no `cpu` get what the most tasks that their other resources allow would need.
void size_cpus(pb::JobSpec& spec) {
  std::map<std::uint32_t, std::int64_t> needed;
  for (const auto& group : spec.groups()) {
    if (group.executors() == 0) continue;
    const pb::Resources& executor = executors_of(spec, group).resources();
    if (executor.cpu() != 0) continue;
    const auto tasks =
        std::min(tasks_per_executor(executor, group.resources()).count, kMaxAmount / kWhole);
    needed[group.executors()] =
        std::max(needed[group.executors()], tasks * group.resources().cpu());
  }
  for (const auto& [position, cpu] : needed) {
    spec.mutable_executors(static_cast<int>(position) - 1)->mutable_resources()->set_cpu(cpu);
  }
}

Expected<> check_order(const pb::JobSpec& spec) {
  std::vector<std::string> names;
  for (const auto& group : spec.groups()) names.push_back(group.name());
  for (const auto& group : spec.groups()) {
    for (const auto& name : group.after()) {
      if (std::ranges::count(names, name) > 0) continue;
      return fail("stage {} comes after '{}', and there is no such stage; the nearest is {}",
                  group.name(), printable(name), nearest(name, names));
    }
  }
  std::uint64_t done = 0;
  std::vector<std::string> stuck;
  for (std::uint64_t before = 1; std::exchange(before, done) != done;) {
    stuck.clear();
    for (int i = 0; i < spec.groups_size(); ++i) {
      if ((predecessors_of(spec, spec.groups(i)) & ~done) == 0) {
        done |= std::uint64_t{1} << static_cast<unsigned>(i);
      } else {
        stuck.push_back(spec.groups(i).name());
      }
    }
  }
  if (stuck.empty()) return {};
  return fail("'after' goes round in a circle, so {} could never start", fmt::join(stuck, ", "));
}

Expected<> check_gang(const pb::JobSpec& spec, const pb::GroupSpec& group) {
  if (!spec.gang() && !group.barrier()) return {};
  if (group.max_running() != 0)
    return fail("a gang runs all its tasks at once, so it takes no max_running");
  if ((spec.gang() ? task_count(spec) : group.count()) > kMaxGangSize)
    return fail("a gang has at most {} tasks", kMaxGangSize);
  if (!spec.gang()) return {};
  if (!group.after().empty() || (group.executors() != 0 && spec.groups_size() > 1)) {
    return fail(
        "'gang' starts all stages at once, so it goes with neither 'after' nor executors; make "
        "single stages "
        "gangs with 'barrier'");
  }
  if (group.together() != spec.groups(0).together() || group.apart() != spec.groups(0).apart()) {
    return fail("'together' and 'apart' hold for a gang as a whole; set them on the job");
  }
  return {};
}

}  // namespace

std::uint64_t predecessors_of(const pb::JobSpec& spec, const pb::GroupSpec& group) {
  std::uint64_t bits = 0;
  for (const auto& name : group.after()) {
    const auto found = std::ranges::find(spec.groups(), name, &pb::GroupSpec::name);
    if (found != spec.groups().end())
      bits |= std::uint64_t{1} << static_cast<unsigned>(found - spec.groups().begin());
  }
  return bits;
}

Expected<> check_stages(const pb::JobSpec& spec) {
  for (const auto& group : spec.groups()) {
    if (std::cmp_greater(group.executors(), spec.executors_size()))
      return fail("{}its executors are not described", subject_of(spec, group));
    if (group.after_size() > spec.groups_size())
      return fail("{}'after' names more stages than there are", subject_of(spec, group));
    if (auto checked = check_gang(spec, group); !checked) return checked;
  }
  for (int i = 0; i < spec.executors_size(); ++i) {
    if (std::ranges::count(spec.groups(), static_cast<std::uint32_t>(i) + 1,
                           &pb::GroupSpec::executors) == 0) {
      return fail("no stage runs in the job's executors");
    }
    if (spec.executors(i).count() > kMaxGangSize)
      return fail("a stage has at most {} executors", kMaxGangSize);
    for (const auto& held : spec.executors(i).resources().devices()) {
      if (held.amount() % kWhole != 0) {
        return fail("an executor holds whole devices, not {} {}; give the share to its tasks",
                    format_amount(held.amount()), held.kind());
      }
    }
  }
  return check_order(spec);
}

Expected<> fit_to_executors(pb::JobSpec& spec) {
  for (auto& group : *spec.mutable_groups()) {
    if (group.executors() == 0) continue;
    if (const auto fitted = fit_task(group, *executors_of(spec, group).mutable_resources());
        !fitted) {
      return fail("{}{}", subject_of(spec, group), fitted.error().message);
    }
  }
  size_cpus(spec);
  for (auto& group : *spec.mutable_groups()) {
    if (group.executors() == 0) continue;
    const pb::ExecutorSpec& executors = executors_of(spec, group);
    const auto each = tasks_per_executor(executors.resources(), group.resources());
    if ((group.barrier() || spec.gang()) && group.count() > each.count * executors.count()) {
      return fail(
          "{}a barrier runs its {} tasks at once, and its executors have room for {} ({} each, "
          "limited by {})",
          subject_of(spec, group), group.count(), each.count * executors.count(), each.count,
          each.limited_by);
    }
    // Without a part of its own, a task would have no memory limit at all.
    if (const auto memory = executors.resources().memory_bytes();
        memory > 0 && group.resources().memory_bytes() == 0) {
      group.mutable_resources()->set_memory_bytes(std::max(kMiB, memory / each.count));
    }
  }
  return {};
}

TasksPerExecutor tasks_per_executor(const pb::Resources& executor, const pb::Resources& task) {
  const auto supplies = supplies_of(executor, task);
  const auto least = std::ranges::min_element(supplies, {}, &Supply::tasks);
  return least == supplies.end() ? TasksPerExecutor{1, "cpu"}
                                 : TasksPerExecutor{least->tasks, least->resource};
}

std::vector<std::string> executor_notices(const pb::JobSpec& spec) {
  std::vector<std::string> notices;
  for (const auto& group : spec.groups()) {
    if (group.executors() == 0 || !group.amounts_final()) continue;
    const std::string subject = subject_of(spec, group);
    const pb::Resources& executor =
        spec.executors(static_cast<int>(group.executors()) - 1).resources();
    for (const auto& request : group.resources().devices()) {
      const std::int64_t share = request.amount();
      if (share >= kWhole) continue;
      notices.push_back(fmt::format("{}{} {}: {} tasks per device", subject,
                                    format_amount(share < 1000 ? share : share - (share % 10)),
                                    request.kind(), kWhole / share));
    }
    const auto most = tasks_per_executor(executor, group.resources());
    for (const Supply& supply : supplies_of(executor, group.resources())) {
      if (supply.tasks <= most.count) continue;
      notices.push_back(
          fmt::format("{}warning: {} limits an executor to {} {} at a time, while its {} {} could "
                      "serve {} at {} each; "
                      "the rest is wasted",
                      subject, most.limited_by, most.count, most.count == 1 ? "task" : "tasks",
                      supply.held, supply.resource, supply.tasks, supply.each));
    }
    for (const auto& held : executor.devices()) {
      if (amount_of(group.resources(), held.kind()) > 0) continue;
      notices.push_back(
          fmt::format("{}warning: its tasks use no {}, while each executor holds {}; executors of "
                      "its own would leave "
                      "those to others",
                      subject, held.kind(), format_amount(held.amount())));
    }
  }
  return notices;
}

}  // namespace berth::core
