#include "host/machine.hpp"

#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/socket.h>

#include "core/model/accounts.hpp"
#include "core/model/users.hpp"
#include "core/node/host_variables.hpp"
#include "core/node/resource_pressure.hpp"
#include "host/talk.hpp"
#include "native/container/task_files.hpp"
#include "native/sys/crash_point.hpp"
#include "native/sys/spawn.hpp"

namespace berth::host {
namespace {

/// The name of the probe's folder and cgroups, which no container can have.
constexpr const char* kProbe = "probe";
constexpr int kProbePatienceMs = 10'000;

native::IsolationWish wish_of(const config::NodeConfig& config) {
  native::IsolationWish wish{.required = config.isolation == config::Isolation::required,
                             .delegated = config.cgroup_parent};
  if (config.isolation == config::Isolation::cgroup_v2) wish.backend = native::Backend::cgroup_v2;
  if (config.isolation == config::Isolation::cgroup_v1) wish.backend = native::Backend::cgroup_v1;
  if (config.isolation == config::Isolation::off) wish.backend = native::Backend::off;
  return wish;
}

native::LaunchPlan plan_for(const core::StartContainer& effect,
                            const native::Logins::Login& login) {
  const auto& launch = effect.launch;
  const auto& assignment = launch.assignment();
  native::LaunchPlan plan{
      .manifest = {.container = to_string(core::id_of(assignment)),
                   .user = assignment.user().name(),
                   .uid = login.account.uid,
                   .gid = login.account.gid,
                   .cpu = assignment.cpu(),
                   .memory_bytes = assignment.memory_bytes(),
                   .time_limit_ms = launch.time_limit_ms(),
                   .grace_ms = launch.grace_ms(),
                   .attached = launch.attached()},
      .groups = login.groups,
      .umask = launch.umask(),
      .working_dir = launch.working_dir(),
      .command = {launch.command().begin(), launch.command().end()},
      .environment = effect.environment,
      .output_file = {launch.output_file().path(), launch.output_file().truncate()},
      .error_file = {launch.error_file().path(), launch.error_file().truncate()}};
  for (const auto& limit : launch.limits()) plan.soft_limits[limit.name()] = limit.soft();
  if (launch.image().empty()) plan.folder_to_create = launch.checkpoint_dir();
  if (launch.has_console()) plan.input = to_native(launch.console());
  for (const auto& device : assignment.devices()) {
    plan.manifest.devices.push_back({device.kind(), device.id(), device.share()});
  }
  return plan;
}

}  // namespace

Expected<Machine> Machine::open(const config::NodeConfig& config) {
  native::shield_from_oom_killer();  // The shims inherit it.
  auto shims = native::ShimLauncher::start(native::sibling_program("berth-shim"));
  if (!shims) return tl::unexpected(shims.error());
  auto folders = native::ContainerFolders::open(config.state_dir);
  if (!folders) return tl::unexpected(folders.error());
  return native::Cgroups::open(config.state_dir, wish_of(config)).map([&](native::Cgroups cgroups) {
    return Machine(std::move(cgroups), std::move(*folders), std::move(*shims), config);
  });
}

Machine::Machine(native::Cgroups cgroups, native::ContainerFolders folders,
                 native::ShimLauncher shims, const config::NodeConfig& config)
    : cgroups_(std::move(cgroups)),
      folders_(std::move(folders)),
      spare_folders_(config.state_dir, folders_),
      claims_(config.lock_dir, cgroups_.instance(), config.state_dir),
      shims_(std::move(shims)),
      images_(config),
      surroundings_(config, folders_),
      memory_guard_(cgroups_, folders_, config.memory_bytes.value_or(native::physical_memory())),
      boot_id_(native::boot_id()),
      state_dir_(config.state_dir),
      remote_(config.remote),
      allow_root_jobs_(config.allow_root_jobs),
      max_processes_(config.max_processes),
      max_output_bytes_(config.max_output_bytes) {
  remove_probe();
  retire_leftovers();
  if (const auto limited = cgroups_.limit_processes(); !limited)
    spdlog::warn("the jobs' processes are not limited together: {}", limited.error().message);
  memory_guard_.check();
}

void Machine::retire_leftovers() {
  for (const auto& name : std::set(surroundings_.task_folders().containers())) {
    const auto id = core::parse_container_id(name);
    if (id && !native::exists(folders_.path_of(name)) && !cgroups_.exists(name))
      surroundings_.retire(*id,
                           native::count_results(surroundings_.task_folders().path_of(name)) > 0);
  }
}

/// The scheduler's numbers count only on its own host, and only for a user who came through its
/// socket.
tl::expected<native::Logins::Login, Machine::StartFailure> Machine::login_of(const pb::User& user) {
  const auto refuse = [](std::string reason) {
    return tl::unexpected(StartFailure{std::move(reason), StartFailure::Kind::of_job});
  };
  const bool by_name = remote_ || user.uid() == core::kNoUid;
  const auto found = by_name ? logins_.of(user.name()) : logins_.of(user.uid());
  if (!found)
    return tl::unexpected(StartFailure{found.error().message, StartFailure::Kind::not_now});
  const auto& login = *found;
  if (!login && by_name) {
    return refuse(fmt::format("the node has no account named {}; ask an admin to make one there",
                              user.name()));
  }
  std::optional<core::AccountNow> now;
  if (login) now = {by_name ? user.name() : login->account.name, login->expired};
  // Whoever runs the cluster needs no name.
  const bool is_own = user.name().empty() && user.uid() == ::geteuid();
  if (const auto same = core::check_account(user, now); !same && !is_own)
    return refuse(same.error().message);
  if (!login) return native::Logins::Login{{.gid = user.gid(), .uid = user.uid()}};
  if (login->account.uid == 0 && !allow_root_jobs_)
    return refuse(fmt::format("{} is root on the node, which refuses jobs as root", user.name()));
  return *login;
}

/// An image has a home and a search path of its own.
void Machine::settle_variables(const core::StartContainer& effect, const native::Account& account,
                               native::LaunchPlan& plan) const {
  const pb::Launch& launch = effect.launch;
  if (!launch.image().empty()) return;
  const core::Host host{native::host_name(),
                        !remote_ && launch.assignment().user().uid() != core::kNoUid, account.name,
                        account.home, account.shell};
  const std::vector<std::string> inherited(launch.inherited().begin(), launch.inherited().end());
  for (auto& [name, otherwise] : core::settle_on(host, inherited, plan.environment))
    plan.path_variables.push_back({std::move(name), std::move(otherwise)});
}

Expected<native::Fd> Machine::launch(const native::Fd& folder, native::LaunchPlan& plan,
                                     const native::DeviceRules& rules,
                                     const std::vector<int>& claims) {
  return cgroups_.create(plan, {plan.manifest.cpu, plan.manifest.memory_bytes, max_processes_})
      .and_then([&] {
        native::crash_point("cgroup-made");
        return cgroups_.enforce(plan.manifest.container, rules);
      })
      .and_then([&](const std::string&) {
        native::crash_point("rules-applied");
        return shims_.launch(folder, plan, claims);
      });
}

tl::expected<native::Fd, Machine::StartFailure> Machine::start(const core::StartContainer& effect) {
  const core::ContainerId id = core::id_of(effect.launch.assignment());
  if (effect.launch.command().empty()) {
    return tl::unexpected(StartFailure{"its command was lost with the scheduler's store",
                                       StartFailure::Kind::of_job});
  }
  const auto login = login_of(effect.launch.assignment().user());
  if (!login) return tl::unexpected(login.error());
  native::LaunchPlan plan = plan_for(effect, *login);
  plan.manifest.max_output_bytes = max_output_bytes_;
  plan.max_user_processes = core::process_limit_for_user(cgroups_.process_limit());
  settle_variables(effect, login->account, plan);
  const std::string& name = plan.manifest.container;
  const native::DeviceRules& rules = rules_[id] = to_native(effect.rules);

  memory_guard_.add(name, plan.manifest.user, plan.manifest.memory_bytes);

  native::crash_point("container-stored");
  spare_folders_.provide(name, plan.manifest.uid);
  auto connection = folders_.lock(name).and_then([&](const native::Fd& folder) {
    native::crash_point("folder-made");
    return surroundings_.provide(effect, plan).and_then([&] {
      return launch(folder, plan, rules, claims_.descriptors(to_native(effect.own_devices)));
    });
  });
  native::crash_point("shim-started");
  if (connection) return std::move(*connection);
  remove_cgroups(id);
  return tl::unexpected(StartFailure{connection.error().message});
}

Expected<> Machine::probe(const core::ProbeNode& probe) {
  native::LaunchPlan plan{.manifest = {.container = kProbe,
                                       .uid = ::geteuid(),
                                       .gid = ::getegid(),
                                       .cpu = kWhole,
                                       .memory_bytes = 64 * kMiB},
                          .working_dir = "/",
                          .command = {"/bin/sh", "-c", ":"}};
  const auto see_through = [&](const native::Fd& shim) -> Expected<> {
    // The shim ends the connection once it has been told that its result is stored.
    constexpr std::string_view kStored = "stored\n";
    ::send(shim.get(), kStored.data(), kStored.size(), MSG_NOSIGNAL);
    pollfd closed{shim.get(), POLLRDHUP, 0};
    ::poll(&closed, 1, kProbePatienceMs);
    const auto exit = folders_.read(kProbe).exit;
    if (!exit) return fail("its shims do not run");
    if (exit->code == 0) return {};
    return tl::unexpected(exit->message.empty() ? "a trial container was killed" : exit->message);
  };
  auto outcome = cgroups_.mend()
                     .map([&] { memory_guard_.check(); })
                     .and_then([&] { return surroundings_.probe(probe, kProbe); })
                     .and_then([&] { return folders_.lock(kProbe); })
                     .and_then([&](native::Fd folder) {
                       return launch(std::exchange(folder, {}), plan, {}, {});
                     })
                     .and_then(see_through);
  remove_probe();
  return outcome;
}

void Machine::remove_probe() {
  cgroups_.kill(kProbe);
  cgroups_.remove(kProbe);
  if (folders_.retire(kProbe)) folders_.remove_finished(kProbe);
}

native::Fd Machine::watch(const core::WatchContainer& effect) {
  const std::string name = to_string(effect.id);
  surroundings_.follow(effect.id);
  if (!effect.needs_shim) return folders_.connect(name);
  const auto contents = folders_.read(name);
  if (contents.locked || !contents.manifest) return {};
  native::LaunchPlan plan{.resume = true, .manifest = *contents.manifest};
  plan.manifest.cgroup = cgroups_.path_of(name);
  cgroups_.enter_shim_cgroup(plan);
  const auto resume = [&](const native::Fd& folder) {
    return shims_.launch(folder, plan, claims_.descriptors(to_native(effect.own_devices)));
  };
  return folders_.lock(name).and_then(resume).value_or(native::Fd());
}

core::Evidence Machine::conclude(core::ContainerId id) {
  core::Evidence evidence = witnesses().inspect(id);
  if (!evidence.shim_alive && !evidence.processes_alive) {
    remove_cgroups(id);
    native::crash_point("cgroup-removed");
  }
  return evidence;
}

void Machine::kill(core::ContainerId id) const {
  cgroups_.kill(to_string(id));
}

bool Machine::retire(core::ContainerId id) {
  native::crash_point("record-erased");
  if (cgroups_.exists(to_string(id))) remove_cgroups(id);
  memory_guard_.remove(to_string(id));
  rules_.erase(id);
  return !spare_folders_.keep(to_string(id)) && folders_.retire(to_string(id));
}

void Machine::remove_cgroups(core::ContainerId id) {
  rules_.erase(id);
  memory_guard_.remove(to_string(id));
  cgroups_.remove(to_string(id));
}

Machine::RuleCheck Machine::enforce(core::ContainerId id, const native::DeviceRules& rules) {
  const auto fault = cgroups_.enforce(to_string(id), rules);
  if (fault) return {id, *fault, {}};
  return {id, {}, cgroups_.exists(to_string(id)) ? fault.error().message : ""};
}

Machine::RuleCheck Machine::apply_rules(const core::ApplyRules& effect) {
  RuleCheck check = enforce(effect.id, rules_[effect.id] = to_native(effect.rules));
  if (!effect.unchanged) check.fault.clear();
  return check;
}

std::vector<Machine::RuleCheck> Machine::check_rules() {
  std::vector<RuleCheck> checks;
  checks.reserve(rules_.size());
  for (const auto& [id, rules] : rules_) checks.push_back(enforce(id, rules));
  return checks;
}

void Machine::claim(pb::Discovery& found) {
  for (auto& device : *found.mutable_devices()) {
    if (device.stand_in() || device.excluded() || device.divided()) continue;
    for (const auto& file : device.files()) {
      if (!file.has_number() || file.shared()) continue;
      const auto& number = file.number();
      const auto claimed =
          claims_.claim({number.block(), number.major_number(), number.minor_number()});
      if (!claimed) device.set_withheld(claimed.error().message);
    }
  }
}

}  // namespace berth::host
