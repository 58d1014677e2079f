// Routes clients' requests, and cancels, holds and releases jobs.

#include "core/scheduler/scheduler.hpp"

namespace berth::core {
namespace {

bool must_wait(const Job& job, const pb::Envelope& request) {
  if (request.has_show_job()) return request.show_job().wait();
  if (request.has_read_events())
    return request.read_events().follow() && job.status().events() <= request.read_events().after();
  return (request.read_output().follow() || request.has_send_input()) &&
         job.may_yet_begin(id_of(container_of(request)));
}

pb::Envelope for_admins_only() {
  return failure(pb::Failure::DENIED,
                 "only an admin may do this: root, the scheduler's own user, or the holder of an "
                 "admin's certificate");
}

}  // namespace

pb::Envelope Scheduler::disk_full() {
  return failure(
      pb::Failure::DISK_FULL,
      "the scheduler's disk is full, so nothing was done; running jobs go on, and service "
      "resumes when an admin makes room");
}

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
                          request.has_backup() || request.has_label() || request.has_reload();
  if (for_admins && !query.caller.admin) return for_admins_only();
  const bool writes = for_admins || request.has_cancel() || request.has_release() ||
                      request.has_hold_job() || request.has_feed() || request.has_add_token() ||
                      request.has_revoke_token();
  if (disk_ == Disk::unwritable && writes) return disk_full();
  return std::nullopt;
}

void Scheduler::handle_request(Query query) {
  auto& request = query.request;
  if (request.has_token()) {
    const auto holder = tokens_.holder_of(request.token(), query.caller, now_);
    if (!holder) {
      reply(query, failure(pb::Failure::UNAUTHENTICATED, holder.error().message));
      return;
    }
    query.caller = *holder;
    query.caller.groups = {request.groups().begin(), request.groups().end()};
    request.clear_token();
    request.clear_groups();
  }
  if (auto refusal = refuse_request(query)) {
    reply(query, std::move(*refusal));
  } else if (auto answer = answer_at_once(query)) {
    reply(query, std::move(*answer));
  } else if (request.has_cancel()) {
    cancel(std::move(query));
  } else if (request.has_show_job() || request.has_read_output() || request.has_read_events() ||
             request.has_send_input() || request.has_exec() || request.has_read_files()) {
    const JobId id = subject_of(request);
    park_or_ask(std::move(query), id);
  } else if (request.has_list_jobs() || request.has_reload() || request.has_submit()) {
    step_.actions.emplace_back(std::move(query));
  } else if (request.has_feed()) {
    feed(std::move(query));
  } else if (request.has_hold_job()) {
    hold(std::move(query));
  } else if (request.has_release()) {
    release(std::move(query));
  } else if (request.has_backup()) {
    back_up(std::move(query));
  } else {
    reply(query,
          failure(pb::Failure::INVALID, "this scheduler does not know the request; upgrade it"));
  }
}

/// Nothing for a request that needs the store, a node or time.
std::optional<pb::Envelope> Scheduler::answer_at_once(Query& query) {
  auto& request = query.request;
  const Caller& caller = query.caller;
  switch (request.body_case()) {
    case pb::Envelope::kSubmit:
      if (awaits_finished_job(query)) return std::nullopt;
      return submit(caller, std::move(*request.mutable_submit()));
    case pb::Envelope::kListJobs:
      if (request.list_jobs().finished()) return std::nullopt;
      return list_unfinished(query);
    case pb::Envelope::kListNodes:
      return list_nodes(caller, request.list_nodes());
    case pb::Envelope::kListQueues:
      return list_queues(caller);
    case pb::Envelope::kListEndpoints:
      return list_endpoints(caller, request.list_endpoints());
    case pb::Envelope::kListUsage: {
      pb::Envelope answer;
      *answer.mutable_usage_list() = ledger_.usage(now_.wall_ms, shares_.settings());
      return answer;
    }
    case pb::Envelope::kGetStats:
      return stats(caller);
    case pb::Envelope::kLabel:
      return label(request.label());
    case pb::Envelope::kRemoveNode:
      return remove_node(request.remove_node());
    case pb::Envelope::kDrain:
      return drain(caller, request.drain());
    case pb::Envelope::kAddToken:
      return tokens_.add(caller, request.add_token(), now_, step_.writes);
    case pb::Envelope::kListTokens:
      return tokens_.list(caller);
    case pb::Envelope::kRevokeToken:
      return tokens_.revoke(caller, request.revoke_token().id(), step_.writes);
    default:
      return std::nullopt;
  }
}

void Scheduler::cancel(Query query) {
  const JobId id{query.request.cancel().job()};
  const auto found = jobs_.find(id);
  if (found != jobs_.end() && may_control(query.caller, found->second.record().user())) {
    Job& job = found->second;
    if (job.record().outline_only() && !job.status().has_stop()) {
      restore_.add_accounted_for(number(id));
      *put(step_.writes).mutable_restore() = restore_;
    }
    const bool by_owner = same_user(user_of(query.caller), job.record().user());
    job.cancel(query.request.cancel().manner(),
               by_owner ? "cancelled by its owner" : "cancelled by an admin", now_, step_.writes);
    for (const auto* attempt : job.open_attempts()) send_stops(job, *attempt);
    note_leaving(job);
    touch(job);
    retry_all_ = true;  // Others may have waited behind it.
    if (!given_up_.reported(id).empty()) weigh_returns(id);
  }
  if (found == jobs_.end() && given_up_.node_of(id) != nullptr) {
    given_up_.park_cancel(id, std::move(query));
    weigh_returns(id);
    return;
  }
  if (found == jobs_.end()) stop_strays(id, query.caller);
  ask_store(std::move(query), id);
}

