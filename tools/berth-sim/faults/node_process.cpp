#include "tools/berth-sim/faults/node_process.hpp"

namespace berth::sim {
namespace {

constexpr Duration kRuleCheckInterval = 5s;
constexpr Duration kDiscoveryInterval = 7s;
/// This is longer than it takes for a step's actions to be carried out.
constexpr Duration kTwoSyncs = 700ms;

}  // namespace

NodeProcess::NodeProcess(World& world, std::string name, Network& network,
                         SchedulerProcess& scheduler)
    : Daemon(world, std::move(name)),
      network_(network),
      scheduler_(scheduler),
      machine_(world, this->name(), [this](ContainerId id) { inspect_soon(id); }) {
  forget_devices();
}

bool NodeProcess::is_idle() const {
  return machine_.is_empty() && store().records("live/container/").empty();
}

bool NodeProcess::has_stored(ContainerId id) const {
  pb::Record record;
  *record.mutable_container()->mutable_assignment()->mutable_container() = to_ref(id);
  return store().has(record);
}

// ---- Starts and crashes ----

void NodeProcess::on_start() {
  core::NodeSettings settings{
      name(), "instance", machine_.boot_id(), {}, {std::string(Machine::kPlugin)}};
  settings.machine.set_cpu(8 * kWhole);
  core::NodeStep first;
  node_ =
      std::make_unique<core::Node>(std::move(settings), store().live_records(), survey(), first);
  driver_ = std::make_unique<state::NodeDriver>(*node_, commit_log(), host(), disk());
  if (world().planted(Bug::no_rules_at_start)) {
    std::erase_if(first.actions, [](const core::NodeAction& action) {
      return std::holds_alternative<core::ApplyRules>(action);
    });
  }
  apply(std::move(first));
  later(world().latency(), [this] { dial(); });
  later(world().latency(), [this] { discover(); });
  later(kTwoSyncs, [this, began = world().now()] { expect_repairs(began); });
  every(core::kHeartbeatInterval, [this] { apply(node_->on_tick(now())); });
  every(kDiscoveryInterval, [this] { discover(); });
  every(kRuleCheckInterval, [this] { check_rules(); });
}

std::vector<core::Evidence> NodeProcess::survey() {
  for (const auto& found : machine_.survey()) {
    if (world().planted(Bug::jobs_die_with_node) ||
        (world().planted(Bug::kill_unstored) && !has_stored(found.id))) {
      machine_.kill(found.id);
    }
  }
  auto evidence = machine_.survey();
  if (world().planted(Bug::ignore_unstored_folders)) {
    std::erase_if(evidence, [&](const core::Evidence& found) { return !has_stored(found.id); });
  }
  if (world().planted(Bug::ignore_exit_files)) {
    for (auto& found : evidence) found.exit.reset();
  }
  return evidence;
}

void NodeProcess::on_crash() {
  driver_.reset();
  node_.reset();
  connection_.reset();
  watched_.clear();
  rules_.clear();
  network_.close_all(*this);
  world().seen.other_stores.push_back({name() + "'s store", store().records("live/container/")});
}

void NodeProcess::reboot() {
  crash(world().up_to(8s));
  machine_.reboot();
  forget_devices();
}

void NodeProcess::lose_store() {
  crash(world().up_to(2s));
  replace_store({});
  forget_devices();
  world().note({.kind = core::Incident::Kind::node_store_lost, .node = name()});
}

// ---- The scheduler ----

void NodeProcess::dial() {
  connection_ = scheduler_.accept(*this, name());
  if (connection_) {
    apply(node_->on_connected(*connection_, now()));
  } else {
    later(world().up_to(2s), [this] { dial(); });
  }
}

void NodeProcess::on_message(ConnectionId connection, pb::Envelope envelope) {
  if (!node_) return;
  if (world().tracing() && !envelope.has_heartbeat()) {
    world().trace(name(), "gets " + envelope.ShortDebugString());
  }
  driver_->on_message(connection, envelope);
}

void NodeProcess::on_closed(ConnectionId connection) {
  if (connection_ != connection) return;
  connection_.reset();
  node_->on_disconnected(connection);
  later(world().latency(), [this] { dial(); });
}

// ---- The plugin ----

void NodeProcess::forget_devices() {
  if (devices_unseen_) return;
  devices_unseen_ = world().seen.incidents.size();
  world().note({.kind = core::Incident::Kind::devices_unseen,
                .when = {world().now(), kForever},
                .node = name()});
}

void NodeProcess::fail_plugin() {
  plugin_fails_until_ = world().now() + world().up_to(6s).count();
  if (node_) discover();
}

void NodeProcess::discover() {
  pb::Discovery found;
  if (world().now() < plugin_fails_until_) {
    found.set_plugin(std::string(Machine::kPlugin));
    found.set_error("its process ended");
    found.set_plugin_restarting(world().one_in(2));
  } else {
    found = machine_.discover();
    later(kTwoSyncs, [this] {
      // If the node could not store the device numbers, its next start will not know them. A
      // container with no manifest may have no known owner, and then keeps the rules that it began
      // with.
      if (!devices_unseen_ || !has_room() || machine_.lacks_a_manifest()) return;
      world().seen.incidents[*devices_unseen_].when.to = world().now();
      devices_unseen_.reset();
    });
  }
  apply(node_->on_discovery(std::move(found)));
}

// ---- Containers ----

void NodeProcess::carry_out(core::NodeAction& action) {
  if (auto* send = std::get_if<core::Send>(&action)) {
    network_.send(*this, std::move(*send));
  } else if (const auto* closing = std::get_if<core::Close>(&action)) {
    network_.close(*this, closing->connection);
  } else if (const auto* entry = std::get_if<core::Log>(&action)) {
    world().log(name(), *entry);
  } else if (const auto* starting = std::get_if<core::StartContainer>(&action)) {
    start(*starting);
  } else if (const auto* watching = std::get_if<core::WatchContainer>(&action)) {
    watch(*watching);
  } else if (auto* applying = std::get_if<core::ApplyRules>(&action)) {
    rules_[applying->id] = std::move(applying->rules);
    enforce(applying->id, applying->unchanged);
  } else if (const auto* stop = std::get_if<core::StopContainer>(&action)) {
    later(world().latency(), [this, id = stop->id] { machine_.kill(id); });
  } else if (const auto* release = std::get_if<core::UnwatchContainer>(&action)) {
    watched_.erase(release->id);
    rules_.erase(release->id);
  } else if (const auto* retire = std::get_if<core::RetireContainer>(&action)) {
    machine_.retire(retire->id);
  } else if (const auto* order = std::get_if<core::WorkOnDevice>(&action)) {
    machine_.clean_up(order->work);
    later(world().latency(), [this, work = order->work] { apply(node_->on_work_done(work)); });
  } else if (std::holds_alternative<core::ProbeNode>(action)) {
    later(world().latency(), [this] { apply(node_->on_probed(try_start())); });
  }
}

bool NodeProcess::skips_sync(const core::NodeAction& action) const {
  return world().planted(Bug::start_before_store) &&
         std::holds_alternative<core::StartContainer>(action);
}

void NodeProcess::break_starts(Duration time) {
  starts_fail_until_ = std::max(starts_fail_until_, world().now() + time.count());
}

Expected<> NodeProcess::try_start() const {
  if (world().now() < starts_fail_until_) return fail("no cgroup can be made");
  return {};
}

void NodeProcess::start(const core::StartContainer& effect) {
  const ContainerId id = core::id_of(effect.launch.assignment());
  if (const auto tried = try_start(); !tried) {
    later(world().latency(), [this, id, error = tried.error().message] {
      apply(world().planted(Bug::blame_job_for_node) ? node_->on_start_failed(id, error)
                                                     : node_->on_start_broke(id, error));
    });
    return;
  }
  rules_[id] = effect.rules;
  machine_.start(effect, has_stored(id));
  watched_.insert(id);
  inspect_soon(id);
}

void NodeProcess::watch(const core::WatchContainer& effect) {
  if (effect.needs_shim) machine_.replace_shim(effect.id);
  watched_.insert(effect.id);
  // A container that can have no shim is polled.
  const bool has_shim = machine_.inspect(effect.id).shim_alive;
  later(has_shim ? world().latency() : 1s, [this, id = effect.id] { inspect(id); });
}

void NodeProcess::inspect_soon(ContainerId id) {
  if (watched_.contains(id)) later(world().latency(), [this, id] { inspect(id); });
}

void NodeProcess::inspect(ContainerId id) {
  core::Evidence evidence = machine_.inspect(id);
  if (evidence.shim_alive) {
    driver_->on_started(id, evidence.manifest.value_or(core::Manifest()).process);
    return;
  }
  if (world().planted(Bug::free_when_shim_dies)) evidence.processes_alive = false;
  apply(node_->on_shim_gone(evidence));
}

// ---- Rules ----

void NodeProcess::enforce(ContainerId id, bool expected_in_force) {
  if (machine_.enforce(id, rules_.at(id)) && expected_in_force) {
    apply(node_->on_rules_repaired(id, "they were changed"));
  }
}

void NodeProcess::check_rules() {
  if (!world().planted(Bug::no_rule_check)) {
    for (const auto& [id, rules] : rules_) enforce(id, true);
  }
  expect_repairs(world().now());
}

void NodeProcess::expect_repairs(std::int64_t time) {
  if (!devices_unseen_) machine_.expect_repairs(time);
}

}  // namespace berth::sim
