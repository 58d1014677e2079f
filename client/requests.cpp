// A method for each request. client.cpp finds the scheduler and carries them.

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <utility>

#include "client/include/berth/protocol.hpp"

namespace berth::client {
namespace {

constexpr Protocol::Duration kAnswerTimeLimit = std::chrono::seconds(30);
constexpr std::size_t kRequestKeyBytes = 16;
/// A page is small enough that the scheduler's other work does not wait for a listing.
constexpr std::uint32_t kNodesPerPage = 100;

std::uint32_t page_size(std::uint64_t wanted) {
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(wanted, UINT32_MAX));
}

void ensure_key(std::string& key) {
  if (!key.empty()) return;
  key.resize(kRequestKeyBytes);
  ::arc4random_buf(key.data(), key.size());
}

pb::Token only_token(const pb::Envelope& reply) {
  return reply.token_list().tokens().empty() ? pb::Token() : reply.token_list().tokens(0);
}

pb::NodeView only_node(const pb::Envelope& reply) {
  return reply.node_list().nodes().empty() ? pb::NodeView() : reply.node_list().nodes(0);
}

tl::unexpected<Error> not_found(std::string message) {
  return tl::unexpected(Error{pb::Failure::NOT_FOUND, std::move(message)});
}

tl::unexpected<Error> invalid(std::string message) {
  return tl::unexpected(Error{pb::Failure::INVALID, std::move(message)});
}

}  // namespace

Result<pb::ContainerRef> find_task(const pb::JobView& job, const std::string& group,
                                   std::optional<std::uint32_t> index) {
  const std::uint64_t id = job.status().id();
  const auto& groups = job.spec().groups();
  const auto found =
      group.empty() ? groups.begin() : std::ranges::find(groups, group, &pb::GroupSpec::name);
  if (found == groups.end()) return not_found(fmt::format("job {} has no group {}", id, group));
  pb::ContainerRef task;
  task.set_job(id);
  task.set_group(static_cast<std::uint32_t>(found - groups.begin()));
  task.set_index(index.value_or(found->first_index()));
  task.set_attempt(1);
  if (task.index() - found->first_index() < found->count()) return task;
  return not_found(fmt::format("job {} has no task {} in {}", id, task.index(), found->name()));
}

std::uint32_t attempt_with_files(const pb::Task& task) {
  for (int attempt = task.attempts_size(); attempt > 0; --attempt) {
    if (task.attempts(attempt - 1).result().files_kept() > 0)
      return static_cast<std::uint32_t>(attempt);
  }
  return 0;
}

Result<pb::JobView> Protocol::show_page(std::uint64_t job, std::uint64_t skip,
                                        std::uint32_t max_tasks) {
  pb::Envelope request;
  request.mutable_show_job()->set_job(job);
  request.mutable_show_job()->set_skip_tasks(skip);
  request.mutable_show_job()->set_max_tasks(max_tasks);
  return call(request, kAnswerTimeLimit).map([](pb::Envelope reply) {
    return std::move(*reply.mutable_job_view());
  });
}

Result<pb::Task> Protocol::show_task(const pb::JobView& job, const pb::ContainerRef& task) {
  const auto& groups = job.spec().groups();
  std::uint64_t skip = task.index() - groups[static_cast<int>(task.group())].first_index();
  for (int before = 0; std::cmp_less(before, task.group()); ++before)
    skip += groups[before].count();
  return show_page(task.job(), skip, 1).and_then([&](const pb::JobView& page) -> Result<pb::Task> {
    if (!page.tasks().empty()) return page.tasks(0);
    return not_found(fmt::format("job {} has no task {}", task.job(), task.index()));
  });
}

Result<pb::Files> Protocol::read_files(const pb::ReadFiles& request) {
  pb::Envelope envelope;
  *envelope.mutable_read_files() = request;
  return call(envelope, kAnswerTimeLimit).map([](pb::Envelope reply) {
    return std::move(*reply.mutable_files());
  });
}

Result<pb::ContainerRef> Protocol::running_attempt(std::uint64_t job, const std::string& group,
                                                   std::optional<std::uint32_t> index) {
  const auto view = show(job, 0);
  if (!view) return tl::unexpected(view.error());
  const auto task = find_task(*view, group, index);
  if (!task) return tl::unexpected(task.error());
  const auto& groups = view->spec().groups();
  const pb::GroupSpec& chosen = groups[static_cast<int>(task->group())];
  if ((group.empty() && groups.size() > 1) || (!index && chosen.count() > 1))
    return invalid(fmt::format("job {} has several tasks; choose one", job));

  const auto found = show_task(*view, *task);
  if (!found) return tl::unexpected(found.error());
  if (found->state() == pb::RUNNING) return found->attempts().rbegin()->assignment().container();
  if (found->state() == pb::PENDING) {
    return tl::unexpected(Error{
        pb::Failure::UNAVAILABLE,
        fmt::format("task {} of job {} is not running: it has yet to start", task->index(), job)});
  }
  return invalid(fmt::format("task {} of job {} is not running: it has ended", task->index(), job));
}

