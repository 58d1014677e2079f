#include "core/job_spec.hpp"
#include "core/scheduler/explain.hpp"
#include "core/scheduler/scheduler.hpp"

namespace berth::core {
namespace {

/// Longer than any client goes on repeating a submission.
constexpr Duration kRequestKeyLife = std::chrono::minutes(15);
constexpr std::size_t kMaxRequestKeyBytes = 128;

bool must_wait(const Job& job, const pb::Envelope& request) {
  if (request.has_show_job()) return request.show_job().wait();
  const auto& read = request.read_output();
  return read.follow() && job.may_yet_begin(id_of(read.container()));
}

pb::Envelope submitted(JobId id, bool waiting) {
  pb::Envelope reply;
  reply.mutable_submitted()->set_job(number(id));
  reply.mutable_submitted()->set_waiting(waiting);
  return reply;
}

pb::Envelope disk_full() {
  return failure(
      pb::Failure::DISK_FULL,
      "the scheduler's disk is full, so nothing was done; running jobs go on, and service "
      "resumes when an admin makes room");
}

std::string hold_reason(const Job& job, const std::string& unconfirmed_nodes) {
  if (!unconfirmed_nodes.empty()) {
    return fmt::format("held: {} has not reported since the restore, and may be running it",
                       unconfirmed_nodes);
  }
  return fmt::format(
      job.record().outline_only()
          ? fmt::runtime("held: it is newer than the restored store, and no node has reported some "
                         "of its tasks; 'berth release {}' declares those lost")
          : fmt::runtime("held: it was unfinished in the restored store, and may have run since; "
                         "an admin can start it with 'berth release {}'"),
      number(job.id()));
}

}  // namespace

void Scheduler::reply(const Query& query, pb::Envelope envelope) {
  step_.actions.emplace_back(reply_to(query, std::move(envelope)));
}

std::optional<pb::Envelope> Scheduler::refuse_request(const Query& query) const {
  const auto& request = query.request;
  if (request.protocol() != pb::PROTOCOL_CURRENT) {
    return failure(
        pb::Failure::INVALID,
        fmt::format("the client speaks protocol {} and the scheduler {}; use programs of "
                    "one release",
                    request.protocol(), static_cast<int>(pb::PROTOCOL_CURRENT)));
  }
  if (query.caller.node) {
    return failure(
        pb::Failure::DENIED,
        "a node's certificate is only for that node's manager; use a user's or an admin's");
  }
  const bool for_admins = request.has_drain() || request.has_remove_node() ||
                          request.has_release() || request.has_backup();
  if (for_admins && !query.caller.admin) {
    return failure(pb::Failure::DENIED,
                   "only an admin may do this: root, the scheduler's own user, or the holder of an "
                   "admin's certificate");
  }
  if (disk_ == Disk::unwritable && (for_admins || request.has_cancel())) return disk_full();
  return std::nullopt;
}

void Scheduler::handle_request(Query query) {
  auto& request = query.request;
  if (auto refusal = refuse_request(query)) {
    reply(query, std::move(*refusal));
  } else if (request.has_submit()) {
    reply(query, submit(query.caller, std::move(*request.mutable_submit())));
  } else if (request.has_cancel()) {
    cancel(std::move(query));
  } else if (request.has_show_job() || request.has_read_output()) {
    const JobId id{request.has_show_job() ? request.show_job().job()
                                          : request.read_output().container().job()};
    park_or_ask(std::move(query), id);
  } else if (request.has_list_jobs() && request.list_jobs().finished()) {
    step_.actions.emplace_back(std::move(query));
  } else if (request.has_list_jobs()) {
    reply(query, list_unfinished(request.list_jobs()));
  } else if (request.has_list_nodes()) {
    reply(query, list_nodes());
  } else if (request.has_remove_node()) {
    reply(query, remove_node(request.remove_node()));
  } else if (request.has_drain()) {
    reply(query, drain(query.caller, request.drain()));
  } else if (request.has_release()) {
    release(std::move(query));
  } else if (request.has_backup()) {
    back_up(std::move(query));
  } else {
    reply(query,
          failure(pb::Failure::INVALID, "this scheduler does not know the request; upgrade it"));
  }
}

std::optional<pb::Envelope> Scheduler::refuse_job(const Caller& caller, const pb::JobSpec& spec,
                                                  bool queue_anyway) const {
  if (disk_ != Disk::ok) return disk_full();
  if (const auto own = pending_.find(label_of(user_of(caller))); own != pending_.end()) {
    if (own->second.jobs >= settings_.max_pending_jobs) {
      return failure(
          pb::Failure::LIMIT,
          fmt::format("{} has {} unfinished jobs, which is the scheduler's max_pending_jobs; wait "
                      "for some, or submit many tasks as one --array",
                      own->first, own->second.jobs));
    }
    if (own->second.bytes + spec.ByteSizeLong() > kMaxPendingBytes) {
      return failure(pb::Failure::LIMIT,
                     fmt::format("the commands and environments of the unfinished jobs of {} have "
                                 "reached the limit of {}; wait "
                                 "for some, or submit many tasks as one --array",
                                 own->first, format_size(kMaxPendingBytes)));
    }
  }
  for (const auto& group : spec.groups()) {
    const auto fits = sizes_.could_hold({group.resources(), caller.uid, caller.name});
    if (!fits && !queue_anyway) {
      return failure(
          sizes_.shuts_out(caller.uid, caller.name) ? pb::Failure::DENIED : pb::Failure::NEVER_FITS,
          fits.error());
    }
  }
  return std::nullopt;
}

pb::Envelope Scheduler::submit(const Caller& caller, pb::Submit request) {
  RequestKey key{caller.uid, request.request_key()};
  // Users with certificates share one uid.
  if (caller.remote && !key.second.empty()) key.second.insert(0, caller.name + '\0');
  if (request.request_key().size() > kMaxRequestKeyBytes) {
    return failure(pb::Failure::INVALID,
                   fmt::format("a request key has at most {} bytes", kMaxRequestKeyBytes));
  }
  if (const auto known = request_keys_.find(key); known != request_keys_.end()) {
    return submitted(known->second, false);
  }
  auto spec = normalize(std::move(*request.mutable_spec()));
  if (!spec) return failure(pb::Failure::INVALID, spec.error());
  if (auto refusal = refuse_job(caller, *spec, request.queue_anyway())) return std::move(*refusal);

  cluster_.set_last_job_id(cluster_.last_job_id() + 1);
  write_cluster();
  const JobId id{cluster_.last_job_id()};
  pb::JobRecord record;
  record.set_id(number(id));
  *record.mutable_user() = user_of(caller);
  record.set_submitted_at(now_.wall_ms);
  *record.mutable_spec() = std::move(*spec);
  *put(step_.writes).mutable_job() = record;
  if (!key.second.empty()) {
    auto& stored = *put(step_.writes).mutable_request_key();
    stored.set_uid(key.first);
    stored.set_key(key.second);
    stored.set_job(number(id));
    request_keys_[key] = id;
    request_key_ages_.emplace_back(now_.uptime, key);
  }

  const Job& job = add_job(Job(std::move(record)));
  changed_jobs_.insert(id);
  enqueue(job);
  bool waiting = false;
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    queue_.drain(job.demand(group),
                 [this](GroupId next, const Demand& demand) { return place_one(next, demand); });
    waiting = waiting || job.has_waiting_task(group);
  }
  return submitted(id, waiting);
}

