#include "core/scheduler/api/lookups.hpp"

#include <algorithm>
#include <set>

#include "core/scheduler/jobs/job_description.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

Expected<> add_tasks(const History& history, const AskAttempts& question, StoredAttempts& found) {
  const pb::JobSpec& spec = found.job.record.spec();
  std::set<TaskId> asked;
  std::set<std::uint32_t> gangs;
  for (const ContainerId id : question.attempts) {
    asked.insert(id.task);
    if (const auto leader = gang_of(spec, id.task.group)) gangs.insert(*leader);
  }
  const auto add = [&](const pb::Task& task) {
    const TaskId id{task.group(), task.index()};
    const auto leader = gang_of(spec, id.group);
    if (asked.erase(id) > 0 || (leader && gangs.contains(*leader))) {
      found.tasks[id] = task;
    } else if (!found.other_failure && may_decide_outcome(found.job.status, task)) {
      found.other_failure = task;
    }
    return !asked.empty() || !gangs.empty() || !found.other_failure;
  };
  return history.finished_tasks(question.job, add);
}

}  // namespace

bool may_decide_outcome(const pb::JobStatus& status, const pb::Task& task) {
  if (task.state() == pb::SUCCEEDED || task.excused() || task.attempts().empty()) return false;
  return task.state() != pb::CANCELLED ||
         (std::cmp_less(task.group(), status.groups_size()) &&
          status.groups(static_cast<int>(task.group())).abandoned().empty());
}

Expected<Answer> check_dependencies(const History& history, const Query& query) {
  for (const std::uint64_t id : dependencies_of(query.request.submit().spec())) {
    const auto status = history.status(JobId{id});
    if (!status) return tl::unexpected(status.error());
    if (status->has_value()) continue;
    return reply_to(
        query, failure(pb::Failure::NOT_FOUND,
                       fmt::format("it is to come after job {}, and the scheduler has no record "
                                   "of how that ended; check its result, and leave it out",
                                   id)));
  }
  Query vouched_for = query;
  vouched_for.dependencies_known = true;
  return Lookup(std::move(vouched_for));
}

Expected<std::optional<StoredAttempts>> find_attempts(const History& history,
                                                      const AskAttempts& question) {
  auto job = history.job(question.job);
  if (!job) return tl::unexpected(job.error());
  std::optional<StoredJob>& stored = *job;
  if (!stored) return std::nullopt;
  StoredAttempts found{.job = std::move(*stored)};
  if (const auto added = add_tasks(history, question, found); !added)
    return tl::unexpected(added.error());
  if (!is_finished(found.job.status.state())) return found;
  auto files = history.files(question.job);
  if (!files) return tl::unexpected(files.error());
  found.files = std::move(*files);
  const auto place = history.place_of(question.job);
  if (!place) return tl::unexpected(place.error());
  found.place = *place;
  return found;
}

}  // namespace berth::core
