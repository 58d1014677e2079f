#include "core/scheduler/api/queries.hpp"

#include <algorithm>
#include <limits>
#include <sstream>

#include "base/text.hpp"
#include "core/scheduler/api/lookups.hpp"
#include "core/scheduler/api/privacy.hpp"
#include "core/scheduler/settings.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

constexpr std::uint32_t kMaxJobsPerPage = 200;
constexpr std::uint32_t kMaxTasksPerPage = 1000;
constexpr int kEventsPerPage = 2000;
constexpr std::size_t kMaxSearchWords = 16;
constexpr std::size_t kMaxSearchedBytes = 1024;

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

/// The last step for every view, whatever was added to it.
void fit_to(const Caller& caller, pb::JobView& view) {
  if (!may_control(caller, view.user())) {
    keep_public(view);
    view.set_details_hidden(true);
  }
  view.set_own(same_user(user_of(caller), view.user()));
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

Expected<Answer> show(const History& history, const Query& query, const StoredJob& job) {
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
  return add_tasks(history, job, query, view).map([&] {
    fit_to(query.caller, view);
    // This reason was made for the caller.
    if (!own && !is_finished(job.status.state()))
      view.mutable_status()->set_reason(query.live.status().reason());
    return Answer(reply_to(query, std::move(reply)));
  });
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

/// For an attempt's output or its files.
Expected<Answer> route_output(const History& history, Query query, const StoredJob& job) {
  if (!may_control(query.caller, job.record.user())) {
    return reply_to(query, not_yours(job.record.id()));
  }
  if (query.request.read_output().session() != 0 &&
      !same_user(user_of(query.caller), job.record.user()))
    return reply_to(query, not_yours(job.record.id()));
  const ContainerId id = id_of(container_of(query.request));
  const auto found = history.task(JobId{job.record.id()}, id.task);
  if (!found) return tl::unexpected(found.error());
  const pb::Task task = found->value_or(pb::Task());

  if (query.request.has_read_files()) return route_files(std::move(query), task);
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
  query.request.mutable_read_output()->set_expected_bytes(attempt.result().output_bytes());
  const bool lost =
      attempt.has_result() && attempt.result().outcome() == pb::ContainerResult::UNKNOWN;
  return OutputRoute{std::move(query), attempt.node(), lost};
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

/// For input, an Exec or a Feed that the scheduler's memory had no place for.
Expected<Answer> refuse_late(const History& history, const Query& query, const StoredJob& job) {
  const auto& request = query.request;
  if (!same_user(user_of(query.caller), job.record.user())) {
    return reply_to(query, failure(pb::Failure::DENIED,
                                   fmt::format("job {} belongs to another user; only its owner may "
                                               "give it input or commands",
                                               job.record.id())));
  }
  if (request.has_feed() && request.feed().tasks().empty() && job.record.spec().has_pool()) {
    pb::Envelope reply;
    reply.mutable_fed()->set_first_index(task_count(job.record.spec()));
    return reply_to(query, std::move(reply));
  }
  if (request.has_feed()) {
    return reply_to(query,
                    failure(pb::Failure::INVALID,
                            fmt::format("job {} takes no more tasks: it is {}", job.record.id(),
                                        job.record.spec().has_pool() ? "closed" : "no pool")));
  }
  const ContainerId id = id_of(container_of(request));
  const auto found = history.task(JobId{job.record.id()}, id.task);
  if (!found) return tl::unexpected(found.error());
  const pb::Task task = found->value_or(pb::Task());
  pb::Envelope reply;
  reply.mutable_input_taken()->set_ended(true);
  reply.mutable_input_taken()->set_no_such_attempt(
      id.attempt == 0 || std::cmp_greater(id.attempt, task.attempts_size()));
  return reply_to(query, std::move(reply));
}

Expected<Answer> try_answer(const History& history, const Query& query) {
  const auto& request = query.request;
  if (request.has_list_jobs()) return list_finished(history, query);
  if (request.has_submit()) return check_dependencies(history, query);

  const std::uint64_t id = number(subject_of(request));
  const auto found = history.job(JobId{id});
  if (!found) return tl::unexpected(found.error());
  const std::optional<StoredJob>& job = *found;
  if (!job) {
    return reply_to(query, failure(pb::Failure::NOT_FOUND,
                                   fmt::format("there is no job {}, or it has left the history; "
                                               "'berth jobs --all' lists the known ones",
                                               id)));
  }
  if (request.has_read_events()) return read_events(history, query, *job);
  if (request.has_feed() || request.has_exec() || request.has_send_input())
    return refuse_late(history, query, *job);
  if (request.has_read_output() || request.has_read_files())
    return route_output(history, query, *job);
  return show(history, query, *job);
}

}  // namespace

pb::Envelope not_yours(std::uint64_t job) {
  return failure(pb::Failure::DENIED,
                 fmt::format("job {} belongs to another user; ask its owner or an admin", job));
}

Answer answer(const History& history, const Query& query) {
  if (query.outcome_of)
    return Lookup(JobEnded{*query.outcome_of, history.status(*query.outcome_of)});
  if (query.recall) return Lookup(Recalled{*query.recall, remember(history, *query.recall)});
  auto answered = try_answer(history, query);
  if (!answered) return reply_to(query, failure(pb::Failure::INTERNAL, answered.error().message));
  return std::move(*answered);
}

Send reply_to(const Query& query, pb::Envelope envelope) {
  envelope.set_protocol(pb::PROTOCOL_CURRENT);
  envelope.set_request_id(query.request.request_id());
  return {query.connection, std::move(envelope)};
}

JobId subject_of(const pb::Envelope& request) {
  // All but one are 0.
  return JobId{request.show_job().job() | request.cancel().job() | request.hold_job().job() |
               request.release().job() | request.read_events().job() | request.feed().job() |
               container_of(request).job()};
}

JobPage::JobPage(const Query& query, pb::JobList& page)
    : request_(query.request.list_jobs()), caller_(query.caller), page_(page) {
  std::istringstream words(to_lower(request_.search()));
  for (std::string word; words_.size() < kMaxSearchWords && words >> word;) words_.push_back(word);
}

bool JobPage::matches(const pb::JobRecord& record, const pb::JobStatus& status) const {
  const pb::JobSpec& spec = record.spec();
  const std::string_view queue =
      spec.queue().empty() ? std::string_view(kDefaultQueue) : spec.queue();
  if ((!request_.name().empty() && request_.name() != spec.name()) ||
      (request_.own() && !same_user(user_of(caller_), record.user())) ||
      (!request_.queue().empty() && request_.queue() != queue) ||
      (!request_.states().empty() && std::ranges::count(request_.states(), status.state()) == 0))
    return false;
  if (words_.empty()) return true;
  std::string text = spec.name() + ' ' + label_of(record.user()) + ' ' + std::string(queue);
  // A search would otherwise spell out another's command.
  const bool with_commands = may_control(caller_, record.user());
  for (const auto& group : spec.groups()) {
    if (!with_commands) break;
    for (const auto& word : group.command()) {
      if (text.size() < kMaxSearchedBytes) text.append(" ").append(word, 0, kMaxSearchedBytes);
    }
  }
  text = to_lower(text);
  return std::ranges::all_of(words_, [&](const std::string& word) {
    return text.find(word) != std::string::npos || word == std::to_string(record.id());
  });
}

pb::JobStatus* JobPage::offer(const pb::JobRecord& record, const pb::JobStatus& status) {
  const bool tired = request_.max_examined() != 0 && ++examined_ > request_.max_examined();
  if (!tired && !matches(record, status)) return nullptr;
  if (tired || bytes_ >= kMaxPageBytes ||
      std::cmp_greater_equal(page_.jobs_size(), std::min(request_.limit(), kMaxJobsPerPage))) {
    page_.set_more(true);
    page_.set_next_before(record.id() + 1);
    return nullptr;
  }
  auto& added = *page_.add_jobs() = view_of(record, status, false);
  fit_to(caller_, added);
  bytes_ += added.ByteSizeLong();
  return added.mutable_status();
}

JobId listing_bound(const pb::ListJobs& request) {
  return JobId{request.before() == 0 ? std::numeric_limits<std::uint64_t>::max()
                                     : request.before()};
}

}  // namespace berth::core