void Scheduler::expire_request_keys() {
  while (!request_key_ages_.empty() &&
         now_.uptime - request_key_ages_.front().first > kRequestKeyLife) {
    const RequestKey& key = request_key_ages_.front().second;
    auto& stored = *erase(step_.writes).mutable_request_key();
    stored.set_uid(key.first);
    stored.set_key(key.second);
    request_keys_.erase(key);
    request_key_ages_.pop_front();
  }
}

void Scheduler::cancel(Query query) {
  const JobId id{query.request.cancel().job()};
  const auto found = jobs_.find(id);
  if (found != jobs_.end() && may_control(query.caller, found->second.record().user())) {
    Job& job = found->second;
    dequeue(job);
    if (job.record().outline_only() && !job.status().has_stop()) {
      restore_.add_accounted_for(number(id));
      *put(step_.writes).mutable_restore() = restore_;
    }
    job.cancel(query.request.cancel().manner(),
               same_user(user_of(query.caller), job.record().user()), now_, step_.writes);
    for (const auto* attempt : job.open_attempts()) {
      send_stop(nodes_.at(attempt->node()), id_of(attempt->assignment()), job.status().stop());
    }
    changed_jobs_.insert(id);
  }
  if (found == jobs_.end()) stop_strays(id, query.caller);
  ask_store(std::move(query), id);
}

/// Containers that are left alone for want of a job can still be cancelled by their job's id.
void Scheduler::stop_strays(JobId id, const Caller& caller) {
  if (!caller.admin) return;
  for (auto& [name, node] : nodes_) {
    const auto& held = node.capacity.held();
    for (auto stray = held.lower_bound({id}); stray != held.end() && stray->first.job == id;
         ++stray) {
      log(fmt::format("killing container {} on {}, which belongs to no unfinished job",
                      to_string(stray->first), name),
          true);
      fence(node, stray->first);
      *put(step_.writes).mutable_node() = node.record;
    }
  }
}

