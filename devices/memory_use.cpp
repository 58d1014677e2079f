#include "devices/memory_use.hpp"

#include <algorithm>

#include "devices/device_file.hpp"
#include "devices/vendor_tool.hpp"
#include "native/sys/process.hpp"

namespace berth::devices {
namespace {

constexpr int kMaxAncestors = 256;

/// In any other, a driver may number processes as the host does. The kernel fixes this inode.
bool in_first_pid_namespace(const pb::Discover& settings) {
  const std::string name =
      native::read_link(or_default(settings.folders().proc(), "/proc") + "/self/ns/pid");
  return name.empty() || name == "pid:[4026531836]";
}

bool descends_from(pid_t pid, pid_t ancestor) {
  for (int step = 0; pid > 1 && pid != ancestor && step < kMaxAncestors; ++step)
    pid = native::process_info(pid).value_or(native::ProcessInfo()).parent;
  return pid == ancestor;
}

/// Those of the processes that are in the container's cgroup or, with no isolation, below its shim.
std::vector<pid_t> members_of(const pb::ContainerProcess& container,
                              const MemoryByProcess& processes) {
  if (!container.cgroup().empty()) return native::cgroup_processes(container.cgroup());
  std::vector<pid_t> members;
  const pid_t shim = native::process_info(container.pid()).value_or(native::ProcessInfo()).parent;
  // A job whose shim has died is the child of a process that has other descendants too.
  if (native::process_info(shim).value_or(native::ProcessInfo()).name != "berth-shim")
    return members;
  for (const auto& [pid, bytes] : processes) {
    if (descends_from(pid, shim)) members.push_back(pid);
  }
  return members;
}

}  // namespace

void charge_containers(const MemoryByProcess& processes, pb::DeviceWork& work) {
  const bool pids_are_ours = in_first_pid_namespace(work.settings());
  std::map<pid_t, pb::MemoryUse*> owners;
  for (auto& use : *work.mutable_uses()) {
    use.set_bytes(0);
    for (const pid_t pid : members_of(use.process(), processes)) owners[pid] = &use;
  }
  for (const auto& [pid, bytes] : processes) {
    const auto owner = owners.find(pid);
    if (!native::process_info(pid) || (!pids_are_ours && !has_open(pid, work.device()))) {
      work.set_doubt(fmt::format("the driver lists a process {} that is not known here", pid));
    } else if (owner != owners.end()) {
      if (!bytes) work.set_doubt(fmt::format("the driver gives no figure for process {}", pid));
      owner->second->set_bytes(owner->second->bytes() + bytes.value_or(0));
    }
  }
}

}  // namespace berth::devices