void Scheduler::hold(Query query) {
  const JobId id{query.request.hold_job().job()};
  const auto found = jobs_.find(id);
  if (found != jobs_.end() && may_control(query.caller, found->second.record().user())) {
    Job& job = found->second;
    pb::Hold hold;
    hold.set_by(label_of(user_of(query.caller)));
    hold.set_by_owner(same_user(user_of(query.caller), job.record().user()));
    if (!job.status().has_stop() && (!job.status().has_hold() || !hold.by_owner()))
      job.set_hold(std::move(hold));
    touch(job);
    retry_all_ = true;
  }
  ask_store(std::move(query), id);
}

void Scheduler::release(Query query) {
  const JobId id{query.request.release().job()};
  const auto found = jobs_.find(id);
  if (found != jobs_.end() && may_control(query.caller, found->second.record().user())) {
    Job& job = found->second;
    const pb::JobStatus& status = job.status();
    const std::string nodes =
        status.held() && !query.request.release().force() ? unconfirmed_nodes() : "";
    if (!query.caller.admin &&
        (status.held() || (status.has_hold() && !status.hold().by_owner()))) {
      reply(query, for_admins_only());
      return;
    }
    if (!nodes.empty()) {
      reply(query, failure(pb::Failure::UNAVAILABLE,
                           fmt::format("{} has not reported since the restore, and may be running "
                                       "job {}; wait for it, remove it, or give --force",
                                       nodes, number(id))));
      return;
    }
    if (status.held() || status.has_hold())
      log(fmt::format("job {} is released by {}", number(id), label_of(user_of(query.caller))));
    job.set_hold(std::nullopt);
    if (status.held()) job.lift_quarantine(now_, step_.writes);
    touch(job);
  }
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
    park(std::move(query), id);
  } else if (job == jobs_.end() || !relay_to_container(query, job->second)) {
    ask_store(std::move(query), id);
  }
}

/// Input is checked first, so that nothing waits which would be refused in the end.
void Scheduler::park(Query query, JobId id) {
  const pb::User user = user_of(query.caller);
  if (const Job& job = jobs_.at(id); query.request.has_send_input()) {
    if (!same_user(user, job.record().user())) {
      ask_store(std::move(query), id);
      return;
    }
    if (auto refusal = refuse_relay(query.request, job.spec())) {
      reply(query, std::move(*refusal));
      return;
    }
  }
  const std::size_t bytes = sizeof(Parked) + query.request.SpaceUsedLong();
  const std::string label = label_of(user);
  if (const auto own = parked_bytes_.find(label);
      bytes + (own == parked_bytes_.end() ? 0 : own->second) > kMaxParkedBytes) {
    reply(query, failure(pb::Failure::LIMIT,
                         fmt::format("the requests of {} that wait for jobs have reached the limit "
                                     "of {}; end some of the programs that wait",
                                     label, format_size(kMaxParkedBytes))));
    return;
  }
  parked_bytes_[label] += bytes;
  peers_.at(query.connection).awaited.insert(id);
  parked_[id].push_back({std::move(query), bytes});
}

void Scheduler::uncharge(const Parked& parked) {
  const auto own = parked_bytes_.find(label_of(user_of(parked.query.caller)));
  own->second -= parked.bytes;
  if (own->second == 0) parked_bytes_.erase(own);
}

void Scheduler::drop_parked(JobId id, ConnectionId connection) {
  auto& all = parked_[id];
  const auto is_dropped = [&](const Parked& parked) {
    return parked.query.connection == connection;
  };
  for (const Parked& parked : all) {
    if (is_dropped(parked)) uncharge(parked);
  }
  std::erase_if(all, is_dropped);
  if (all.empty()) parked_.erase(id);
}

void Scheduler::ask_store(Query query, JobId id) {
  settle();
  const auto job = jobs_.find(id);
  if (job != jobs_.end() && !query.request.has_read_output() && !query.request.has_read_events()) {
    Shortages shortages;
    add_outlook(job->second, query.caller, shortages, *query.live.mutable_status());
    for (const auto& [made, executor] : job->second.executors())
      *query.live.add_executors() = executor;
    for (auto& endpoint : endpoints_of(job->second))
      *query.live.add_endpoints() = std::move(endpoint);
  }
  step_.actions.emplace_back(std::move(query));
}

void Scheduler::wake_queries(JobId id) {
  auto parked = parked_.extract(id);
  if (!parked) return;
  for (const Parked& woken : parked.mapped()) {
    peers_.at(woken.query.connection).awaited.erase(id);
    uncharge(woken);
  }
  for (Parked& woken : parked.mapped()) park_or_ask(std::move(woken.query), id);
}

}  // namespace berth::core