Result<pb::Submitted> Protocol::submit(pb::Submit request) {
  ensure_key(*request.mutable_request_key());
  pb::Envelope envelope;
  *envelope.mutable_submit() = std::move(request);
  // There is no time limit, since a caller who gave up would not know whether there is a job.
  return call(std::move(envelope), std::nullopt).map([](const auto& reply) {
    return reply.submitted();
  });
}

Result<pb::Fed> Protocol::feed(pb::Feed request) {
  ensure_key(*request.mutable_request_key());
  pb::Envelope envelope;
  *envelope.mutable_feed() = std::move(request);
  return call(std::move(envelope), std::nullopt).map([](const auto& reply) { return reply.fed(); });
}

Result<pb::EventList> Protocol::read_events(const pb::ReadEvents& request,
                                            std::optional<Duration> time_limit) {
  pb::Envelope envelope;
  *envelope.mutable_read_events() = request;
  return call(envelope, time_limit).map([](pb::Envelope reply) {
    return std::move(*reply.mutable_event_list());
  });
}

Result<pb::JobView> Protocol::cancel(std::uint64_t job, pb::Cancel::Manner manner) {
  pb::Envelope request;
  request.mutable_cancel()->set_job(job);
  request.mutable_cancel()->set_manner(manner);
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.job_view(); });
}

Result<pb::JobView> Protocol::show(std::uint64_t job, std::uint64_t max_tasks) {
  pb::JobView view;
  std::uint64_t got = 0;
  do {
    auto page = show_page(job, got, page_size(max_tasks - got));
    if (!page) return page;
    if (got == 0) {
      view = std::move(*page);
      std::uint64_t tasks = 0;
      for (const auto& group : view.spec().groups()) tasks += group.count();
      max_tasks = std::min(max_tasks, tasks);
    } else if (page->tasks().empty()) {
      break;
    } else {
      view.mutable_tasks()->MergeFrom(page->tasks());
    }
    got = static_cast<std::uint64_t>(view.tasks_size());
  } while (got > 0 && got < max_tasks);
  return view;
}

Result<pb::JobView> Protocol::wait(std::uint64_t job, std::optional<Duration> time_limit) {
  pb::Envelope request;
  request.mutable_show_job()->set_job(job);
  request.mutable_show_job()->set_wait(true);
  return call(request, time_limit).map([](const auto& reply) { return reply.job_view(); });
}

Result<pb::JobList> Protocol::list_jobs(bool finished, std::uint64_t limit) {
  pb::ListJobs filter;
  filter.set_finished(finished);
  return list_jobs(filter, limit);
}

Result<pb::Submit> Protocol::submission_of(std::uint64_t job) {
  pb::Envelope request;
  request.mutable_show_job()->set_job(job);
  request.mutable_show_job()->set_with_files(true);
  return call(request, kAnswerTimeLimit).and_then([&](pb::Envelope reply) -> Result<pb::Submit> {
    pb::JobView& view = *reply.mutable_job_view();
    if (!view.own()) {
      return tl::unexpected(
          Error{pb::Failure::DENIED,
                fmt::format("job {} belongs to another user; only its owner may rerun it, since "
                            "the new job would run with your rights",
                            job)});
    }
    if (view.outline_only())
      return not_found(fmt::format("the command of job {} was lost in a restore", job));
    pb::Submit submission;
    submission.mutable_spec()->Swap(view.mutable_spec());
    // `berth run` offers input to every job. One that has run to its end without any needs none.
    if (submission.spec().attached() && !view.status().had_input() &&
        view.status().started_at() != 0 && view.status().ended_at() != 0)
      submission.mutable_spec()->clear_console();
    submission.mutable_spec()->clear_attached();
    submission.mutable_files()->Swap(view.mutable_files());
    return submission;
  });
}

Result<pb::EndpointList> Protocol::list_endpoints(pb::ListEndpoints request) {
  pb::Envelope envelope;
  *envelope.mutable_list_endpoints() = std::move(request);
  return call(envelope, kAnswerTimeLimit).map([](const auto& reply) {
    return reply.endpoint_list();
  });
}

Result<pb::JobList> Protocol::list_jobs(const pb::ListJobs& filter, std::uint64_t limit) {
  pb::JobList list;
  pb::Envelope request;
  auto& page = *request.mutable_list_jobs() = filter;
  do {
    page.set_limit(page_size(limit - static_cast<std::uint64_t>(list.jobs_size())));
    const auto reply = call(request, kAnswerTimeLimit);
    if (!reply) return tl::unexpected(reply.error());
    list.mutable_jobs()->MergeFrom(reply->job_list().jobs());
    list.set_more(reply->job_list().more());
    list.set_next_before(reply->job_list().next_before());
    if (!list.jobs().empty()) page.set_before(list.jobs().rbegin()->status().id());
    if (list.next_before() != 0) page.set_before(list.next_before());
  } while (list.more() && std::cmp_less(list.jobs_size(), limit));
  return list;
}

