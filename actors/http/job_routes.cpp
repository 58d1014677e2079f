#include <pwd.h>

#include <bit>

#include "actors/http/body.hpp"
#include "core/job_spec.hpp"
#include "core/rerun.hpp"
#include "core/text.hpp"
#include "core/views/jobs.hpp"
#include "native/files.hpp"
#include "native/process.hpp"

namespace berth::http {
namespace {

using Clock = std::chrono::steady_clock;
using Type = Parameter::Type;

constexpr std::uint64_t kDefaultJobs = 50;
constexpr std::uint64_t kDefaultTasks = 100;
constexpr std::uint64_t kMaxItems = 1000;
constexpr std::uint32_t kTasksAskedWhy = 32;
/// For one page of a search, so that the scheduler's other work does not wait for it.
constexpr std::uint32_t kMaxJobsExamined = 5000;
constexpr std::chrono::seconds kAnswerTimeLimit(30);
constexpr const char* kSearchPath = "PATH=/usr/local/bin:/usr/bin:/bin";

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
                      core::printable(name)));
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

/// For a request that may wait. Nothing if the time ran out first.
client::Result<std::optional<pb::Envelope>> ask_until(Call& call, const pb::Envelope& request,
                                                      Clock::time_point deadline) {
  auto reply =
      call.scheduler.call(request, std::chrono::ceil<core::Duration>(deadline - Clock::now()));
  if (reply) return std::move(*reply);
  if (call.flag("follow") && Clock::now() >= deadline &&
      reply.error().code == pb::Failure::UNAVAILABLE)
    return std::nullopt;
  return tl::unexpected(reply.error());
}

