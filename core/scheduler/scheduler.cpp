#include "core/scheduler/scheduler.hpp"

#include "core/job_spec.hpp"

namespace berth::core {

Scheduler::Scheduler(SchedulerSettings settings, std::unique_ptr<PlacementPolicy> policy)
    : settings_(settings), policy_(std::move(policy)) {}

Result<Scheduler> Scheduler::restore(SchedulerSettings settings,
                                     std::unique_ptr<PlacementPolicy> policy,
                                     std::span<const pb::Record> records) {
  Scheduler scheduler(settings, std::move(policy));
  for (const auto& record : records) {
    if (record.has_cluster()) {
      scheduler.cluster_ = record.cluster();
    } else if (record.has_restore()) {
      scheduler.restore_ = record.restore();
    } else if (record.node().removed()) {
      scheduler.removed_nodes_[record.node().name()] = record.node();
    } else if (record.has_node()) {
      Node& node = scheduler.nodes_[record.node().name()];
      node.record = record.node();
      apply_drains(node);
      scheduler.sizes_.add(node.record.status());
      scheduler.offline_.emplace(node.last_heard, node.record.name());
    } else if (record.has_request_key()) {
      const RequestKey key{record.request_key().uid(), record.request_key().key()};
      scheduler.request_keys_[key] = JobId{record.request_key().job()};
      scheduler.request_key_ages_.emplace_back(Duration(0), key);
    }
  }
  if (scheduler.cluster_.cluster_id().empty()) return fail("the cluster's record is missing");
  return scheduler.restore_jobs(records).map([&] { return std::move(scheduler); });
}

Result<> Scheduler::restore_jobs(std::span<const pb::Record> records) {
  std::map<std::uint64_t, const pb::JobRecord*> specs;
  for (const auto& record : records) {
    if (record.has_job()) specs[record.job().id()] = &record.job();
  }
  for (const auto& record : records) {
    if (!record.has_job_status()) continue;
    const auto& status = record.job_status();
    const auto spec = specs.find(status.id());
    if (spec == specs.end() || spec->second->spec().groups_size() != status.groups_size()) {
      return fail("job {} has a status but no matching description", status.id());
    }
    add_job(Job(*spec->second, status));
  }
  for (const auto& record : records) {
    if (!record.has_task()) continue;
    const auto& task = record.task();
    const auto job = jobs_.find(JobId{task.job()});
    if (job == jobs_.end() || task.group() >= job->second.group_count() ||
        task.attempts().empty() ||
        (!task.attempts().rbegin()->has_result() &&
         !nodes_.contains(task.attempts().rbegin()->node()))) {
      return fail("task {} of job {} belongs to no known job or node", task.index(), task.job());
    }
    job->second.restore_task(task);
  }
  for (const auto& [id, job] : jobs_) {
    for (const auto* attempt : job.open_attempts()) {
      nodes_.at(attempt->node()).capacity.hold(attempt->assignment());
    }
    enqueue(job);
  }
  return {};
}

void Scheduler::on_connected(ConnectionId connection, Caller caller) {
  peers_[connection].caller = std::move(caller);
}

SchedulerStep Scheduler::on_message(ConnectionId connection, pb::Envelope envelope, Now now) {
  now_ = now;
  const auto found = peers_.find(connection);
  if (found == peers_.end()) return {};
  Peer& peer = found->second;
  if (!peer.node.empty()) {
    handle_node_message(nodes_.at(peer.node), std::move(envelope));
  } else if (envelope.has_node_hello()) {
    handle_hello(connection, peer, envelope);
  } else {
    handle_request({connection, peer.caller, std::move(envelope), {}});
  }
  return finish_event();
}

SchedulerStep Scheduler::on_disconnected(ConnectionId connection, Now now) {
  now_ = now;
  const auto peer = peers_.extract(connection);
  if (!peer) return {};
  if (!peer.mapped().node.empty()) cut_off(nodes_.at(peer.mapped().node), "its connection closed");
  for (const JobId id : peer.mapped().awaited) {
    auto& queries = parked_[id];
    std::erase_if(queries, [&](const Query& query) { return query.connection == connection; });
    if (queries.empty()) parked_.erase(id);
  }
  return finish_event();
}

SchedulerStep Scheduler::on_tick(Now now) {
  now_ = now;
  if (disk_ == Disk::unwritable) return {};
  check_silence();
  expire_request_keys();
  return finish_event();
}

SchedulerStep Scheduler::on_disk(Disk disk, Now now) {
  now_ = now;
  if (std::exchange(disk_, disk) == disk) return {};
  log(disk == Disk::ok ? "the disk has room again"
                       : "the disk is full: new work is refused until there is room",
      disk != Disk::ok);
  room_changed_ = true;
  return finish_event();
}

Job& Scheduler::add_job(Job job) {
  Pending& pending = pending_[label_of(job.record().user())];
  ++pending.jobs;
  pending.bytes += job.record().ByteSizeLong();
  const JobId id = job.id();
  return jobs_.try_emplace(id, std::move(job)).first->second;
}

void Scheduler::write_cluster() {
  cluster_.set_written_at(now_.wall_ms);
  *put(step_.writes).mutable_cluster() = cluster_;
}

void Scheduler::dequeue(const Job& job) {
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    queue_.remove({job.id(), group}, job.demand(group));
  }
}

