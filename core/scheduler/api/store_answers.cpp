#include "core/scheduler/api/store_answers.hpp"

#include <algorithm>

#include "core/scheduler/api/job_page.hpp"
#include "core/scheduler/api/privacy.hpp"
#include "core/scheduler/jobs/end_reason.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

constexpr std::uint32_t kMaxTasksPerPage = 1000;
constexpr int kEventsPerPage = 2000;

/// A task that never began has no record.
pb::Task unopened_task(const pb::JobStatus& status, TaskId id) {
  pb::Task task;
  task.set_job(status.id());
  task.set_group(id.group);
  task.set_index(id.index);
  if (const pb::GroupProgress& group = status.groups(static_cast<int>(id.group));
      !group.abandoned().empty() || status.has_stop()) {
    task.set_state(pb::CANCELLED);
    set_end(task, why_cancelled(status, group));
  } else if (status.tasks_missing()) {
    task.set_state(pb::LOST);
    set_end(task, ending::record_lost());
  }
  return task;
}

Expected<> add_tasks(const History& history, const StoredJob& job, const Query& query,
                     pb::JobView& view) {
  const pb::ShowJob& request = query.request.show_job();
  const bool hidden = !may_control(query.caller, job.record.user());
  std::uint64_t skip = request.skip_tasks();
  std::uint32_t room = std::min(request.max_tasks(), kMaxTasksPerPage);
  std::size_t bytes = 0;
  for (int position = 0; position < view.spec().groups_size(); ++position) {
    const auto& group = view.spec().groups(position);
    for (auto i = skip; i < group.count() && room > 0 && bytes < kMaxPageBytes; ++i, --room) {
      const TaskId id{static_cast<std::uint32_t>(position),
                      static_cast<std::uint32_t>(group.first_index() + i)};
      auto task = history.task(JobId{job.record.id()}, id);
      if (!task) return tl::unexpected(task.error());
      auto& shown = *view.add_tasks() = task->value_or(unopened_task(view.status(), id));
      if (shown.has_fed() && !view.environment_shown()) shown.mutable_fed()->clear_environment();
      // Not even the length of a page tells of a command.
      if (hidden) keep_public(shown);
      bytes += shown.ByteSizeLong();
    }
    skip -= std::min<std::uint64_t>(skip, group.count());
  }
  return {};
}

Answer route_files(Query query, const pb::Task& task) {
  const ContainerId id = id_of(container_of(query.request));
  const bool exists = id.attempt != 0 && std::cmp_less_equal(id.attempt, task.attempts_size());
  if (!exists || !task.attempts(static_cast<int>(id.attempt) - 1).has_result()) {
    return reply_to(query, failure(pb::Failure::NOT_FOUND,
                                   fmt::format("task {} of job {} has no attempt {} that has ended",
                                               id.task.index, number(id.job), id.attempt)));
  }
  const pb::Attempt& attempt = task.attempts(static_cast<int>(id.attempt) - 1);
  // Only its node knows what an attempt left that was given up.
  if (attempt.result().files_kept() > 0 || attempt.result().given_up())
    return OutputRoute{std::move(query), attempt.node()};
  pb::Envelope none;
  none.mutable_files();
  return reply_to(query, std::move(none));
}

tl::unexpected<Failure> not_yours(const StoredJob& job) {
  return fail(Failure::Code::denied, "job {} belongs to another user; ask its owner or an admin",
              job.record.id());
}

Expected<> check_is_owner(const Query& query, const StoredJob& job) {
  if (same_user(user_of(query.caller), job.record.user())) return {};
  return fail(Failure::Code::denied,
              "job {} belongs to another user; only its owner may give it input or commands",
              job.record.id());
}

}  // namespace

Expected<StoredJob> subject_in(const History& history, const Query& query) {
  auto found = history.job(query.subject());
  if (!found) return tl::unexpected(found.error());
  if (std::optional<StoredJob>& job = *found) return std::move(*job);
  return fail(
      Failure::Code::not_found,
      "there is no job {}, or it has left the history; 'berth jobs --all' lists the known ones",
      number(query.subject()));
}

Expected<Answer> show_own_job(const History& history, const Query& query, const StoredJob& job) {
  if (!may_control(query.caller, job.record.user())) return not_yours(job);
  return show_job(history, query, job);
}

