#include "host/launcher.hpp"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include "base/amounts.hpp"
#include "native/sys/crash_point.hpp"
#include "native/sys/spawn.hpp"

namespace berth::host {
namespace {

constexpr int kProbeTimeoutMs = 10'000;

native::IsolationOptions isolation_of(const config::NodeConfig& config) {
  native::IsolationOptions options{.required = config.isolation == config::Isolation::required,
                                   .delegated = config.cgroup_parent};
  if (config.isolation == config::Isolation::cgroup_v2)
    options.backend = native::Backend::cgroup_v2;
  if (config.isolation == config::Isolation::cgroup_v1)
    options.backend = native::Backend::cgroup_v1;
  if (config.isolation == config::Isolation::off) options.backend = native::Backend::off;
  return options;
}

}  // namespace

Expected<Launcher> Launcher::open(const config::NodeConfig& config) {
  // The shims inherit these two.
  native::shield_from_oom_killer();
  native::unlimit_locked_memory();
  auto shims = native::ShimLauncher::start(native::sibling_program("berth-shim"));
  if (!shims) return tl::unexpected(shims.error());
  auto folders = native::ContainerFolders::open(config.state_dir);
  if (!folders) return tl::unexpected(folders.error());
  return native::Cgroups::open(config.state_dir, isolation_of(config))
      .map([&](native::Cgroups cgroups) {
        return Launcher(std::move(cgroups), std::move(*folders), std::move(*shims), config);
      });
}

Launcher::Launcher(native::Cgroups cgroups, native::ContainerFolders folders,
                   native::ShimLauncher shims, const config::NodeConfig& config)
    : cgroups_(std::move(cgroups)),
      folders_(std::move(folders)),
      spare_folders_(config.state_dir, folders_),
      shims_(std::move(shims)),
      shared_memory_(std::make_shared<SharedMemory>(config, cgroups_, folders_)),
      memory_guard_(cgroups_, folders_, shared_memory_,
                    config.memory_bytes.value_or(native::physical_memory())),
      process_guard_(cgroups_, folders_, config.max_processes),
      warnings_(cgroups_.warnings()) {
  if (const std::string& obstacle = shared_memory_->obstacle(); !obstacle.empty())
    warnings_.push_back("jobs share the host's /dev/shm, where their files outlast them: " +
                        obstacle);
  if (const auto limit = native::unlimit_locked_memory()) {
    warnings_.push_back(fmt::format(
        "jobs can lock only {} of memory, which is too little for InfiniBand: the node manager may "
        "not raise its 'ulimit -l'",
        format_size(*limit)));
  }
  remove_probe();
  if (const auto limited = cgroups_.limit_processes(); !limited)
    spdlog::warn("the jobs' processes are not limited together: {}", limited.error().message);
  memory_guard_.check();
}

void Launcher::check_resources() {
  shared_memory_->drop_spares();
  process_guard_.check(cgroups_);
  memory_guard_.check();
  cgroups_.balance_cpu_weights();
}

Expected<Fd> Launcher::prepare(const native::Manifest& manifest) {
  memory_guard_.add(manifest.container, manifest.user, manifest.memory_bytes);
  spare_folders_.provide(manifest.container, manifest.uid);
  return folders_.lock(manifest.container);
}

Expected<Fd> Launcher::launch(const Fd& folder, native::LaunchPlan& plan, const DeviceRules& rules,
                              const core::CpuGrant& cpu, const std::vector<int>& claims) {
  native::Manifest& manifest = plan.manifest;
  auto inherited = shared_memory_->join(manifest);
  if (!inherited) return tl::unexpected(inherited.error());
  inherited->insert(inherited->end(), claims.begin(), claims.end());
  const auto processes = process_guard_.add(cgroups_, manifest.container, manifest.user);
  plan.max_user_processes = processes.user;
  manifest.cores = cpu.cores;
  return cgroups_.create(plan, {cpu.quota, manifest.memory_bytes, processes.container, cpu.weight})
      .and_then([&] {
        native::crash_point("cgroup-made");
        return cgroups_.enforce(manifest.container, rules);
      })
      .and_then([&](const std::string&) {
        native::crash_point("rules-applied");
        return shims_.launch(folder, plan, *inherited);
      });
}

Fd Launcher::replace_shim(const std::string& container, const std::vector<int>& claims) {
  const auto contents = folders_.read(container);
  if (contents.locked || !contents.manifest) return {};
  native::LaunchPlan plan{.resume = true, .manifest = *contents.manifest};
  plan.manifest.cgroup = cgroups_.path_of(container);
  cgroups_.enter_shim_cgroup(plan);
  return folders_.lock(container)
      .and_then([&](const Fd& folder) { return shims_.launch(folder, plan, claims); })
      .value_or(Fd());
}

Expected<> Launcher::probe() {
  native::LaunchPlan plan{.manifest = {.container = kProbe,
                                       .uid = ::geteuid(),
                                       .gid = ::getegid(),
                                       .cpu = kWhole,
                                       .memory_bytes = 64 * kMiB},
                          .working_dir = "/",
                          .command = {"/bin/sh", "-c", ":"}};
  const auto await_result = [&](const Fd& shim) -> Expected<> {
    // The shim ends the connection once it has been told that its result is stored.
    constexpr std::string_view kStored = "stored\n";
    ::send(shim.get(), kStored.data(), kStored.size(), MSG_NOSIGNAL);
    pollfd closed{shim.get(), POLLRDHUP, 0};
    ::poll(&closed, 1, kProbeTimeoutMs);
    const auto exit = folders_.read(kProbe).exit;
    if (!exit) return fail("its shims do not run");
    if (exit->code == 0) return {};
    return tl::unexpected(exit->message.empty() ? "a trial container was killed" : exit->message);
  };
  auto outcome =
      cgroups_.mend()
          .map([&] { memory_guard_.check(); })
          .and_then([&] { return folders_.lock(kProbe); })
          .and_then([&](Fd folder) { return launch(std::exchange(folder, {}), plan, {}, {}, {}); })
          .and_then(await_result);
  remove_probe();
  return outcome;
}

void Launcher::remove_probe() {
  cgroups_.kill(kProbe);
  release(kProbe);
  cgroups_.remove(kProbe);
  if (folders_.retire(kProbe)) folders_.remove_finished(kProbe);
}

/// The shared memory goes first, so that it is not taken for something that the container has left.
void Launcher::release(const std::string& container) {
  shared_memory_->leave(container);
  memory_guard_.remove(container);
  process_guard_.remove(container);
}

void Launcher::remove_cgroups(const std::string& container) {
  release(container);
  cgroups_.remove(container);
}

bool Launcher::retire(const std::string& container) {
  release(container);
  if (cgroups_.exists(container)) cgroups_.remove(container);
  return !spare_folders_.keep(container) && folders_.retire(container);
}

}  // namespace berth::host
