#include "core/scheduler/loading.hpp"

#include <algorithm>

#include "core/scheduler/parts.hpp"

namespace berth::core {
namespace {

using Records = std::span<const pb::Record>;

Scheduler::Describe describe_from(Records records) {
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

/// Loads all that belongs to no job.
Expected<> load_cluster(SchedulerParts& parts, Records records) {
  std::vector<const pb::RequestKey*> request_keys;
  for (const auto& record : records) {
    if (record.has_cluster()) parts.cluster.load(record.cluster());
    if (record.has_restore()) parts.cluster.load(record.restore());
    if (record.has_node()) parts.nodes.load(record.node());
    if (record.has_usage()) parts.allocator.load(record.usage());
    if (record.has_token()) parts.tokens.load(record.token());
    if (record.has_request_key()) request_keys.push_back(&record.request_key());
  }
  if (parts.cluster.record().cluster_id().empty()) return fail("the cluster's record is missing");
  parts.request_keys.load(std::move(request_keys));
  parts.allocator.refresh_nodes();
  for (const auto& [name, node] : parts.nodes.all()) {
    parts.sessions.load(name);
    for (const auto& ref : node.record.given_up())
      parts.given_up.add(id_of(ref), name, parts.cluster.is_unconfirmed(node.record));
  }
  return {};
}

Expected<> load_jobs(SchedulerParts& parts, Records records, const Scheduler::Describe& describe) {
  for (const auto& record : records) {
    if (!record.has_job_status()) continue;
    const auto& status = record.job_status();
    auto description = describe(JobId{status.id()});
    if (!description) return tl::unexpected(description.error());
    const auto own = std::ranges::find(*description, true, &pb::Record::has_job);
    if (own == description->end() || own->job().spec().groups_size() != status.groups_size())
      return fail("job {} has a status but no matching description", status.id());
    Job job(std::move(*own->mutable_job()), status);
    for (auto& part : *description) {
      if (part.has_job_files()) job.set_files(std::move(*part.mutable_job_files()));
    }
    parts.editor.add(std::move(job));
  }
  return {};
}

Expected<> load_task(SchedulerParts& parts, const pb::Task& task) {
  const Job* job = parts.jobs.find(JobId{task.job()});
  if (job == nullptr || task.group() >= job->group_count() || task.attempts().empty() ||
      (!task.attempts().rbegin()->has_result() &&
       parts.nodes.find(task.attempts().rbegin()->node()) == nullptr))
    return fail("task {} of job {} belongs to no known job or node", task.index(), task.job());
  parts.jobs.edit(job->id()).load_task(task);
  return {};
}

Expected<> load_executor(SchedulerParts& parts, const pb::Executor& executor) {
  const ExecutorId id = id_of(executor);
  const Job* job = parts.jobs.find(id.job);
  if (job == nullptr || parts.nodes.find(executor.slot().node()) == nullptr ||
      std::cmp_greater_equal(position_of(id.set), job->spec().executors_size()))
    return fail("an executor of job {} belongs to no known job or node", number(id.job));
  parts.jobs.edit(id.job).load_executor(executor);
  return {};
}

Expected<> load_parts_of_jobs(SchedulerParts& parts, Records records) {
  for (const auto& record : records) {
    if (const JobId pool{record.queued_task().job()};
        record.has_queued_task() && parts.jobs.contains(pool))
      parts.jobs.edit(pool).load_queued(record.queued_task());
    Expected<> loaded;
    if (record.has_task()) loaded = load_task(parts, record.task());
    if (record.has_executor()) loaded = load_executor(parts, record.executor());
    if (!loaded) return loaded;
  }
  for (const auto& [id, job] : parts.jobs.all()) {
    parts.jobs.reindex(job, parts.txn.now().uptime);
    for (const auto& [executor_id, executor] : job.executors())
      parts.allocator.allocate(job, executor);
    for (const auto* attempt : job.open_attempts()) parts.allocator.allocate(job, *attempt);
    parts.allocator.settle_peers(job);
  }
  return {};
}

Expected<> load_reservations(SchedulerParts& parts, Records records) {
  const auto is_known = [&](const pb::Slot& slot) {
    return parts.nodes.find(slot.node()) != nullptr;
  };
  for (const auto& record : records) {
    if (!record.has_reservation()) continue;
    const pb::Reservation& reservation = record.reservation();
    const Job* job = parts.jobs.find(JobId{reservation.job()});
    if (job == nullptr || !std::ranges::all_of(reservation.slots(), is_known))
      return fail("a reservation of job {} belongs to no known job or node", reservation.job());
    parts.allocator.load(reservation, *job);
  }
  return {};
}

}  // namespace

Expected<> load_records(SchedulerParts& parts, Records records,
                        const Scheduler::Describe& describe) {
  return load_cluster(parts, records)
      .and_then(
          [&] { return load_jobs(parts, records, describe ? describe : describe_from(records)); })
      .and_then([&] { return load_parts_of_jobs(parts, records); })
      .and_then([&] { return load_reservations(parts, records); })
      .map([&] {
        for (const auto& [id, job] : parts.jobs.all()) {
          parts.backlog.update(job);
          parts.dependencies.await_those_of(job);
        }
      });
}

}  // namespace berth::core
