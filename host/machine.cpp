#include "host/machine.hpp"

#include "core/model/accounts.hpp"
#include "core/model/users.hpp"
#include "core/spec/host_variables.hpp"
#include "host/cpu_topology.hpp"
#include "host/session_requests.hpp"
#include "native/container/task_files.hpp"
#include "native/sys/crash_point.hpp"

namespace berth::host {
namespace {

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
  for (const auto& peer : assignment.peers()) {
    for (const auto& device : peer.devices()) {
      plan.manifest.peer_devices.push_back(
          {to_string(core::id_of(peer)), {device.kind(), device.id(), device.share()}});
    }
  }
  return plan;
}

}  // namespace

Expected<Machine> Machine::open(const config::NodeConfig& config) {
  return Launcher::open(config).map(
      [&](Launcher launcher) { return Machine(std::move(launcher), config); });
}

Machine::Machine(Launcher launcher, const config::NodeConfig& config)
    : launcher_(std::move(launcher)),
      claims_(config.lock_dir, cgroups().instance(), config.state_dir),
      bitstreams_(config),
      stager_(config, folders()),
      boot_id_(native::boot_id()),
      state_dir_(config.state_dir),
      remote_(config.remote),
      allow_root_jobs_(config.allow_root_jobs),
      pin_cpus_(config.pin_cpus),
      max_output_bytes_(config.max_output_bytes) {
  retire_leftovers();
}

core::CpuTopology Machine::cpu_topology() const {
  return pin_cpus_ ? find_cpu_topology(cgroups()) : core::CpuTopology();
}

Expected<std::string> Machine::make_cgroup(const pb::Assignment& assignment) const {
  return cgroups().create_main(to_string(core::id_of(assignment)), assignment.memory_bytes() != 0);
}

void Machine::retire_leftovers() {
  for (const auto& name : std::set(stager_.task_folders().containers())) {
    const auto id = core::parse_container_id(name);
    if (id && !native::exists(folders().path_of(name)) && !cgroups().exists(name))
      stager_.retire(*id, native::count_results(stager_.task_folders().path_of(name)) > 0);
  }
}

/// A uid from the scheduler is trusted only on the scheduler's own host, and only for a user who
/// came through its Unix socket. Every other user is looked up by name.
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
  // The user who runs the cluster needs no account.
  const bool is_own = user.name().empty() && user.uid() == ::geteuid();
  if (const auto same = core::check_account(user, now); !same && !is_own)
    return refuse(same.error().message);
  if (!login) return native::Logins::Login{{.gid = user.gid(), .uid = user.uid()}};
  if (login->account.uid == 0 && !allow_root_jobs_)
    return refuse(fmt::format("{} is root on the node, which refuses jobs as root", user.name()));
  return *login;
}

/// Adapts the inherited variables to this host. A job in an image is left alone, since the image
/// has a home and a search path of its own.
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

tl::expected<Fd, Machine::StartFailure> Machine::start(const core::StartContainer& effect) {
  const core::ContainerId id = core::id_of(effect.launch.assignment());
  if (effect.launch.command().empty()) {
    return tl::unexpected(StartFailure{"its command was lost with the scheduler's store",
                                       StartFailure::Kind::of_job});
  }
  const auto login = login_of(effect.launch.assignment().user());
  if (!login) return tl::unexpected(login.error());
  native::LaunchPlan plan = plan_for(effect, *login);
  plan.manifest.max_output_bytes = max_output_bytes_;
  settle_variables(effect, login->account, plan);
  rules_[id] = {effect.rules, effect.cpu.cores};

  native::crash_point("container-stored");
  auto connection = launcher_.prepare(plan.manifest).and_then([&](const Fd& folder) {
    native::crash_point("folder-made");
    return stager_.provide(effect, plan).and_then([&] {
      return launcher_.launch(folder, plan, effect.rules, effect.cpu,
                              claims_.descriptors(effect.own_devices));
    });
  });
  native::crash_point("shim-started");
  if (connection) return std::move(*connection);
  remove_cgroups(id);
  return tl::unexpected(StartFailure{connection.error().message});
}

Expected<> Machine::probe(const core::ProbeNode& probe) {
  return stager_.probe(probe, Launcher::kProbe).and_then([&] { return launcher_.probe(); });
}

Fd Machine::watch(const core::WatchContainer& effect) {
  const std::string name = to_string(effect.id);
  stager_.follow(effect.id);
  if (!effect.needs_shim) return folders().connect(name);
  return launcher_.replace_shim(name, claims_.descriptors(effect.own_devices));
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
  cgroups().kill(to_string(id));
}

bool Machine::retire(core::ContainerId id) {
  native::crash_point("record-erased");
  rules_.erase(id);
  return launcher_.retire(to_string(id));
}

void Machine::remove_cgroups(core::ContainerId id) {
  rules_.erase(id);
  launcher_.remove_cgroups(to_string(id));
}

Machine::RuleCheck Machine::enforce(core::ContainerId id, const Rules& rules) {
  const std::string name = to_string(id);
  auto fault = launcher_.cgroups().enforce(name, rules.devices);
  if (!fault) return {id, {}, cgroups().exists(name) ? fault.error().message : ""};
  const std::string of_cores =
      rules.cores.empty() ? "" : cgroups().enforce_cores(name, rules.cores);
  return {id, *fault + (fault->empty() || of_cores.empty() ? "" : "; ") + of_cores, {}};
}

Machine::RuleCheck Machine::apply_rules(const core::ApplyRules& effect) {
  RuleCheck check = enforce(effect.id, rules_[effect.id] = {effect.rules, effect.cores});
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
      const DeviceNumber number = core::number_of(file.number());
      if (device.let_go()) {
        claims_.release(number);
      } else if (const auto claimed = claims_.claim(number); !claimed) {
        device.set_withheld(claimed.error().message);
      }
    }
  }
}

}  // namespace berth::host
