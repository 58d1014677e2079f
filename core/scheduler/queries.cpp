#include "core/scheduler/queries.hpp"

#include <algorithm>
#include <limits>

#include "core/job_spec.hpp"

namespace berth::core {
namespace {

// Answers are cut into pages that stay well below the largest frame.
constexpr std::uint32_t kMaxJobsPerPage = 200;
constexpr std::uint32_t kMaxTasksPerPage = 1000;
constexpr std::size_t kMaxPageBytes = 4 * kMiB;

pb::JobView view_of(const pb::JobRecord& record, const pb::JobStatus& status, bool environment) {
  pb::JobView view;
  *view.mutable_user() = record.user();
  *view.mutable_spec() = record.spec();
  *view.mutable_status() = status;
  // Readers go through both lists together, also for a record that is damaged.
  while (view.status().groups_size() < view.spec().groups_size())
    view.mutable_status()->add_groups();
  view.set_submitted_at(record.submitted_at());
  view.set_environment_shown(environment);
  view.set_outline_only(record.outline_only());
  if (environment) return view;
  view.mutable_spec()->clear_environment();
  view.mutable_spec()->clear_inherited();
  for (auto& group : *view.mutable_spec()->mutable_groups()) group.clear_environment();
  return view;
}

/// A task that never began has no record.
pb::Task unopened_task(const pb::JobStatus& status, TaskId id) {
  pb::Task task;
  task.set_job(status.id());
  task.set_group(id.group);
  task.set_index(id.index);
  if (const auto& abandoned = status.groups(static_cast<int>(id.group)).abandoned();
      !abandoned.empty()) {
    task.set_state(pb::CANCELLED);
    task.set_reason(abandoned);
  } else if (status.has_stop()) {
    task.set_state(pb::CANCELLED);
    task.set_reason(status.reason());
  } else if (status.tasks_missing()) {
    task.set_state(pb::LOST);
    task.set_reason("its record was lost with the scheduler's store");
  }
  return task;
}

Result<> add_tasks(const History& history, const pb::ShowJob& request, pb::JobView& view) {
  std::uint64_t skip = request.skip_tasks();
  std::uint32_t room = std::min(request.max_tasks(), kMaxTasksPerPage);
  std::size_t bytes = 0;
  for (int position = 0; position < view.spec().groups_size(); ++position) {
    const auto& group = view.spec().groups(position);
    for (auto i = skip; i < group.count() && room > 0 && bytes < kMaxPageBytes; ++i, --room) {
      const TaskId id{static_cast<std::uint32_t>(position),
                      static_cast<std::uint32_t>(group.first_index() + i)};
      auto task = history.task(JobId{request.job()}, id);
      if (!task) return tl::unexpected(task.error());
      auto& shown = *view.add_tasks() = task->value_or(unopened_task(view.status(), id));
      bytes += shown.ByteSizeLong();
    }
    skip -= std::min<std::uint64_t>(skip, group.count());
  }
  return {};
}

Result<Answer> show(const History& history, const Query& query, const StoredJob& job) {
  const bool own = may_control(query.caller, job.record.user());
  if (!query.request.has_show_job() && !own) return reply_to(query, not_yours(job.record.id()));
  pb::Envelope reply;
  auto& view = *reply.mutable_job_view() =
      view_of(job.record, job.status, own && query.request.has_show_job());
  if (!is_finished(job.status.state())) {
    view.mutable_status()->clear_reason();
    view.MergeFrom(query.live);
  }
  if (own && query.request.show_job().with_files()) {
    auto files = history.files(JobId{job.record.id()});
    if (!files) return tl::unexpected(files.error());
    view.mutable_files()->Swap(files->mutable_files());
  }
  return add_tasks(history, query.request.show_job(), view).map([&] {
    return Answer(reply_to(query, std::move(reply)));
  });
}

Result<Answer> route_output(const History& history, Query query, const StoredJob& job) {
  if (!may_control(query.caller, job.record.user())) {
    return reply_to(query, not_yours(job.record.id()));
  }
  const ContainerId id = id_of(query.request.read_output().container());
  const auto found = history.task(id.job, id.task);
  if (!found) return tl::unexpected(found.error());
  const pb::Task task = found->value_or(pb::Task());

  pb::Envelope reply;
  if (id.attempt == 0 || std::cmp_greater(id.attempt, task.attempts_size())) {
    reply.mutable_output()->set_no_such_attempt(true);
    return reply_to(query, std::move(reply));
  }
  const auto& attempt = task.attempts(static_cast<int>(id.attempt) - 1);
  if (attempt.result().has_output_bytes() && attempt.result().output_bytes() == 0) {
    reply.mutable_output()->set_ended(true);
    return reply_to(query, std::move(reply));
  }
  query.request.mutable_read_output()->set_expect_bytes(attempt.result().output_bytes() > 0);
  const bool lost =
      attempt.has_result() && attempt.result().outcome() == pb::ContainerResult::UNKNOWN;
  return OutputRoute{std::move(query), attempt.node(), lost};
}

Result<Answer> list_finished(const History& history, const Query& query) {
  const auto& request = query.request.list_jobs();
  pb::Envelope reply;
  auto& page = *reply.mutable_job_list();
  const auto add = [&](const StoredJob& job) {
    return !is_listed(query, job.record) || add_to_page(page, request, job.record, job.status);
  };
  return history.finished_jobs(listing_bound(request), add).map([&] {
    return Answer(reply_to(query, std::move(reply)));
  });
}

Result<Answer> try_answer(const History& history, const Query& query) {
  const auto& request = query.request;
  if (request.has_list_jobs()) return list_finished(history, query);

  std::uint64_t id = request.show_job().job();
  if (request.has_cancel()) id = request.cancel().job();
  if (request.has_hold_job()) id = request.hold_job().job();
  if (request.has_release()) id = request.release().job();
  if (request.has_read_output()) id = request.read_output().container().job();
  const auto found = history.job(JobId{id});
  if (!found) return tl::unexpected(found.error());
  const std::optional<StoredJob>& job = *found;
  if (!job) {
    return reply_to(query, failure(pb::Failure::NOT_FOUND,
                                   fmt::format("there is no job {}, or it has left the history; "
                                               "'berth jobs --all' lists the known ones",
                                               id)));
  }
  return request.has_read_output() ? route_output(history, query, *job)
                                   : show(history, query, *job);
}

}  // namespace

pb::Envelope not_yours(std::uint64_t job) {
  return failure(pb::Failure::DENIED,
                 fmt::format("job {} belongs to another user; ask its owner or an admin", job));
}

Answer answer(const History& history, const Query& query) {
  if (query.outcome_of) {
    const auto job = history.job(*query.outcome_of).value_or(std::nullopt);
    return JobEnded{*query.outcome_of, job ? std::optional(job->status.state()) : std::nullopt};
  }
  auto answered = try_answer(history, query);
  if (!answered) return reply_to(query, failure(pb::Failure::INTERNAL, answered.error()));
  return std::move(*answered);
}

Send reply_to(const Query& query, pb::Envelope envelope) {
  envelope.set_protocol(pb::PROTOCOL_CURRENT);
  envelope.set_request_id(query.request.request_id());
  return {query.connection, std::move(envelope)};
}

bool is_listed(const Query& query, const pb::JobRecord& record) {
  const auto& request = query.request.list_jobs();
  return (request.name().empty() || request.name() == record.spec().name()) &&
         (!request.own() || same_user(user_of(query.caller), record.user()));
}

bool add_to_page(pb::JobList& page, const pb::ListJobs& request, const pb::JobRecord& record,
                 const pb::JobStatus& status) {
  std::size_t bytes = 0;
  for (const auto& job : page.jobs()) bytes += static_cast<std::size_t>(job.GetCachedSize());
  if (std::cmp_greater_equal(page.jobs_size(), std::min(request.limit(), kMaxJobsPerPage)) ||
      bytes >= kMaxPageBytes) {
    page.set_more(true);
    return false;
  }
  auto& added = *page.add_jobs() = view_of(record, status, false);
  added.ByteSizeLong();  // Fills the cached size.
  return true;
}

JobId listing_bound(const pb::ListJobs& request) {
  return JobId{request.before() == 0 ? std::numeric_limits<std::uint64_t>::max()
                                     : request.before()};
}

}  // namespace berth::core