void Scheduler::enqueue(const Job& job) {
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (job.has_waiting_task(group)) queue_.add({job.id(), group}, job.demand(group));
  }
}

WaitQueue::Outcome Scheduler::place_one(GroupId group, const Demand& demand) {
  auto placement = disk_ == Disk::ok ? policy_->place(demand) : std::nullopt;
  if (!placement) return WaitQueue::Outcome::no_room;
  Job& job = jobs_.at(group.job);
  Node& node = nodes_.at(placement->node);
  const auto& attempt = job.begin_attempt(group.group, std::move(*placement), now_, step_.writes);
  // After a restore the node may have reported this id, with the devices of a forgotten pick.
  node.capacity.release(id_of(attempt.assignment()));
  node.capacity.hold(attempt.assignment());
  policy_->offer(node.record.name(), node.capacity);
  send_launch(node, job, attempt);
  changed_jobs_.insert(group.job);
  return job.has_waiting_task(group.group) ? WaitQueue::Outcome::placed_one
                                           : WaitQueue::Outcome::placed_last;
}

void Scheduler::end_attempt(Node& node, Job& job, ContainerId id, pb::ContainerResult result) {
  job.end_attempt(id, std::move(result), now_, step_.writes);
  enqueue(job);
  changed_jobs_.insert(job.id());
  node.capacity.release(id);
  publish(node);
}

std::string Scheduler::why_closed(const Node& node) {
  if (!node.link) return "is offline";
  for (const auto& drain : node.record.drains()) {
    if (drain.device().empty()) return "is " + describe(drain);
  }
  if (node.record.status().disk_full()) return "has a full disk";
  return node.record.status().discovering() ? "is still looking for its devices" : "";
}

void Scheduler::publish(Node& node) {
  if (why_closed(node).empty()) {
    policy_->offer(node.record.name(), node.capacity);
  } else {
    policy_->withdraw(node.record.name());
  }
  room_changed_ = true;
}

Job* Scheduler::job_with_open_attempt(const Node& node, ContainerId id) {
  const auto job = jobs_.find(id.job);
  if (job == jobs_.end()) return nullptr;
  const auto* attempt = job->second.open_attempt(id);
  return attempt != nullptr && attempt->node() == node.record.name() ? &job->second : nullptr;
}

/// Writes a changed job's status, and moves it to the history if it has ended.
void Scheduler::settle(JobId id) {
  const auto& status = jobs_.at(id).status();
  *put(step_.writes).mutable_job_status() = status;
  if (is_finished(status.state())) {
    cluster_.set_finished_jobs(cluster_.finished_jobs() + 1);
    write_cluster();
    auto& entry = *put(step_.writes).mutable_history_entry();
    entry.set_position(cluster_.finished_jobs());
    entry.set_job(number(id));
    log(fmt::format("job {} {}", number(id), state_name(status.state())));
    const auto& record = jobs_.at(id).record();
    const auto pending = pending_.find(label_of(record.user()));
    pending->second.bytes -= record.ByteSizeLong();
    if (--pending->second.jobs == 0) pending_.erase(pending);
    jobs_.erase(id);
  }
  wake_queries(id);
}

SchedulerStep Scheduler::finish_event() {
  if (std::exchange(room_changed_, false)) {
    queue_.drain([this](GroupId group, const Demand& demand) { return place_one(group, demand); });
  }
  for (const JobId id : std::exchange(changed_jobs_, {})) settle(id);
  return std::exchange(step_, {});
}

void Scheduler::log(std::string text, bool warning) {
  step_.actions.emplace_back(Log{warning, std::move(text)});
}

}  // namespace berth::core