void Scheduler::park_or_ask(Query query, JobId id) {
  const auto job = jobs_.find(id);
  if (job != jobs_.end() && must_wait(job->second, query.request)) {
    peers_.at(query.connection).awaited.insert(id);
    parked_[id].push_back(std::move(query));
  } else {
    ask_store(std::move(query), id);
  }
}

void Scheduler::ask_store(Query query, JobId id) {
  const auto job = jobs_.find(id);
  if (job != jobs_.end() && !query.request.has_read_output()) {
    std::map<std::string, std::string> shortages;
    query.live_reason = live_reason(job->second, shortages);
  }
  step_.actions.emplace_back(std::move(query));
}

void Scheduler::wake_queries(JobId id) {
  auto parked = parked_.extract(id);
  if (!parked) return;
  for (const auto& query : parked.mapped()) peers_.at(query.connection).awaited.erase(id);
  for (auto& query : parked.mapped()) park_or_ask(std::move(query), id);
}

std::string Scheduler::live_reason(const Job& job,
                                   std::map<std::string, std::string>& shortages) const {
  if (disk_ == Disk::unwritable) return "the scheduler's disk is full, so this is as last stored";
  const auto attempts = job.open_attempts();
  for (const auto* attempt : attempts) {
    if (!nodes_.at(attempt->node()).link) {
      return fmt::format("{} is offline; its work is given up after {} of silence", attempt->node(),
                         format_duration(settings_.lost_after));
    }
  }
  if (job.status().has_stop()) {
    return job.status().stop().has_grace_ms() ? job.status().reason() + "; waiting for it to stop"
                                              : "it was sent SIGINT";
  }
  if (job.status().held() && job.has_unplaced_task()) return hold_reason(job, unconfirmed_nodes());
  for (std::uint32_t group = 0; group < job.group_count(); ++group) {
    if (!job.has_waiting_task(group)) continue;
    if (disk_ != Disk::ok) return "the scheduler's disk is full; it starts when there is room";
    const Demand demand = job.demand(group);
    std::string& text = shortages[key_of(demand)];
    if (!text.empty()) return text;
    if (const auto fits = sizes_.could_hold(demand); !fits) return text = fits.error();
    Shortage shortage(demand);
    for (const auto& [name, node] : nodes_) {
      shortage.add_node(name, node.capacity, why_closed(node));
    }
    return text = shortage.describe();
  }
  if (job.status().running() == 0 && !attempts.empty()) {
    return "starting on " + attempts.front()->node();
  }
  return {};
}

pb::Envelope Scheduler::list_unfinished(const pb::ListJobs& request) const {
  pb::Envelope reply;
  auto& page = *reply.mutable_job_list();
  std::map<std::string, std::string> shortages;
  for (auto entry = std::reverse_iterator(jobs_.lower_bound(listing_bound(request)));
       entry != jobs_.rend(); ++entry) {
    pb::JobStatus status = entry->second.status();
    status.set_reason(live_reason(entry->second, shortages));
    if (!add_to_page(page, request, entry->second.record(), status)) break;
  }
  return reply;
}

pb::NodeView Scheduler::view_of(const Node& node) {
  pb::NodeView view;
  view.set_name(node.record.name());
  view.set_online(node.link.has_value());
  *view.mutable_status() = node.capacity.status();
  *view.mutable_drains() = node.record.drains();
  for (const auto& [id, assignment] : node.capacity.held()) *view.add_assignments() = assignment;
  return view;
}

pb::Envelope Scheduler::list_nodes() const {
  pb::Envelope reply;
  auto& list = *reply.mutable_node_list();
  for (const auto& [name, node] : nodes_) *list.add_nodes() = view_of(node);
  return reply;
}

SchedulerStep Scheduler::on_output_route(OutputRoute route, Now now) {
  now_ = now;
  const auto node = nodes_.find(route.node);
  if (node != nodes_.end() && node->second.link) {
    pb::Envelope relayed = route.query.request;
    relayed.set_request_id(++last_relay_id_);
    send(node->second, std::move(relayed));
    node->second.relayed.emplace(last_relay_id_, std::move(route.query));
  } else {
    // Nobody should wait for the output of an attempt that was given up.
    const auto code = route.attempt_lost || node == nodes_.end() ? pb::Failure::OUTPUT_GONE
                                                                 : pb::Failure::UNAVAILABLE;
    reply(route.query,
          failure(code, fmt::format("the output is on {}, which is offline", route.node)));
  }
  return finish_event();
}

}  // namespace berth::core
