#include "host/shared_memory.hpp"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <filesystem>

#include "native/sys/mounts.hpp"

namespace berth::host {
namespace {

constexpr std::size_t kMaxSpares = 64;

/// After a restore of the scheduler, two users' jobs may have one id.
std::string job_key(const native::Manifest& manifest) {
  const std::string& name = manifest.container;
  return fmt::format("{} {}", name.substr(0, name.find('.')), manifest.uid);
}

Expected<> check_host(const config::NodeConfig& config) {
  for (const auto& folder : {config.state_dir, config.work_dir}) {
    std::error_code ignored;
    const std::string path = std::filesystem::weakly_canonical(folder, ignored);
    if ((path + '/').starts_with(native::join(native::kSharedMemoryFolder, "")))
      return fail("the node's folder {} is in it", folder);
  }
  const auto mounts = native::list_mounts();
  for (const auto& mount : mounts) {
    if (mount.type == "autofs" && !mount.shared) {
      return fail(
          "the automounter at {} could not serve them otherwise; run 'mount --make-rshared /'",
          mount.point);
    }
  }
  return native::JobNamespaces::create().map([](const native::JobNamespaces&) {});
}

}  // namespace

SharedMemory::SharedMemory(const config::NodeConfig& config, const native::Cgroups& cgroups,
                           const native::ContainerFolders& folders)
    : host_mounts_(native::open_mount_table()) {
  if (::geteuid() != 0) return;
  if (const auto enabled = enable(config); !enabled) obstacle_ = enabled.error().message;
  if (!relay_) return;
  for (const auto& name : folders.unfinished()) {
    const auto manifest = folders.read(name).manifest;
    if (!manifest || manifest->namespaces.ipc == 0 || manifest->boot_id != native::boot_id())
      continue;
    const std::string cgroup = cgroups.path_of(name);
    auto processes = cgroup.empty() ? std::vector<pid_t>() : native::cgroup_processes(cgroup);
    if (native::open_process(manifest->job)) processes.insert(processes.begin(), manifest->job.pid);
    if (!processes.empty()) adopt(*manifest, processes);
  }
  if (relay_ && !jobs_.empty()) relay_->catch_up();
}

Expected<> SharedMemory::enable(const config::NodeConfig& config) {
  return native::MountRelay::start().and_then([&](native::MountRelay relay) -> Expected<> {
    relay_ = std::move(relay);
    if (config.host_shared_memory) return {};
    return check_host(config).map([&] { enabled_ = true; });
  });
}

void SharedMemory::adopt(const native::Manifest& manifest, const std::vector<pid_t>& processes) {
  const std::string key = job_key(manifest);
  for (const pid_t pid : processes) {
    if (jobs_.contains(key) || !relay_) break;
    auto found =
        relay_->follow([&] { return native::JobNamespaces::adopt(pid, manifest.namespaces); });
    if (found) jobs_[key] = {std::move(*found), manifest.uid};
  }
  const auto job = jobs_.find(key);
  if (job == jobs_.end()) {
    spdlog::warn("no process of container {} has its /dev/shm any more", manifest.container);
    return;
  }
  job->second.containers.insert(manifest.container);
  job_of_[manifest.container] = key;
}

Expected<native::JobNamespaces> SharedMemory::provide(uid_t uid) {
  // A job must see at once what was mounted before its start.
  if (native::has_changed(host_mounts_)) spares_.clear();
  if (auto spare = spares_.extract(uid)) return std::move(spare.mapped());
  if (!relay_) return fail("the node makes no namespaces");
  return relay_->follow(native::JobNamespaces::create);
}

Expected<std::vector<int>> SharedMemory::join(native::Manifest& manifest) {
  const std::string key = job_key(manifest);
  if (!jobs_.contains(key)) {
    if (!enabled_) return std::vector<int>();
    auto namespaces = provide(manifest.uid);
    if (!namespaces) return tl::unexpected(namespaces.error());
    jobs_[key] = {std::move(*namespaces), manifest.uid};
  }
  Job& job = jobs_.at(key);
  job.containers.insert(manifest.container);
  job_of_[manifest.container] = key;
  manifest.namespaces = job.namespaces.ids();
  return std::vector{job.namespaces.mounts()->get(), job.namespaces.ipc().get()};
}

void SharedMemory::leave(const std::string& container) {
  const auto key = job_of_.extract(container);
  if (!key) return;
  Job& job = jobs_.at(key.mapped());
  job.containers.erase(container);
  if (!job.containers.empty()) return;
  if (spares_.size() < kMaxSpares && job.namespaces.is_as_new())
    spares_.emplace(job.uid, std::move(job.namespaces));
  jobs_.erase(key.mapped());
}

void SharedMemory::drop_spares() {
  spares_.clear();
  for (auto& [key, job] : jobs_) job.namespaces.rule_out_reuse();
}

}  // namespace berth::host
