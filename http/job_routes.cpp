// The routes that look at jobs, and that stop and resume them.

#include "base/text.hpp"
#include "core/spec/job_spec.hpp"
#include "core/views/jobs.hpp"
#include "http/body.hpp"
#include "native/sys/files.hpp"

namespace berth::http {
namespace {

using Type = Parameter::Type;

constexpr std::uint64_t kDefaultJobs = 50;
constexpr std::uint64_t kDefaultTasks = 100;
constexpr std::uint64_t kMaxItems = 1000;
constexpr std::uint32_t kTasksAskedWhy = 32;
/// One page of a search looks at no more jobs, so that the scheduler's other work does not wait.
constexpr std::uint32_t kMaxJobsExamined = 5000;
constexpr std::chrono::seconds kAnswerTimeLimit(30);

Outcome list_jobs(Call& call) {
  pb::Envelope request;
  pb::ListJobs& filter = *request.mutable_list_jobs();
  filter.set_finished(call.flag("finished"));
  filter.set_own(call.flag("own"));
  filter.set_search(call.text("search"));
  filter.set_queue(call.text("queue"));
  filter.set_name(call.text("name"));
  filter.set_before(call.number("before"));
  filter.set_limit(static_cast<std::uint32_t>(call.number("limit", kDefaultJobs)));
  filter.set_max_examined(kMaxJobsExamined);
  const std::string states = call.text("state");
  for (const std::string_view name : native::split(states, ',')) {
    int state = pb::State_MIN;
    while (state <= pb::State_MAX && core::state_name(static_cast<pb::State>(state)) != name)
      ++state;
    if (state > pb::State_MAX) {
      return invalid(
          fmt::format("state: '{}' is not pending, running, succeeded, failed, cancelled or lost",
                      printable(name)));
    }
    filter.add_states(static_cast<pb::State>(state));
  }
  return call.scheduler.call(request, kAnswerTimeLimit).map([&](const pb::Envelope& reply) {
    const pb::JobList& page = reply.job_list();
    Json json{{"jobs", Json::array()},
              {"next_before", views::value_or_null(page.more(), page.next_before())}};
    for (const auto& job : page.jobs())
      json["jobs"].push_back(views::job_summary_json(job, call.viewer));
    return json_response(json);
  });
}

Outcome show_job(Call& call) {
  pb::Envelope request;
  request.mutable_show_job()->set_job(call.job);
  request.mutable_show_job()->set_skip_tasks(call.number("skip_tasks"));
  request.mutable_show_job()->set_max_tasks(
      static_cast<std::uint32_t>(call.number("max_tasks", kDefaultTasks)));
  return call.scheduler.call(request, kAnswerTimeLimit).map([&](const pb::Envelope& reply) {
    return json_response(views::job_json(reply.job_view(), call.viewer));
  });
}

Outcome explain_job(Call& call) {
  return call.scheduler.show(call.job, kTasksAskedWhy).map([&](const pb::JobView& job) {
    return json_response(views::why_json(job, call.viewer));
  });
}

Outcome read_events(Call& call) {
  const auto job = call.scheduler.show(call.job, 0);
  if (!job) return tl::unexpected(job.error());
  pb::Envelope request;
  request.mutable_read_events()->set_job(call.job);
  request.mutable_read_events()->set_after(call.number("after"));
  request.mutable_read_events()->set_follow(call.flag("follow"));
  return call.ask_in_time(request, call.flag("follow")).map([&](const auto& reply) {
    const pb::EventList& list = reply ? reply->event_list() : pb::EventList::default_instance();
    Json json{{"events", Json::array()},
              {"next", reply ? list.next() : call.number("after")},
              {"more", list.more()},
              {"ended", list.ended()}};
    for (const auto& event : list.events())
      json["events"].push_back(views::event_json(job->spec(), event));
    return json_response(json);
  });
}

Outcome summary_of(const Call& call, const client::Result<pb::JobView>& job) {
  return job.map([&](const pb::JobView& view) {
    return json_response(views::job_summary_json(view, call.viewer));
  });
}

Outcome cancel(Call& call) {
  bool kill = false;
  bool interrupt = false;
  return read_body(call, {{"kill", config::parsed(kill, config::parse_bool)},
                          {"interrupt", config::parsed(interrupt, config::parse_bool)}})
      .and_then([&]() -> Outcome {
        if (kill && interrupt) return invalid("give either 'kill' or 'interrupt'");
        const auto gently = interrupt ? pb::Cancel::INTERRUPT : pb::Cancel::TERMINATE;
        return summary_of(call, call.scheduler.cancel(call.job, kill ? pb::Cancel::KILL : gently));
      });
}

Outcome hold(Call& call) {
  return read_body(call, {}).and_then(
      [&] { return summary_of(call, call.scheduler.hold(call.job)); });
}

Outcome release(Call& call) {
  bool force = false;
  return read_body(call, {{"force", config::parsed(force, config::parse_bool)}}).and_then([&] {
    return summary_of(call, call.scheduler.release(call.job, force));
  });
}

}  // namespace

std::vector<Route> job_routes() {
  return {
      {"GET",
       "/jobs",
       list_jobs,
       {{"finished", Type::flag},
        {"search"},
        {"state"},
        {"queue"},
        {"own", Type::flag},
        {"name"},
        {"before", Type::number},
        {"limit", Type::number, 1, kMaxItems}}},
      {"GET",
       "/jobs/{job}",
       show_job,
       {{"skip_tasks", Type::number}, {"max_tasks", Type::number, 0, kMaxItems}}},
      {"GET", "/jobs/{job}/why", explain_job},
      {"GET", "/jobs/{job}/events", read_events, {{"after", Type::number}, {"follow", Type::flag}}},
      {"POST", "/jobs/{job}/cancel", cancel},
      {"POST", "/jobs/{job}/hold", hold},
      {"POST", "/jobs/{job}/release", release},
  };
}

}  // namespace berth::http