Result<pb::NodeList> Protocol::list_nodes() {
  pb::NodeList list;
  pb::Envelope request;
  request.mutable_list_nodes()->set_limit(kNodesPerPage);
  while (true) {
    auto reply = call(request, kAnswerTimeLimit);
    if (!reply) return tl::unexpected(reply.error());
    for (auto& node : *reply->mutable_node_list()->mutable_nodes())
      *list.add_nodes() = std::move(node);
    if (!reply->node_list().more() || list.nodes().empty()) return list;
    request.mutable_list_nodes()->set_after(list.nodes().rbegin()->name());
  }
}

Result<pb::NodeView> Protocol::find_node(const std::string& name) {
  pb::Envelope request;
  request.mutable_list_nodes()->set_name(name);
  return call(request, kAnswerTimeLimit)
      .and_then([&](const pb::Envelope& reply) -> Result<pb::NodeView> {
        const pb::NodeList& list = reply.node_list();
        const auto found = std::ranges::find(list.nodes(), name, &pb::NodeView::name);
        if (found != list.nodes().end()) return *found;
        return not_found(fmt::format("there is no node {}; 'berth nodes' lists them", name));
      });
}

Result<void> Protocol::remove_node(const std::string& name, bool force) {
  pb::Envelope request;
  request.mutable_remove_node()->set_name(name);
  request.mutable_remove_node()->set_force(force);
  return call(request, kAnswerTimeLimit).map([](const auto&) {});
}

Result<pb::NodeView> Protocol::drain(pb::Drain request) {
  pb::Envelope envelope;
  *envelope.mutable_drain() = std::move(request);
  return call(envelope, kAnswerTimeLimit).map(only_node);
}

Result<pb::NodeView> Protocol::label(pb::Label request) {
  pb::Envelope envelope;
  *envelope.mutable_label() = std::move(request);
  return call(envelope, kAnswerTimeLimit).map(only_node);
}

Result<pb::Reload> Protocol::reload() {
  pb::Envelope request;
  request.mutable_reload();
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.reload(); });
}

Result<pb::QueueList> Protocol::list_queues() {
  pb::Envelope request;
  request.mutable_list_queues();
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.queue_list(); });
}

Result<pb::UsageList> Protocol::list_usage() {
  pb::Envelope request;
  request.mutable_list_usage();
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.usage_list(); });
}

Result<pb::JobView> Protocol::hold(std::uint64_t job) {
  pb::Envelope request;
  request.mutable_hold_job()->set_job(job);
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.job_view(); });
}

Result<pb::JobView> Protocol::release(std::uint64_t job, bool force) {
  pb::Envelope request;
  request.mutable_release()->set_job(job);
  request.mutable_release()->set_force(force);
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.job_view(); });
}

Result<void> Protocol::back_up(const std::string& folder) {
  pb::Envelope request;
  request.mutable_backup()->set_folder(folder);
  return call(request, std::nullopt).map([](const auto&) {});
}

Result<pb::Stats> Protocol::stats() {
  pb::Envelope request;
  request.mutable_get_stats();
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.stats(); });
}

Result<pb::Token> Protocol::add_token(pb::AddToken request) {
  pb::Envelope envelope;
  *envelope.mutable_add_token() = std::move(request);
  return call(envelope, kAnswerTimeLimit).map(only_token);
}

Result<pb::TokenList> Protocol::list_tokens() {
  pb::Envelope request;
  request.mutable_list_tokens();
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.token_list(); });
}

Result<pb::Token> Protocol::revoke_token(const std::string& id) {
  pb::Envelope request;
  request.mutable_revoke_token()->set_id(id);
  return call(request, kAnswerTimeLimit).map(only_token);
}

Result<pb::Output> Protocol::read_output(const pb::ReadOutput& request) {
  pb::Envelope envelope;
  *envelope.mutable_read_output() = request;
  return (request.follow() ? call_until_node_is_online(envelope) : call(envelope, kAnswerTimeLimit))
      .map([](pb::Envelope reply) { return std::move(*reply.mutable_output()); });
}

Result<pb::InputTaken> Protocol::exec(pb::Exec request) {
  pb::Envelope envelope;
  *envelope.mutable_exec() = std::move(request);
  return call_until_node_is_online(envelope).map(
      [](const auto& reply) { return reply.input_taken(); });
}

Result<pb::InputTaken> Protocol::send_input(pb::SendInput request) {
  pb::Envelope envelope;
  *envelope.mutable_send_input() = std::move(request);
  return call_until_node_is_online(envelope).map(
      [](const auto& reply) { return reply.input_taken(); });
}

}  // namespace berth::client
