#include "core/scheduler/scheduler.hpp"

#include "core/scheduler/api/bounds.hpp"
#include "core/scheduler/api/catalog.hpp"

namespace berth::core {

Scheduler::Scheduler(const SchedulerSettings& settings, std::unique_ptr<PlacementPolicy> policy)
    : lost_after_(settings.lost_after),
      max_pending_jobs_(settings.max_pending_jobs),
      max_pending_bytes_(settings.max_pending_bytes),
      policy_(std::move(policy)) {
  shares_.configure(settings.sharing);
}

void Scheduler::on_connected(ConnectionId connection, Caller caller) {
  peers_[connection].caller = std::move(caller);
}

SchedulerStep Scheduler::on_message(ConnectionId connection, pb::Envelope envelope, Now now) {
  std::vector<Message> messages;
  messages.push_back({connection, std::move(envelope)});
  return on_messages(std::move(messages), now);
}

SchedulerStep Scheduler::on_messages(std::vector<Message> messages, Now now) {
  now_ = now;
  std::vector<Message*> requests;
  for (Message& message : messages) {
    const auto peer = peers_.find(message.connection);
    if (peer == peers_.end()) continue;
    if (!peer->second.node.empty()) {
      handle_node_message(nodes_.at(peer->second.node), std::move(message.envelope));
    } else if (message.envelope.has_node_hello()) {
      force_into_bounds(message.envelope);
      handle_hello(message.connection, peer->second, message.envelope);
    } else {
      requests.push_back(&message);
    }
    tend_jobs();
  }
  for (Message* request : requests) {
    settle();
    // It may have become a node's since.
    const auto peer = peers_.find(request->connection);
    if (peer == peers_.end() || !peer->second.node.empty()) continue;
    Query query{request->connection, peer->second.caller, std::move(request->envelope), {}};
    if (const auto checked = check_bounds(query.request); !checked) {
      reply(query, failure(pb::Failure::INVALID, checked.error().message));
    } else {
      handle_request(std::move(query));
    }
  }
  return finish_event();
}

SchedulerStep Scheduler::on_disconnected(ConnectionId connection, Now now) {
  now_ = now;
  const auto peer = peers_.extract(connection);
  if (!peer) return {};
  if (!peer.mapped().node.empty()) cut_off(nodes_.at(peer.mapped().node), "its connection closed");
  for (const JobId id : peer.mapped().awaited) drop_parked(id, connection);
  return finish_event();
}

SchedulerStep Scheduler::on_lookup(Lookup lookup, Now now) {
  now_ = now;
  if (auto* submission = std::get_if<Query>(&lookup)) {
    handle_request(std::move(*submission));
  } else if (disk_ == Disk::unwritable) {
    return {};  // The next start asks again.
  } else if (auto* recalled = std::get_if<Recalled>(&lookup)) {
    take(std::move(*recalled));
  } else {
    take(std::get<JobEnded>(lookup));
  }
  return finish_event();
}

SchedulerStep Scheduler::on_tick(Now now) {
  now_ = now;
  if (disk_ == Disk::unwritable) return {};
  nodes_searched_ = 0;
  check_silence();
  ask_again();
  expire_request_keys();
  tokens_.expire(now_, step_.writes);
  close_idle_pools();
  detach_absent_readers();
  check_reservations();
  preempt_all_ = shares_.settings().preemption.enabled;
  return finish_event();
}

SchedulerStep Scheduler::on_revoked(const std::set<std::string>& serials, Now now) {
  now_ = now;
  tokens_.revoke_made_with(serials, step_.writes);
  // The next start is told again.
  if (disk_ == Disk::unwritable) step_.writes.clear();
  return finish_event();
}

SchedulerStep Scheduler::on_disk(Disk disk, Now now) {
  now_ = now;
  if (std::exchange(disk_, disk) == disk) return {};
  log(disk == Disk::ok ? "the disk has room again"
                       : "the disk is full: new work is refused until there is room",
      disk != Disk::ok);
  for (auto& [name, node] : nodes_) refresh(node);
  return finish_event();
}

SchedulerStep Scheduler::on_settings(const SchedulerSettings& settings, Now now) {
  now_ = now;
  lost_after_ = settings.lost_after;
  max_pending_jobs_ = settings.max_pending_jobs;
  max_pending_bytes_ = settings.max_pending_bytes;
  // What is promised may be beyond the new limits. It is reserved again where it is not.
  while (disk_ != Disk::unwritable && !reservations_.empty()) revoke(reservations_.begin()->first);
  shares_.configure(settings.sharing);
  review_priorities();
  for (auto& [name, node] : nodes_) refresh(node);
  ++cluster_version_;
  for (auto& [key, line] : queue_.lines()) {
    line.standing = &shares_.standing_of(line.claim);
    line.preempts_from = {};
  }
  return finish_event();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved into `jobs_`.
Job& Scheduler::add_job(Job job) {
  count_in(job);
  for (const auto& group : job.spec().groups()) {
    if (group.executors() == 0) policy_->observe(group.resources(), group.count());
  }
  for (const auto& executors : job.spec().executors())
    policy_->observe(executors.resources(), executors.count());
  const JobId id = job.id();
  if (job.is_open()) pools_[id] = now_.uptime;
  if (job.spec().attached()) attached_[id] = now_.uptime;
  if (job.status().state() == pb::RUNNING) statistics_.note_state(id, pb::RUNNING);
  if (const std::string name = registry_name(job); !name.empty()) registry_[name].insert(id);
  return jobs_.try_emplace(id, std::move(job)).first->second;
}

void Scheduler::touch(Job& job) {
  changed_jobs_.insert(job.id());
  for (const ContainerId id : job.take_evicted()) {
    ledger_.note_leaving(id);
    if (const auto* attempt = job.open_attempt(id)) send_stops(job, *attempt);
  }
  requeue(job);
  if (job.is_open()) pools_[job.id()] = now_.uptime;
  charge_pool(job);
  if (!job.spec().executors().empty()) jobs_to_tend_.insert(job.id());
  if (is_finished(job.status().state())) finished_jobs_.insert(job.id());
}

void Scheduler::write(Job& job) {
  job.write_status(now_, step_.writes);
  statistics_.note_state(job.id(), job.status().state());
}

void Scheduler::requeue(const Job& job) {
  for (const std::uint32_t claimant : job.claimants()) {
    const GroupId id{job.id(), claimant};
    Line::Entry entry{job.claims_waiting(claimant)};
    Claim claim = entry.waiting == 0 ? Claim() : job.claim(claimant);
    // Where such a task may go depends on the one before it.
    if (!claim.together.empty() || !claim.apart.empty()) {
      entry.waiting = 1;
      for (const auto& name : job.nodes_of(claimant, claim.apart.empty() ? 1 : SIZE_MAX)) {
        const pb::NodeStatus& node = nodes_.at(name).capacity.status();
        claim.joins = attribute_of(node, claim.together);
        if (!claim.apart.empty()) claim.avoids.insert(attribute_of(node, claim.apart));
      }
    }
    for (auto next = reservations_.begin(); next != reservations_.end();) {
      const auto& [serial, reservation] = *next++;
      if (reservation.owner() != id) continue;
      if (entry.reserved < entry.waiting && reservation.total() == claim.total) {
        ++entry.reserved;
      } else {
        drop_reservation(serial);
      }
    }
    if (entry.waiting == 0) {
      queue_.remove(id);
    } else {
      queue_.set(id, job.priority(), std::move(claim), entry, shares_);
    }
  }
}

/// A task in an executor is charged with that.
void Scheduler::charge(const Job& job, const pb::Attempt& attempt) {
  if (job.executors().contains(id_of(attempt.assignment().executor()))) return;
  ledger_.open(job.account(), attempt.assignment(), attempt.assigned_at(), shares_);
  if (const pb::JobSpec& spec = job.spec(); spec.time_limit_ms() != 0)
    ledger_.note_deadline(id_of(attempt.assignment()),
                          attempt.assigned_at() + spec.time_limit_ms() + spec.grace_ms());
}

void Scheduler::end_attempt(Node& node, Job& job, ContainerId id, pb::ContainerResult result) {
  ledger_.close(id,
                result.ended_at() == 0 ? now_.wall_ms : std::min(now_.wall_ms, result.ended_at()),
                shares_);
  job.end_attempt(id, std::move(result), now_, step_.writes);
  node.capacity.release(id);
  node.has_files.erase(id);
  publish(node);
  touch(job);
}

std::string Scheduler::why_closed(const Node& node) {
  if (!node.link) return "is offline";
  for (const auto& drain : node.record.drains()) {
    if (drain.device().empty()) return "is " + describe(drain);
  }
  if (node.record.status().disk_full()) return "has a full disk";
  if (!node.record.status().fault().empty())
    return "is out of service: " + node.record.status().fault();
  return node.record.status().discovering() ? "is still looking for its devices" : "";
}

void Scheduler::offer(Node& node) {
  const std::string& name = node.record.name();
  Reservation::Uncounted uncounted;
  for (const auto serial : node.reservations) {
    const auto stay_of = [this](ContainerId id) {
      const Ledger::Charge* charge = ledger_.find(id);
      return Reservation::Stay{charge == nullptr ? 0 : charge->since, ends_by(id)};
    };
    reservations_.at(serial).set_aside(name, node.capacity, stay_of, uncounted);
  }
  if (why_closed(node).empty()) {
    policy_->offer(name, node.capacity);
  } else {
    policy_->withdraw(name);
  }
}

void Scheduler::publish(Node& node) {
  offer(node);
  opened_.insert(node.record.name());
  retry_all_ = true;
}

/// The record keeps the status as the node gave it.
void Scheduler::refresh(Node& node) {
  policy_->withdraw(node.record.name());
  shares_.count_node(node.capacity.status(), -1);
  node.capacity.set_status(effective_status(shares_.settings(), node.record));
  shares_.count_node(node.capacity.status(), 1);
  has_personal_node_ = has_personal_node_ || node.capacity.status().has_only_uid();
  ++cluster_version_;
  ++reservations_version_;
  for (const auto& [id, executor] : node.capacity.executors()) {
    jobs_.at(id.job).note_change(id);
    jobs_to_tend_.insert(id.job);
  }
  publish(node);
}

Job* Scheduler::job_with_open_attempt(const Node& node, ContainerId id) {
  const auto job = jobs_.find(id.job);
  if (job == jobs_.end()) return nullptr;
  const auto* attempt = job->second.open_attempt(id);
  return attempt != nullptr && attempt->node() == node.record.name() ? &job->second : nullptr;
}

/// Moves a job that has ended to the history.
void Scheduler::retire(JobId id) {
  Job& job = jobs_.at(id);
  const pb::State state = job.status().state();
  job.note(pb::JobEvent::ENDED);
  write(job);
  cluster_.set_finished_jobs(cluster_.finished_jobs() + 1);
  cluster_changed_ = true;
  auto& entry = *put(step_.writes).mutable_history_entry();
  entry.set_position(cluster_.finished_jobs());
  entry.set_job(number(id));
  entry.set_user(job.account().user);
  entry.set_bytes(job.bytes());
  auto& outcome = *put(step_.writes).mutable_job_outcome();
  outcome.set_job(number(id));
  outcome.set_state(state);
  given_up_.outdate_recall(id);
  log(fmt::format("job {} {}", number(id), state_name(state)));
  count_out(job);
  if (const auto named = registry_.find(registry_name(job)); named != registry_.end()) {
    named->second.erase(id);
    if (named->second.empty()) registry_.erase(named);
  }
  if (dependents_.contains(id)) tell_dependents(id, job.status());
  jobs_.erase(id);
}

void Scheduler::tend_jobs() {
  while (disk_ != Disk::unwritable) {
    if (!oversized_.empty()) {
      fail_oversized(oversized_.extract(oversized_.begin()).value());
    } else if (!jobs_to_tend_.empty()) {
      tend_executors(jobs_.at(jobs_to_tend_.extract(jobs_to_tend_.begin()).value()));
    } else if (!finished_jobs_.empty()) {
      retire(finished_jobs_.extract(finished_jobs_.begin()).value());
    } else {
      break;
    }
  }
}

/// Works until nothing more follows. Executors and dependents come before the queue, so that all
/// the room and all the claims of an event meet.
void Scheduler::settle() {
  tend_jobs();
  while (disk_ == Disk::ok && (retry_all_ || preempt_all_ || queue_.has_fresh())) {
    dispatch();
    tend_jobs();
  }
  queue_.sweep();
}

SchedulerStep Scheduler::finish_event() {
  settle();
  if (std::exchange(cluster_changed_, false)) {
    cluster_.set_written_at(now_.wall_ms);
    *put(step_.writes).mutable_cluster() = cluster_;
  }
  ledger_.flush(step_.writes);
  for (const JobId id : std::exchange(changed_jobs_, {})) {
    if (const auto job = jobs_.find(id); job != jobs_.end()) write(job->second);
    wake_queries(id);
  }
  return std::exchange(step_, {});
}

void Scheduler::log(std::string text, bool warning) {
  step_.actions.emplace_back(Log{warning, std::move(text)});
}

}  // namespace berth::core
