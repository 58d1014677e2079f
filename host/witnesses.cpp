#include "host/witnesses.hpp"

#include "core/node/container_result.hpp"
#include "native/container/task_files.hpp"
#include "native/container/task_folders.hpp"

namespace berth::host {
namespace {

void add_device(const native::HeldDevice& device, pb::Assignment& assignment) {
  auto& share = *assignment.add_devices();
  share.set_id(device.id);
  share.set_kind(device.kind);
  share.set_share(device.share);
}

core::Manifest to_core(core::ContainerId id, const native::Manifest& manifest) {
  core::Manifest converted{.boot_id = manifest.boot_id, .cores = manifest.cores};
  auto& assignment = converted.assignment;
  *assignment.mutable_container() = to_ref(id);
  assignment.mutable_user()->set_uid(manifest.uid);
  assignment.mutable_user()->set_gid(manifest.gid);
  assignment.mutable_user()->set_name(manifest.user);
  assignment.set_cpu(manifest.cpu);
  assignment.set_memory_bytes(manifest.memory_bytes);
  for (const auto& device : manifest.devices) add_device(device, assignment);
  std::optional<core::ContainerId> last_peer;
  for (const auto& [name, device] : manifest.peer_devices) {
    const auto peer = core::parse_container_id(name);
    if (!peer) continue;
    if (std::exchange(last_peer, peer) != peer)
      *assignment.add_peers()->mutable_container() = to_ref(*peer);
    add_device(device, *assignment.mutable_peers()->rbegin());
  }
  converted.process.set_pid(manifest.job.pid);
  converted.process.set_cgroup(manifest.cgroup);
  converted.process.set_started_at(manifest.started_wall_ms);
  return converted;
}

/// The exit file may have reached the disk before the task's files did.
void warn_of_unsynced_files(pb::ContainerResult& result) {
  result.set_killed(result.killed() + (result.killed().empty() ? "" : "; ") +
                    "its node rebooted before it had synced its files, which may be incomplete");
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
  const std::string task_folder = native::task_folder_in(task_folders, name);
  const bool has_final_files = !evidence.shim_alive && !evidence.processes_alive &&
                               !task_folders.empty() && native::exists(task_folder);
  if (has_final_files) evidence.files_kept = native::count_results(task_folder);
  if (!contents.exit) return evidence;

  core::ContainerEnd end{.exit = *contents.exit};
  if (contents.manifest) {
    end.memory_limit = contents.manifest->memory_bytes;
    end.time_limit = Duration(contents.manifest->time_limit_ms);
  }
  if (image && image->stage == native::ImageStatus::Stage::failed) end.image_failure = image->text;
  if (has_final_files && native::exists(native::join(task_folder, native::kFilledDiskFile))) {
    end.node_kill = core::NodeKill::disk;
  } else if (folders.is_marked(name, native::kShortOfProcessesFile)) {
    end.node_kill = core::NodeKill::process_ids;
  } else if (folders.is_marked(name, native::kShortOfSharedMemoryFile)) {
    end.node_kill = core::NodeKill::shared_memory;
  } else if (folders.is_marked(name, native::kShortOfMemoryFile)) {
    end.node_kill = core::NodeKill::memory;
  }
  evidence.exit = core::result_of(end);
  if (evidence.files_kept > 0 && contents.manifest && contents.manifest->boot_id != boot_id)
    warn_of_unsynced_files(*evidence.exit);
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

}  // namespace berth::host
