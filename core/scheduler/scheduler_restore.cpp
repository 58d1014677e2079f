// Builds the scheduler's memory from its store.

#include <algorithm>

#include "core/scheduler/scheduler.hpp"

namespace berth::core {
namespace {

Scheduler::Describe describe_from(std::span<const pb::Record> records) {
  std::multimap<JobId, const pb::Record*> by_job;
  for (const auto& record : records) {
    if (record.has_job()) by_job.emplace(JobId{record.job().id()}, &record);
    if (record.has_job_files()) by_job.emplace(JobId{record.job_files().job()}, &record);
  }
  return [by_job = std::move(by_job)](JobId id) -> Expected<std::vector<pb::Record>> {
    std::vector<pb::Record> found;
    for (auto [next, end] = by_job.equal_range(id); next != end; ++next)
      found.push_back(*next->second);
    return found;
  };
}

}  // namespace

Expected<Scheduler> Scheduler::restore(const SchedulerSettings& settings,
                                       std::unique_ptr<PlacementPolicy> policy,
                                       std::span<const pb::Record> records,
                                       const Describe& describe) {
  Scheduler scheduler(settings, std::move(policy));
  for (const auto& record : records) {
    if (record.has_cluster()) {
      scheduler.cluster_ = record.cluster();
    } else if (record.has_restore()) {
      scheduler.restore_ = record.restore();
    } else if (record.node().removed()) {
      scheduler.removed_nodes_[record.node().name()] = record.node();
    } else if (record.has_node()) {
      Node& node = scheduler.nodes_.try_emplace(record.node().name()).first->second;
      node.record = record.node();
      scheduler.refresh(node);
      scheduler.sizes_.add(node.record.status());
      scheduler.offline_.emplace(node.filed_at, node.record.name());
    } else if (record.has_usage()) {
      scheduler.ledger_.restore(record.usage());
    } else if (record.has_token()) {
      scheduler.tokens_.restore(record.token());
    }
  }
  if (scheduler.cluster_.cluster_id().empty()) return fail("the cluster's record is missing");
  for (const auto& [name, node] : scheduler.nodes_) {
    for (const auto& ref : node.record.given_up())
      scheduler.given_up_.add(id_of(ref), name, scheduler.is_unconfirmed(node));
  }
  scheduler.restore_request_keys(records);
  return scheduler.restore_jobs(records, describe ? describe : describe_from(records))
      .and_then([&] { return scheduler.restore_tasks(records); })
      .and_then([&] { return scheduler.restore_holdings(records); })
      .map([&] { return std::move(scheduler); });
}

/// Their ages are not stored, so their jobs' ids put them in order.
void Scheduler::restore_request_keys(std::span<const pb::Record> records) {
  std::vector<std::pair<std::uint64_t, const pb::RequestKey*>> by_job;
  for (const auto& record : records) {
    if (!record.has_request_key()) continue;
    const auto& stored = record.request_key();
    request_keys_.emplace(RequestKey{stored.uid(), stored.key()},
                          Request{JobId{stored.job()}, stored.first_index(), stored.body_hash()});
    by_job.emplace_back(stored.job(), &stored);
  }
  std::ranges::stable_sort(by_job, {}, [](const auto& entry) { return entry.first; });
  for (const auto& [job, stored] : by_job) {
    const RequestKey key{stored->uid(), stored->key()};
    request_key_ages_[owner_of(key)].emplace_back(Duration(0), key);
  }
}

Expected<> Scheduler::restore_jobs(std::span<const pb::Record> records, const Describe& describe) {
  for (const auto& record : records) {
    if (!record.has_job_status()) continue;
    const auto& status = record.job_status();
    auto parts = describe(JobId{status.id()});
    if (!parts) return tl::unexpected(parts.error());
    const auto own = std::ranges::find(*parts, true, &pb::Record::has_job);
    if (own == parts->end() || own->job().spec().groups_size() != status.groups_size())
      return fail("job {} has a status but no matching description", status.id());
    Job job(std::move(*own->mutable_job()), status);
    for (auto& part : *parts) {
      if (part.has_job_files()) job.set_files(std::move(*part.mutable_job_files()));
    }
    add_job(std::move(job));
  }
  return {};
}

Expected<> Scheduler::restore_tasks(std::span<const pb::Record> records) {
  for (const auto& record : records) {
    if (record.has_queued_task() && jobs_.contains(JobId{record.queued_task().job()}))
      jobs_.at(JobId{record.queued_task().job()}).load_queued(record.queued_task());
    if (!record.has_task()) continue;
    const auto& task = record.task();
    const auto job = jobs_.find(JobId{task.job()});
    if (job == jobs_.end() || task.group() >= job->second.group_count() ||
        task.attempts().empty() ||
        (!task.attempts().rbegin()->has_result() &&
         !nodes_.contains(task.attempts().rbegin()->node()))) {
      return fail("task {} of job {} belongs to no known job or node", task.index(), task.job());
    }
    job->second.load_task(task);
  }
  return {};
}

Expected<> Scheduler::restore_holdings(std::span<const pb::Record> records) {
  for (const auto& record : records) {
    if (!record.has_executor()) continue;
    const pb::Slot& slot = record.executor().slot();
    const ContainerId id = id_of(slot.assignment());
    const auto job = jobs_.find(id.job);
    if (job == jobs_.end() || !nodes_.contains(slot.node()) ||
        std::ranges::count(job->second.claimants(), id.task.group) == 0 ||
        !is_executor_group(id.task.group)) {
      return fail("an executor of job {} belongs to no known job or node", number(id.job));
    }
    job->second.load_executor(record.executor());
    nodes_.at(slot.node()).capacity.hold(slot.assignment());
    ledger_.open(job->second.account(), slot.assignment(), record.executor().assigned_at(),
                 shares_);
  }
  for (const auto& [id, job] : jobs_) {
    for (const auto* attempt : job.open_attempts()) {
      nodes_.at(attempt->node()).capacity.hold(attempt->assignment());
      charge(job, *attempt);
    }
  }
  for (const auto& record : records) {
    if (!record.has_reservation()) continue;
    const auto job = jobs_.find(JobId{record.reservation().job()});
    const auto is_known = [&](const pb::Slot& slot) { return nodes_.contains(slot.node()); };
    if (job == jobs_.end() || !std::ranges::all_of(record.reservation().slots(), is_known)) {
      return fail("a reservation of job {} belongs to no known job or node",
                  record.reservation().job());
    }
    install(record.reservation(), job->second);
  }
  for (const auto& [id, job] : jobs_) {
    note_leaving(job);
    charge_pool(job);
    requeue(job);
    await_dependencies(job);
  }
  return {};
}

}  // namespace berth::core
