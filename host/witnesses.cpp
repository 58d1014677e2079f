#include "host/witnesses.hpp"

#include <csignal>
#include <cstring>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "native/container/task_files.hpp"
#include "native/container/task_folders.hpp"

namespace berth::host {
namespace {

/// As timeout(1) has it: for a job that answers its time limit by exiting with 0.
constexpr int kTimedOutCode = 124;
/// For a job that exits with 0 although a part of it was killed.
constexpr int kKilledCode = 128 + SIGKILL;

core::Manifest to_core(core::ContainerId id, const native::Manifest& manifest) {
  core::Manifest converted{.boot_id = manifest.boot_id};
  auto& assignment = converted.assignment;
  *assignment.mutable_container() = to_ref(id);
  assignment.mutable_user()->set_uid(manifest.uid);
  assignment.mutable_user()->set_gid(manifest.gid);
  assignment.mutable_user()->set_name(manifest.user);
  assignment.set_cpu(manifest.cpu);
  assignment.set_memory_bytes(manifest.memory_bytes);
  for (const auto& device : manifest.devices) {
    auto& share = *assignment.add_devices();
    share.set_id(device.id);
    share.set_kind(device.kind);
    share.set_share(device.share);
  }
  converted.process.set_pid(manifest.job.pid);
  converted.process.set_cgroup(manifest.cgroup);
  converted.process.set_started_at(manifest.started_wall_ms);
  return converted;
}

std::string out_of_memory_words(const native::ExitRecord& exit, const native::Manifest& manifest) {
  if (manifest.memory_bytes == 0)
    return "out of memory: a process was killed when the node ran out of unreserved memory";
  if (exit.below_memory_limit) {
    return "out of memory: a process was killed when the host ran out, below its limit of " +
           format_size(manifest.memory_bytes);
  }
  return "out of memory: killed at its limit of " + format_size(manifest.memory_bytes);
}

/// What else happened to its processes, beside the cause of its end.
std::string killed_words(const native::ExitRecord& exit, const native::Manifest& manifest) {
  std::vector<std::string> clauses;
  if (exit.ran_out_of_memory && exit.cause != native::ExitRecord::Cause::out_of_memory)
    clauses.push_back(out_of_memory_words(exit, manifest));
  if (!exit.killed.empty()) {
    clauses.push_back(fmt::format(
        exit.left_behind ? fmt::runtime("it left {} running, which had to be killed")
                         : fmt::runtime("{} outlasted the grace period, and had to be killed"),
        printable(exit.killed)));
  }
  return fmt::format("{}", fmt::join(clauses, "; "));
}

pb::ContainerResult to_result(const native::ExitRecord& exit, const native::Manifest& manifest) {
  using Cause = native::ExitRecord::Cause;
  pb::ContainerResult result;
  result.set_ended_at(exit.ended_wall_ms);
  if (exit.code) result.set_exit_code(*exit.code);
  result.set_killed(killed_words(exit, manifest));
  const auto set = [&](pb::ContainerResult::Outcome outcome, std::string reason) {
    result.set_outcome(outcome);
    result.set_reason(std::move(reason));
  };
  if (exit.cause == Cause::exited && exit.signal != 0) {
    const char* name = sigabbrev_np(exit.signal);
    set(pb::ContainerResult::EXITED,
        fmt::format("killed by signal {} ({})", exit.signal, name != nullptr ? name : "real-time"));
  } else if (exit.cause == Cause::exited) {
    set(pb::ContainerResult::EXITED,
        exit.code == 0 ? "" : fmt::format("exited with code {}", result.exit_code()));
  } else if (exit.cause == Cause::stopped) {
    set(pb::ContainerResult::STOPPED, "stopped");
  } else if (exit.cause == Cause::timed_out) {
    set(pb::ContainerResult::TIMED_OUT,
        "reached its time limit of " + format_duration(Duration(manifest.time_limit_ms)));
    if (exit.code == 0) result.set_exit_code(kTimedOutCode);
  } else if (exit.cause == Cause::out_of_memory) {
    set(pb::ContainerResult::OUT_OF_MEMORY, out_of_memory_words(exit, manifest));
    if (exit.code == 0) result.set_exit_code(kKilledCode);
  } else if (exit.cause == Cause::refused) {
    set(pb::ContainerResult::REFUSED, exit.message);
  } else if (exit.cause == Cause::start_failed) {
    set(pb::ContainerResult::START_FAILED, exit.message);
  } else {
    set(pb::ContainerResult::UNKNOWN, "exit code unknown: its shim was killed");
  }
  return result;
}

/// To its shim, a berth-image that gives up is a job that exits.
void explain_by_image(const std::optional<native::ImageStatus>& status,
                      pb::ContainerResult& result) {
  if (!status || status->stage != native::ImageStatus::Stage::failed) return;
  result.set_outcome(pb::ContainerResult::START_FAILED);
  result.set_reason(printable(status->text));
}

void explain_by_full_disk(pb::ContainerResult& result) {
  result.set_outcome(pb::ContainerResult::EXITED);
  if (result.exit_code() == 0) result.set_exit_code(kKilledCode);
  result.set_reason(
      "its files filled the node's disk, so it was stopped and what it wrote last was removed");
}

}  // namespace

core::Evidence Witnesses::inspect(core::ContainerId id) const {
  const std::string name = to_string(id);
  const auto contents = folders.read(name);
  core::Evidence evidence{.id = id,
                          .shim_alive = contents.locked,
                          .processes_alive = cgroups.is_populated(name),
                          .manifest_damaged = contents.manifest_damaged,
                          .output_bytes = contents.output_bytes,
                          .output_cut = contents.output_cut};
  const auto image = folders.image_status(name);
  if (image) evidence.image_digest = image->digest;
  if (contents.manifest) {
    evidence.manifest = to_core(id, *contents.manifest);
    // Without isolation there is no cgroup to ask, and a root job can leave its own.
    evidence.processes_alive =
        evidence.processes_alive || (!contents.exit && contents.manifest->boot_id == boot_id &&
                                     native::open_process(contents.manifest->job));
  }
  if (contents.exit) {
    evidence.exit = to_result(*contents.exit, contents.manifest.value_or(native::Manifest()));
    if (contents.exit->cause == native::ExitRecord::Cause::exited && contents.exit->code != 0)
      explain_by_image(image, *evidence.exit);
    if (contents.exit->code != 0 && folders.is_marked(name, native::kShortOfProcessesFile)) {
      evidence.exit->set_reason(
          "it was killed because the node was short of process ids, and its user had the most");
    } else if (contents.exit->code != 0 && folders.is_marked(name, native::kShortOfMemoryFile)) {
      evidence.exit->set_outcome(pb::ContainerResult::OUT_OF_MEMORY);
      evidence.exit->set_reason(
          "out of memory: killed to make room for a reservation, since it had none and its user "
          "had the most");
    }
  }
  const std::string task_folder = native::task_folder_in(task_folders, name);
  if (!evidence.shim_alive && !evidence.processes_alive && !task_folders.empty() &&
      native::exists(task_folder)) {
    evidence.files_kept = native::count_results(task_folder);
    if (evidence.exit && native::exists(native::join(task_folder, native::kFilledDiskFile)))
      explain_by_full_disk(*evidence.exit);
  }
  return evidence;
}

std::vector<core::Evidence> Witnesses::survey() const {
  std::set<core::ContainerId> ids;
  for (const auto& names : {folders.unfinished(), cgroups.containers()}) {
    for (const auto& name : names) {
      if (const auto id = core::parse_container_id(name)) ids.insert(*id);
    }
  }
  std::vector<core::Evidence> evidence;
  evidence.reserve(ids.size());
  for (const auto id : ids) evidence.push_back(inspect(id));
  return evidence;
}

std::set<native::DeviceNumber> to_native(const std::set<core::DeviceNumber>& numbers) {
  std::set<native::DeviceNumber> converted;
  for (const auto& number : numbers) {
    converted.insert({number.block, number.major_number, number.minor_number});
  }
  return converted;
}

native::DeviceRules to_native(const core::DeviceRules& rules) {
  return {to_native(rules.allowed), to_native(rules.denied), rules.denied_majors};
}

}  // namespace berth::host
