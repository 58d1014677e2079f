// The routes that make jobs, and that add tasks to pools.

#include "base/text.hpp"
#include "config/job/tensorboard_secret.hpp"
#include "core/spec/rerun.hpp"
#include "core/views/jobs.hpp"
#include "http/body.hpp"

namespace berth::http {
namespace {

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

/// Reads the settings that are of use only to a program that stays in touch with its job.
config::Readers live_settings(config::JobDraft& draft) {
  config::Readers readers = console_into([&draft]() -> pb::Console& { return draft.console(); });
  readers["pool"] = [&draft](const config::Value& value) {
    Duration idle_limit{0};
    return value.read_keys({{"idle_limit", config::parsed(idle_limit, config::parse_interval)}})
        .map([&] { draft.pool().set_idle_limit_ms(idle_limit.count()); });
  };
  return readers;
}

Json understood(const pb::JobSpec& spec, const config::JobDraft& draft) {
  Json json = views::draft_json(spec, draft.own_variables());
  if (spec.has_console()) json["input"] = true;
  if (const pb::Window& window = spec.console().terminal(); spec.console().has_terminal())
    json["terminal"] = {{"rows", window.rows()}, {"columns", window.columns()}};
  if (spec.has_pool())
    json["pool"]["idle_limit"] = format_duration(Duration(spec.pool().idle_limit_ms()));
  return json;
}

Expected<pb::Submit> with_files(pb::JobSpec spec, const config::JobDraft& draft) {
  pb::Submit request;
  std::map<std::string, pb::StagedFile*> added;
  std::int64_t bytes = 0;
  for (int group = 0; group < spec.groups_size(); ++group) {
    for (const pb::Staging& staging : spec.groups(group).files()) {
      const auto given = draft.given_files().find(staging.source());
      if (given == draft.given_files().end()) {
        return fail("{} cannot be staged over HTTP; send its content under 'files'",
                    printable(staging.source()));
      }
      pb::StagedFile*& file = added[staging.source()];
      if (file == nullptr) {
        file = &(*request.add_files() = given->second);
        bytes += std::ssize(file->content());
      }
      file->add_groups(static_cast<std::uint32_t>(group));
    }
  }
  if (bytes > core::kMaxStagedBytes)
    return fail("a job stages at most {}", format_size(core::kMaxStagedBytes));
  *request.mutable_spec() = std::move(spec);
  return core::check_staged_files(request.files()).map([&] { return std::move(request); });
}

/// The job inherits nothing of the scheduler's, and no file that it names is opened here.
Expected<pb::Submit> read_job(const Call& call, config::JobDraft& draft) {
  return draft.set("working_dir", "/")
      .and_then([&] { return config::Value::from_json(call.body); })
      .and_then([&](const config::Value& root) {
        return config::read_job(root, draft, live_settings(draft));
      })
      .and_then([&] { return draft.finish(); })
      .and_then([&](pb::JobSpec spec) { return with_files(std::move(spec), draft); });
}

Outcome submit(Call& call) {
  config::JobDraft draft;
  auto request = read_job(call, draft);
  if (!request) return invalid(request.error().message);
  std::vector<std::string> notices = draft.notices();
  for (const auto& setting : draft.unsupported()) {
    if (setting.needed) return invalid(setting.text);
    notices.push_back(setting.text);
  }
  if (draft.waits())
    notices.emplace_back("the request does not wait for the job; follow its events");
  if (call.flag("dry_run"))
    return json_response({{"spec", understood(request->spec(), draft)}, {"notices", notices}});
  return send_job(call, std::move(*request), std::move(notices));
}

Outcome rerun(Call& call) {
  return read_body(call, {})
      .and_then([&] { return call.scheduler.submission_of(call.job); })
      .and_then([&](pb::Submit request) -> Outcome {
        if (const auto ready = core::prepare_rerun(*request.mutable_spec()); !ready)
          return invalid(ready.error().message);
        config::renew_tensorboard_secret(*request.mutable_spec());
        return send_job(call, std::move(request), {});
      });
}

Outcome feed(Call& call) {
  pb::Feed request;
  request.set_job(call.job);
  request.set_request_key(call.request.header("idempotency-key"));
  const auto read_tasks = [&](const config::Value& list) {
    return list.each_item([&](const config::Value& task) {
      return task.read_keys(process_into(*request.add_tasks()));
    });
  };
  bool close = false;
  return read_body(call,
                   {{"tasks", read_tasks}, {"close", config::parsed(close, config::parse_bool)}})
      .and_then([&] {
        request.set_close(close);
        return call.scheduler.feed(std::move(request));
      })
      .map([](const pb::Fed& fed) {
        return json_response({{"first_index", fed.first_index()}});
      });
}

}  // namespace

std::vector<Route> submission_routes() {
  const Parameter queue_anyway{"queue_anyway", Parameter::Type::flag};
  return {
      {"POST",
       "/jobs",
       submit,
       {{"dry_run", Parameter::Type::flag}, queue_anyway},
       Route::Load::uploads},
      {"POST", "/jobs/{job}/rerun", rerun, {queue_anyway}},
      {"POST", "/jobs/{job}/tasks", feed},
  };
}

}  // namespace berth::http
