#include "tools/berth-sim/faults/scheduler_process.hpp"

#include "core/repair/restore.hpp"

namespace berth::sim {
namespace {

using Kind = core::Incident::Kind;

/// Whether the action shows that the scheduler has heard a node.
bool is_answer(const core::SchedulerAction& action) {
  const auto* send = std::get_if<core::Send>(&action);
  return send != nullptr && (send->envelope.has_welcome() || send->envelope.has_heartbeat());
}

}  // namespace

SchedulerProcess::SchedulerProcess(World& world, Network& network)
    : Daemon(world, "scheduler"), network_(network) {
  replace_store(state::MemoryStore::for_scheduler());
  world.seen.preemption = world.one_in(2);
}

void SchedulerProcess::on_start() {
  core::SchedulerSettings settings{world().planted(Bug::give_up_early) ? kLostAfter / 2
                                                                       : kLostAfter};
  settings.sharing.queues = {{.name = kQueues[0], .guarantee = {{"gpu", {kWhole / 2, true}}}},
                             {.name = kQueues[1]}};
  settings.sharing.preemption = {.enabled = world().seen.preemption, .grace = 1s};
  auto restored = core::Scheduler::restore(settings, core::make_packer(), store().live_records());
  if (!restored) {
    world().outcome.breaches.push_back(
        {3, "the scheduler cannot start: " + restored.error().message});
    return;
  }
  scheduler_.emplace(std::move(*restored));
  for (auto& [node, time] : last_answered_) time = world().now();
  listening_ = {};
  listening_.uptime_at(now().uptime);
  every(1s, [this] {
    if (!paused_at_) apply(scheduler_->on_tick(listening_now()));
  });
}

core::Now SchedulerProcess::listening_now() {
  if (world().planted(Bug::pause_counts_as_silence)) return now();
  return {now().wall_ms, listening_.uptime_at(now().uptime)};
}

bool SchedulerProcess::pause(Duration time) {
  if (!scheduler_ || paused_at_) return false;
  paused_at_ = world().now();
  later(time, [this] {
    end_pause();
    if (scheduler_) apply(scheduler_->on_tick(listening_now()));
    for (const auto& event : std::exchange(missed_, {})) event();
  });
  return true;
}

void SchedulerProcess::end_pause() {
  if (const auto since = std::exchange(paused_at_, std::nullopt))
    world().note({.kind = Kind::pause, .when = {*since, world().now()}});
}

void SchedulerProcess::when_awake(std::function<void()> event) {
  if (paused_at_) {
    missed_.push_back(std::move(event));
  } else {
    event();
  }
}

void SchedulerProcess::on_death() {
  finish();
  missed_.clear();
  scheduler_.reset();
  inbox_.clear();
  clients_.clear();
  nodes_.clear();
  network_.close_all(*this);
  world().seen.other_stores.push_back({"the scheduler's store at a crash", store().records()});
}

void SchedulerProcess::on_disk(core::Disk disk) {
  when_awake([this, disk] {
    if (scheduler_) apply(scheduler_->on_disk(disk, listening_now()));
  });
}

void SchedulerProcess::back_up() {
  pb::Envelope envelope;
  envelope.mutable_backup()->set_folder("/backup");
  request(kAdmin, std::move(envelope), [this, asked_at = world().now()](const pb::Envelope& reply) {
    if (reply.has_failure()) return;
    backup_ = store().records();
    backup_asked_at_ = asked_at;
  });
}

bool SchedulerProcess::restore() {
  if (backup_.empty() || !is_up()) return false;
  const Duration downtime = Network::kLongestDelay + 1s + world().up_to(2s);
  crash(downtime);
  const std::int64_t done_at = world().now() + downtime.count();
  // The store that is replaced may be unreadable.
  const auto replaced =
      world().one_in(2) ? store().records("live/cluster").at(0).cluster() : pb::ClusterRecord();
  auto plan = core::plan_restore(backup_, replaced, done_at);
  if (!plan) {
    world().outcome.breaches.push_back(
        {2, "the backup cannot be restored: " + plan.error().message});
    return true;
  }
  core::Writes writes;
  for (auto& record : plan->records) core::put(writes) = std::move(record);
  state::MemoryStore restored;
  restored.commit(writes);
  replace_store(std::move(restored));
  world().note({.kind = Kind::restore, .when = {backup_asked_at_, done_at}});
  return true;
}

void SchedulerProcess::request(const core::Caller& caller, pb::Envelope envelope,
                               OnReply on_reply) {
  if (!scheduler_ || paused_at_) return;
  if (world().tracing()) world().trace(name(), "is asked " + envelope.ShortDebugString());
  const ConnectionId connection = network_.new_id();
  if (on_reply) clients_[connection] = std::move(on_reply);
  envelope.set_protocol(pb::PROTOCOL_CURRENT);
  scheduler_->on_connected(connection, caller);
  receive({connection, std::move(envelope)});
}

/// Now and then it is busy, and takes all that has come meanwhile as one event.
void SchedulerProcess::receive(core::Scheduler::Message message) {
  inbox_.push_back(std::move(message));
  if (inbox_.size() > 1) return;
  if (world().one_in(4)) {
    later(world().up_to(100ms), [this] { when_awake([this] { take_inbox(); }); });
  } else {
    when_awake([this] { take_inbox(); });
  }
}

void SchedulerProcess::take_inbox() {
  if (!scheduler_) return;
  std::set<ConnectionId> senders;
  for (const auto& message : inbox_) senders.insert(message.connection);
  auto step = scheduler_->on_messages(std::exchange(inbox_, {}), listening_now());
  for (const auto& action : step.actions) {
    if (!is_answer(action)) continue;
    const auto node = nodes_.find(std::get<core::Send>(action).connection);
    if (node != nodes_.end() && senders.contains(node->first)) end_silence(node->second);
  }
  apply(std::move(step));
}

std::optional<ConnectionId> SchedulerProcess::accept(Endpoint& node, const std::string& name) {
  if (!scheduler_ || paused_at_) return std::nullopt;
  const auto connection = network_.connect(node, *this);
  if (!connection) return std::nullopt;
  nodes_[*connection] = name;
  scheduler_->on_connected(*connection, kAdmin);
  return connection;
}

void SchedulerProcess::on_message(ConnectionId connection, pb::Envelope envelope) {
  const auto node = nodes_.find(connection);
  if (!scheduler_ || node == nodes_.end()) return;
  if (world().tracing() && !envelope.has_heartbeat()) {
    world().trace(name(), fmt::format("from {}: {}", node->second, envelope.ShortDebugString()));
  }
  receive({connection, std::move(envelope)});
}

void SchedulerProcess::on_closed(ConnectionId connection) {
  when_awake([this, connection] {
    if (!scheduler_ || !nodes_.contains(connection)) return;
    take_inbox();
    nodes_.erase(connection);
    if (scheduler_) apply(scheduler_->on_disconnected(connection, listening_now()));
  });
}

/// The pauses between heartbeats are too many to note, and too short to matter.
void SchedulerProcess::end_silence(const std::string& node) {
  const std::int64_t end = world().now();
  const auto since = std::exchange(last_answered_.try_emplace(node, end).first->second, end);
  if (Duration(end - since) > core::kSilenceLimit || since == end - now().uptime.count()) {
    world().note({.kind = Kind::silence, .when = {since, end}, .node = node});
  }
}

void SchedulerProcess::finish() {
  end_pause();
  for (const auto& [node, time] : last_answered_) end_silence(node);
}

void SchedulerProcess::perform(core::SchedulerAction& action) {
  if (auto* send = std::get_if<core::Send>(&action)) {
    if (const auto client = clients_.extract(send->connection)) {
      if (world().tracing()) world().trace(name(), "replies " + send->envelope.ShortDebugString());
      client.mapped()(send->envelope);
    } else {
      network_.send(*this, std::move(*send));
    }
  } else if (const auto* closing = std::get_if<core::Close>(&action)) {
    network_.close(*this, closing->connection);
  } else if (const auto* entry = std::get_if<core::Log>(&action)) {
    world().log(name(), entry->text);
  } else if (const auto& query = std::get<core::Query>(action);
             query.outcome_of || query.recall || query.request.has_submit()) {
    look_up(query);
  } else if (const auto client = clients_.extract(query.connection)) {
    client.mapped()({});  // No client here reads what the store has to say.
  }
}

/// The store is read at one time, and the scheduler gets the answer at a later one.
void SchedulerProcess::look_up(const core::Query& query) {
  core::Answer answer = core::answer(store(), query);
  if (const auto* refusal = std::get_if<core::Send>(&answer)) {
    if (const auto client = clients_.extract(query.connection)) client.mapped()(refusal->envelope);
    return;
  }
  auto& lookup = std::get<core::Lookup>(answer);
  if (query.recall && world().planted(Bug::ignore_late_results))
    std::get<core::Recalled>(lookup).found = std::nullopt;
  later(world().latency(), [this, lookup] {
    when_awake([this, lookup] {
      if (scheduler_) apply(scheduler_->on_lookup(lookup, listening_now()));
    });
  });
}

bool SchedulerProcess::jumps_the_sync(const core::SchedulerAction& action) const {
  const auto* send = std::get_if<core::Send>(&action);
  // All that goes to a node jumps together, or the node would see gaps and hang up.
  return send != nullptr &&
         world().planted(nodes_.contains(send->connection) ? Bug::launch_before_store
                                                           : Bug::acknowledge_before_store);
}

}  // namespace berth::sim
