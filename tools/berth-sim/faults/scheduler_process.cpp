#include "tools/berth-sim/faults/scheduler_process.hpp"

#include "core/model/link.hpp"
#include "core/repair/restore.hpp"

namespace berth::sim {
namespace {

using Kind = core::Incident::Kind;

constexpr std::string_view kShowsChecked = "answers to ShowJob checked";
constexpr std::string_view kShowsBypassing = "answers that bypassed a sync";
constexpr std::string_view kDeferralTimers = "timers for the scheduler's deferred steps";

/// Whether the action shows that the scheduler has heard a node.
bool acknowledges_node(const core::SchedulerAction& action) {
  const auto* send = std::get_if<core::Send>(&action);
  return send != nullptr && (send->envelope.has_welcome() || send->envelope.has_heartbeat());
}

}  // namespace

SchedulerProcess::SchedulerProcess(World& world, Network& network)
    : Daemon(world, "scheduler"), network_(network), answers_(world) {
  replace_store(state::MemoryStore::for_scheduler());
  for (const auto name : {kShowsChecked, kShowsBypassing, kDeferralTimers})
    world.outcome.tally.work[name] = 0;
  world.seen.preemption = world.one_in(2);
}

void SchedulerProcess::on_start() {
  core::SchedulerSettings settings{world().planted(Bug::give_up_early) ? kLostAfter / 2
                                                                       : kLostAfter};
  settings.sharing.queues = {{.name = kQueues[0], .guarantee = {{"gpu", {kWhole / 2, true}}}},
                             {.name = kQueues[1]}};
  settings.sharing.preemption = {.enabled = world().seen.preemption, .grace = 1s};
  auto restored = core::Scheduler::load(settings, core::make_packer(), store().live_records());
  if (!restored) {
    world().outcome.breaches.push_back(
        {3, "the scheduler cannot start: " + restored.error().message});
    return;
  }
  scheduler_.emplace(std::move(*restored));
  driver_ = std::make_unique<state::SchedulerDriver>(*scheduler_, commit_log(), host());
  for (auto& [node, time] : last_answered_) time = world().now();
  listening_ = {};
  listening_.uptime_at(uptime());
  every(1s, [this] {
    if (!paused_at_) apply(scheduler_->on_tick(now()));
  });
}

core::Now SchedulerProcess::now() {
  if (world().planted(Bug::pause_counts_as_silence)) return Daemon::now();
  return {world().now(), listening_.uptime_at(uptime())};
}

bool SchedulerProcess::pause(Duration time) {
  if (!scheduler_ || paused_at_) return false;
  paused_at_ = world().now();
  later(time, [this] {
    end_pause();
    if (scheduler_) apply(scheduler_->on_tick(now()));
    for (const auto& event : std::exchange(paused_events_, {})) event();
  });
  return true;
}

void SchedulerProcess::end_pause() {
  if (const auto since = std::exchange(paused_at_, std::nullopt))
    world().note({.kind = Kind::pause, .when = {*since, world().now()}});
}

void SchedulerProcess::when_running(std::function<void()> event) {
  if (paused_at_) {
    paused_events_.push_back(std::move(event));
  } else {
    event();
  }
}

void SchedulerProcess::on_crash() {
  finish();
  paused_events_.clear();
  driver_.reset();
  scheduler_.reset();
  open_connections_.clear();
  clients_.clear();
  expected_.clear();
  nodes_.clear();
  network_.close_all(*this);
  world().seen.other_stores.push_back({"the scheduler's store at a crash", store().records()});
}

void SchedulerProcess::on_disk(core::Disk disk) {
  when_running([this, disk] {
    if (scheduler_) apply(scheduler_->on_disk(disk, now()));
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
  answers_.note_restore();
  world().note({.kind = Kind::restore, .when = {backup_asked_at_, done_at}});
  return true;
}

void SchedulerProcess::request(const core::Caller& caller, pb::Envelope envelope,
                               OnReply on_reply) {
  if (!scheduler_ || paused_at_) return;
  if (world().tracing()) world().trace(name(), "is asked " + envelope.ShortDebugString());
  const ConnectionId connection = network_.new_id();
  clients_[connection] = std::move(on_reply);
  if (envelope.has_show_job()) expected_.emplace(connection, answers_.expect(envelope.show_job()));
  envelope.set_protocol(pb::PROTOCOL_CURRENT);
  scheduler_->on_connected(connection, caller);
  // Some clients have other requests open, so that this one is not urgent.
  driver_->on_message({connection, std::move(envelope)},
                      world().one_in(4) ? state::Urgency::normal : state::Urgency::urgent);
}

void SchedulerProcess::reply(ConnectionId connection, const pb::Envelope& answer) {
  const auto client = clients_.extract(connection);
  if (!client) return;
  if (world().tracing()) world().trace(name(), "replies " + answer.ShortDebugString());
  if (const auto expected = expected_.extract(connection)) {
    ++world().outcome.tally.work[kShowsChecked];
    answers_.check(expected.mapped(), answer, store());
  }
  answers_.note_answer(answer);
  if (client.mapped()) client.mapped()(answer);
}

/// Now and then the process is busy before it gets to its inbox, so that a backlog forms.
void SchedulerProcess::call_after(Duration delay, std::function<void()> callback) {
  const bool is_inbox = delay == Duration(0);
  if (!is_inbox) ++world().outcome.tally.work[kDeferralTimers];
  if (is_inbox && world().one_in(4)) delay = world().up_to(100ms);
  later(delay, [this, is_inbox, callback = std::move(callback)] {
    when_running([this, is_inbox, callback] {
      is_processing_inbox_ = is_inbox;
      callback();
      is_processing_inbox_ = false;
    });
  });
}

void SchedulerProcess::on_step(core::SchedulerStep& step) {
  // The books decide who may own what, so a mistake in them counts against the first promise.
  if (scheduler_ && world().outcome.breaches.empty()) {
    for (std::string& found : scheduler_->find_inconsistencies())
      world().outcome.breaches.push_back({1, std::move(found)});
  }
  for (const auto& action : step.actions) {
    if (!acknowledges_node(action)) continue;
    const auto node = nodes_.find(std::get<core::Send>(action).connection);
    if (node != nodes_.end()) end_silence(node->second);
  }
  Daemon::on_step(step);
}

/// While a sync is under way, an event can release only what bypasses the group commit.
void SchedulerProcess::perform(std::vector<core::SchedulerAction> actions) {
  if (is_processing_inbox_ && is_syncing())
    world().outcome.tally.work[kShowsBypassing] += actions.size();
  Daemon::perform(std::move(actions));
}

std::optional<ConnectionId> SchedulerProcess::accept(Endpoint& node, const std::string& name) {
  if (!scheduler_ || paused_at_) return std::nullopt;
  const auto connection = network_.connect(node, *this);
  if (!connection) return std::nullopt;
  nodes_[*connection] = name;
  open_connections_.insert(*connection);
  scheduler_->on_connected(*connection, kAdmin);
  return connection;
}

void SchedulerProcess::on_message(ConnectionId connection, pb::Envelope envelope) {
  if (!open_connections_.contains(connection)) return;
  if (world().tracing() && !envelope.has_heartbeat()) {
    world().trace(name(),
                  fmt::format("from {}: {}", nodes_.at(connection), envelope.ShortDebugString()));
  }
  driver_->on_message({connection, std::move(envelope)}, state::Urgency::normal);
}

void SchedulerProcess::on_closed(ConnectionId connection) {
  if (open_connections_.erase(connection) > 0) driver_->on_disconnected(connection);
}

/// Notes how long the node was not heard. The gaps between heartbeats are left out, since they
/// excuse nothing.
void SchedulerProcess::end_silence(const std::string& node) {
  const std::int64_t end = world().now();
  const auto since = std::exchange(last_answered_.try_emplace(node, end).first->second, end);
  if (Duration(end - since) > core::kSilenceLimit || since == end - uptime().count()) {
    world().note({.kind = Kind::silence, .when = {since, end}, .node = node});
  }
}

void SchedulerProcess::finish() {
  end_pause();
  for (const auto& [node, time] : last_answered_) end_silence(node);
}

void SchedulerProcess::carry_out(core::SchedulerAction& action) {
  if (auto* send = std::get_if<core::Send>(&action)) {
    if (clients_.contains(send->connection)) {
      reply(send->connection, send->envelope);
    } else {
      network_.send(*this, std::move(*send));
    }
  } else if (const auto* closing = std::get_if<core::Close>(&action)) {
    network_.close(*this, closing->connection);
  } else if (const auto* entry = std::get_if<core::Log>(&action)) {
    world().log(name(), *entry);
  } else if (const auto* backup = std::get_if<core::BackUp>(&action)) {
    reply(backup->query.connection, backup->query.request);
  } else if (const auto* question = std::get_if<core::Question>(&action)) {
    core::Lookup lookup = core::answer(store(), *question);
    if (auto* attempts = std::get_if<core::AttemptsFound>(&lookup);
        attempts != nullptr && world().planted(Bug::ignore_late_results))
      attempts->found = std::nullopt;
    deliver(lookup);
  } else {
    answer_from_store(std::get<core::Query>(action));
  }
}

void SchedulerProcess::answer_from_store(const core::Query& query) {
  const bool is_stale = world().planted(Bug::show_from_stale_store) && query.request.has_show_job();
  const core::Answer answer = core::answer(is_stale ? stale_store_ : store(), query);
  if (is_stale) stale_store_ = store();
  if (const auto* send = std::get_if<core::Send>(&answer)) {
    reply(send->connection, send->envelope);
  } else {
    deliver(std::get<core::Lookup>(answer));
  }
}

/// A reply goes out at once, but what is for the scheduler reaches it some time after the read.
void SchedulerProcess::deliver(const core::Lookup& lookup) {
  later(world().latency(), [this, lookup] {
    when_running([this, lookup] {
      if (scheduler_) apply(scheduler_->on_lookup(lookup, now()));
    });
  });
}

bool SchedulerProcess::skips_sync(const core::SchedulerAction& action) const {
  if (const auto* query = std::get_if<core::Query>(&action)) {
    return query->request.has_show_job() &&
           world().planted(query->request.show_job().wait() ? Bug::end_wait_before_store
                                                            : Bug::show_before_store);
  }
  const auto* send = std::get_if<core::Send>(&action);
  // All messages to a node skip the sync together, or the node would see gaps and hang up.
  return send != nullptr &&
         world().planted(nodes_.contains(send->connection) ? Bug::launch_before_store
                                                           : Bug::acknowledge_before_store);
}

}  // namespace berth::sim