Expected<Answer> show_job(const History& history, const Query& query, const StoredJob& job) {
  const bool own = may_control(query.caller, job.record.user());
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
  return add_tasks(history, job, query, view).map([&] {
    fit_to(query.caller, view);
    // This reason was made for the caller.
    if (!own && !is_finished(job.status.state()))
      view.mutable_status()->set_reason(query.live.status().reason());
    return Answer(reply_to(query, std::move(reply)));
  });
}

Expected<Answer> route_output(const History& history, const Query& query, const StoredJob& job) {
  if (!may_control(query.caller, job.record.user())) {
    return not_yours(job);
  }
  if (query.request.read_output().session() != 0 &&
      !same_user(user_of(query.caller), job.record.user()))
    return not_yours(job);
  const ContainerId id = id_of(container_of(query.request));
  const auto found = history.task(JobId{job.record.id()}, id.task);
  if (!found) return tl::unexpected(found.error());
  const pb::Task task = found->value_or(pb::Task());

  if (query.request.has_read_files()) return route_files(query, task);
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
  Query routed = query;
  routed.request.mutable_read_output()->set_expect_bytes(attempt.result().output_bytes() > 0);
  routed.request.mutable_read_output()->set_expected_bytes(attempt.result().output_bytes());
  const bool lost =
      attempt.has_result() && attempt.result().outcome() == pb::ContainerResult::UNKNOWN;
  return OutputRoute{std::move(routed), attempt.node(), lost};
}

Expected<Answer> list_finished(const History& history, const Query& query) {
  const auto& request = query.request.list_jobs();
  pb::Envelope reply;
  JobPage page(query, *reply.mutable_job_list());
  const auto add = [&](const StoredJob& job) {
    page.offer(job.record, job.status);
    return !page.is_complete();
  };
  return history.finished_jobs(listing_bound(request), add).map([&] {
    return Answer(reply_to(query, std::move(reply)));
  });
}

Expected<Answer> read_events(const History& history, const Query& query, const StoredJob& job) {
  std::uint64_t after = query.request.read_events().after();
  pb::Envelope reply;
  auto& list = *reply.mutable_event_list();
  const bool hidden = !may_control(query.caller, job.record.user());
  std::size_t bytes = 0;
  const auto add = [&](const pb::JobEvents& batch) {
    for (const auto& event : batch.events()) {
      if (event.sequence() <= after) continue;
      list.set_more(list.events_size() == kEventsPerPage || bytes >= kMaxPageBytes);
      if (list.more()) break;
      pb::JobEvent& shown = *list.add_events() = event;
      if (hidden) keep_public(shown);
      bytes += shown.ByteSizeLong();
      after = event.sequence();  // After a salvage, batches may overlap.
    }
    return !list.more();
  };
  return history.events(JobId{job.record.id()}, after, add).map([&] {
    list.set_next(list.more() ? after : std::max(after, job.status.events()));
    list.set_ended(!list.more() && is_finished(job.status.state()));
    return Answer(reply_to(query, std::move(reply)));
  });
}

Expected<Answer> refuse_feed(const History& /*history*/, const Query& query, const StoredJob& job) {
  if (const auto own = check_is_owner(query, job); !own) return tl::unexpected(own.error());
  const pb::JobSpec& spec = job.record.spec();
  if (!query.request.feed().tasks().empty() || !spec.has_pool())
    return fail(Failure::Code::invalid, "job {} takes no more tasks: it is {}", job.record.id(),
                spec.has_pool() ? "closed" : "no pool");
  // To close a pool that is closed already is no error.
  pb::Envelope reply;
  reply.mutable_fed()->set_first_index(task_count(spec));
  return reply_to(query, std::move(reply));
}

Expected<Answer> refuse_input(const History& history, const Query& query, const StoredJob& job) {
  if (const auto own = check_is_owner(query, job); !own) return tl::unexpected(own.error());
  const ContainerId id = id_of(container_of(query.request));
  const auto found = history.task(JobId{job.record.id()}, id.task);
  if (!found) return tl::unexpected(found.error());
  const pb::Task task = found->value_or(pb::Task());
  pb::Envelope reply;
  reply.mutable_input_taken()->set_ended(true);
  reply.mutable_input_taken()->set_no_such_attempt(
      id.attempt == 0 || std::cmp_greater(id.attempt, task.attempts_size()));
  return reply_to(query, std::move(reply));
}

}  // namespace berth::core