Outcome read_events(Call& call) {
  const auto job = call.scheduler.show(call.job, 0);
  if (!job) return tl::unexpected(job.error());
  pb::Envelope request;
  request.mutable_read_events()->set_job(call.job);
  request.mutable_read_events()->set_after(call.number("after"));
  request.mutable_read_events()->set_follow(call.flag("follow"));
  return ask_until(call, request, Clock::now() + kFollowTime).map([&](const auto& reply) {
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

/// Without a UTF-8 character at the end whose last bytes have yet to come.
std::string_view whole_characters(std::string_view bytes) {
  for (std::size_t back = 1; back <= std::min<std::size_t>(3, bytes.size()); ++back) {
    const auto length = static_cast<std::size_t>(
        std::countl_one(static_cast<unsigned char>(bytes[bytes.size() - back])));
    if (length == 1) continue;
    return length > back && length <= 4 ? bytes.substr(0, bytes.size() - back) : bytes;
  }
  return bytes;
}

client::Result<pb::ContainerRef> chosen_attempt(Call& call) {
  return call.scheduler.show(call.job, 0)
      .and_then([&](const pb::JobView& job) -> client::Result<pb::ContainerRef> {
        const auto& groups = job.spec().groups();
        const std::string name = call.text("group");
        const auto group =
            name.empty() ? groups.begin() : std::ranges::find(groups, name, &pb::GroupSpec::name);
        const auto missing = [&](const std::string& what) {
          return tl::unexpected(client::Error{pb::Failure::NOT_FOUND,
                                              fmt::format("job {} has no {}", call.job, what)});
        };
        if (group == groups.end()) return missing("group " + core::printable(name));
        const std::uint64_t index = call.number("index", group->first_index());
        if (index - group->first_index() >= group->count())
          return missing(fmt::format("task {} in {}", index, group->name()));
        pb::ContainerRef attempt;
        attempt.set_job(call.job);
        attempt.set_group(static_cast<std::uint32_t>(group - groups.begin()));
        attempt.set_index(static_cast<std::uint32_t>(index));
        attempt.set_attempt(static_cast<std::uint32_t>(call.number("attempt", 1)));
        return attempt;
      });
}

Outcome read_logs(Call& call) {
  const auto attempt = chosen_attempt(call);
  if (!attempt) return tl::unexpected(attempt.error());
  pb::Envelope request;
  pb::ReadOutput& read = *request.mutable_read_output();
  *read.mutable_container() = *attempt;
  read.set_follow(call.flag("follow"));
  pb::Output output;
  std::string_view out;
  std::string_view err;
  const auto deadline = Clock::now() + kFollowTime;
  // A follower who was given half a character would come straight back for the same half.
  do {
    read.set_stdout_offset(call.number("stdout_offset") + output.stdout_bytes().size());
    read.set_stderr_offset(call.number("stderr_offset") + output.stderr_bytes().size());
    const auto reply = ask_until(call, request, deadline);
    if (!reply) return tl::unexpected(reply.error());
    if (!reply->has_value()) break;
    pb::Output next = reply->value().output();
    next.mutable_stdout_bytes()->insert(0, output.stdout_bytes());
    next.mutable_stderr_bytes()->insert(0, output.stderr_bytes());
    output = std::move(next);
    out = output.ended() ? output.stdout_bytes() : whole_characters(output.stdout_bytes());
    err = output.ended() ? output.stderr_bytes() : whole_characters(output.stderr_bytes());
  } while (read.follow() && out.empty() && err.empty() && !output.ended() &&
           !output.no_such_attempt() && Clock::now() < deadline);
  return json_response({{"stdout", out},
                        {"stderr", err},
                        {"stdout_offset", call.number("stdout_offset") + out.size()},
                        {"stderr_offset", call.number("stderr_offset") + err.size()},
                        {"more", output.more()},
                        {"ended", output.ended()},
                        {"no_such_attempt", output.no_such_attempt()}});
}

Outcome send_job(Call& call, pb::Submit request, std::vector<std::string> notices) {
  request.set_request_key(call.request.header("idempotency-key"));
  request.set_queue_anyway(call.flag("queue_anyway"));
  return call.scheduler.submit(std::move(request)).map([&](const pb::Submitted& submitted) {
    notices.insert(notices.end(), submitted.notices().begin(), submitted.notices().end());
    Response response = json_response({{"id", submitted.job()}, {"notices", notices}});
    response.status = 201;
    response.headers.emplace_back("Location",
                                  fmt::format("{}/jobs/{}", kApiPrefix, submitted.job()));
    return response;
  });
}

/// What a login would set, as far as this host knows the account.
std::vector<std::string> login_environment(const std::string& user) {
  std::vector<std::string> entries{kSearchPath};
  if (user.empty()) return entries;
  entries.insert(entries.end(), {"USER=" + user, "LOGNAME=" + user});
  passwd account{};
  passwd* found = nullptr;
  std::array<char, 16384> storage{};
  ::getpwnam_r(user.c_str(), &account, storage.data(), storage.size(), &found);
  if (found != nullptr) entries.push_back(fmt::format("HOME={}", found->pw_dir));
  return entries;
}

/// The job inherits nothing of the scheduler's, and no file that it names is opened here.
core::Result<pb::JobSpec> read_spec(const Call& call, config::JobDraft& draft) {
  auto environment = login_environment(call.stats.caller().name());
  draft.inherit_environment(native::to_argv(environment).data());
  return draft.set("working_dir", "/")
      .and_then([&] { return config::Value::from_json(call.body); })
      .and_then([&](const config::Value& root) { return config::read_job(root, draft); })
      .and_then([&] { return draft.finish(); })
      .and_then([](pb::JobSpec spec) -> core::Result<pb::JobSpec> {
        if (std::ranges::all_of(spec.groups(),
                                [](const auto& group) { return group.files().empty(); }))
          return spec;
        return core::fail(
            "files cannot be staged over HTTP; put them on a shared file system or in an image, or "
            "use 'berth submit'");
      });
}

Outcome submit(Call& call) {
  config::JobDraft draft;
  auto spec = read_spec(call, draft);
  if (!spec) return invalid(spec.error());
  std::vector<std::string> notices = draft.notices();
  for (const auto& setting : draft.unsupported()) {
    if (setting.needed) return invalid(setting.text);
    notices.push_back(setting.text);
  }
  if (draft.waits())
    notices.emplace_back("the request does not wait for the job; follow its events");
  if (call.flag("dry_run"))
    return json_response(
        {{"spec", views::draft_json(*spec, draft.own_variables())}, {"notices", notices}});
  pb::Submit request;
  *request.mutable_spec() = std::move(*spec);
  return send_job(call, std::move(request), std::move(notices));
}

Outcome rerun(Call& call) {
  return read_body(call, {})
      .and_then([&] { return call.scheduler.submission_of(call.job); })
      .and_then([&](pb::Submit request) -> Outcome {
        if (const auto ready = core::prepare_rerun(*request.mutable_spec()); !ready)
          return invalid(ready.error());
        return send_job(call, std::move(request), {});
      });
}

Outcome summary_of(const Call& call, const client::Result<pb::JobView>& job) {
  return job.map([&](const pb::JobView& view) {
    return json_response(views::job_summary_json(view, call.viewer));
  });
}

Outcome cancel(Call& call) {
  bool kill = false;
  return read_body(call, {{"kill", config::parsed(kill, config::parse_bool)}}).and_then([&] {
    return summary_of(
        call, call.scheduler.cancel(call.job, kill ? pb::Cancel::KILL : pb::Cancel::TERMINATE));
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
  const Parameter follow{"follow", Type::flag};
  const Parameter queue_anyway{"queue_anyway", Type::flag};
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
      {"POST", "/jobs", submit, {{"dry_run", Type::flag}, queue_anyway}},
      {"GET",
       "/jobs/{job}",
       show_job,
       {{"skip_tasks", Type::number}, {"max_tasks", Type::number, 0, kMaxItems}}},
      {"GET", "/jobs/{job}/why", explain_job},
      {"GET", "/jobs/{job}/events", read_events, {{"after", Type::number}, follow}},
      {"GET",
       "/jobs/{job}/logs",
       read_logs,
       {{"group"},
        {"index", Type::number, 0, UINT32_MAX},
        {"attempt", Type::number, 1, UINT32_MAX},
        {"stdout_offset", Type::number, 0, INT64_MAX},
        {"stderr_offset", Type::number, 0, INT64_MAX},
        follow}},
      {"POST", "/jobs/{job}/cancel", cancel},
      {"POST", "/jobs/{job}/hold", hold},
      {"POST", "/jobs/{job}/release", release},
      {"POST", "/jobs/{job}/rerun", rerun, {queue_anyway}},
  };
}

}  // namespace berth::http
