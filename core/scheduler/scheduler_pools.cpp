// Adds tasks to pools, and closes those whose owners have gone away.

#include "core/scheduler/api/request_hash.hpp"
#include "core/scheduler/scheduler.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

pb::Envelope fed(std::uint32_t first_index) {
  pb::Envelope reply;
  reply.mutable_fed()->set_first_index(first_index);
  return reply;
}

Expected<> check_tasks(const pb::Feed& request) {
  for (const auto& task : request.tasks()) {
    if (auto checked = check_command("a task", task.command(), task.environment()); !checked)
      return checked;
  }
  return {};
}

}  // namespace

void Scheduler::feed(Query query) {
  const pb::Feed& request = query.request.feed();
  const JobId id{request.job()};
  auto key = check_tasks(request).and_then(
      [&] { return request_key_of(query.caller, request.request_key()); });
  if (!key) {
    reply(query, failure(pb::Failure::INVALID, key.error().message));
    return;
  }
  // A key counts within one pool, and is never taken for that of a submission.
  if (!key->second.empty()) key->second.insert(0, fmt::format("{0}feed {1}{0}", '\0', number(id)));
  const std::uint64_t body_hash = hash_of(request);
  if (const auto known = request_keys_.find(*key); known != request_keys_.end()) {
    reply(query,
          refuse_other_body(known->second, body_hash).value_or(fed(known->second.first_index)));
    return;
  }
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || !found->second.is_open() ||
      !same_user(user_of(query.caller), found->second.record().user())) {
    ask_store(std::move(query), id);
    return;
  }
  if (disk_ != Disk::ok && !request.tasks().empty()) {
    reply(query, failure(pb::Failure::DISK_FULL,
                         "the scheduler's disk is full, so it takes no tasks until an admin makes "
                         "room"));
    return;
  }
  Job& job = found->second;
  if (auto refusal = refuse_bytes(job.account().user, TaskFeed::memory_of(request));
      refusal && !request.tasks().empty()) {
    reply(query, std::move(*refusal));
    return;
  }
  const auto first = job.feed(request, step_.writes);
  if (!first) {
    reply(query, failure(pb::Failure::LIMIT, first.error().message));
    return;
  }
  remember_request(*key, {id, *first, body_hash});
  if (request.close()) job.close("closed by its owner", now_);
  touch(job);
  reply(query, fed(*first));
}

void Scheduler::charge_pool(const Job& job) {
  if (!job.spec().has_pool()) return;
  Pending& pending = pending_.at(job.account().user);
  pending.bytes -= std::exchange(pending.pool_bytes[job.id()], job.queue_memory());
  pending.bytes += job.queue_memory();
}

void Scheduler::close_idle_pools() {
  for (auto next = pools_.begin(); next != pools_.end();) {
    const auto [id, changed] = *next++;
    const auto found = jobs_.find(id);
    if (found == jobs_.end() || !found->second.is_open()) {
      pools_.erase(id);
      continue;
    }
    Job& job = found->second;
    const Duration limit(job.spec().pool().idle_limit_ms());
    if (now_.uptime - changed < limit || ended_tasks(job.status()) < task_count(job.spec()))
      continue;
    job.close(fmt::format("it had nothing to run for {}", format_duration(limit)), now_);
    touch(job);
  }
}

}  // namespace berth::core
