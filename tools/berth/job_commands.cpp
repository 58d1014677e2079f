#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "client/digest.hpp"
#include "config/job_draft.hpp"
#include "core/ids.hpp"
#include "core/job_spec.hpp"
#include "tools/berth/commands.hpp"
#include "tools/berth/interrupts.hpp"
#include "tools/berth/output_copier.hpp"
#include "tools/berth/views.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

namespace fs = std::filesystem;

/// As a shell reports a writer whose reader has gone.
constexpr int kExitBrokenPipe = 128 + SIGPIPE;
constexpr int kExitTerminated = 128 + SIGTERM;

/// Splits each NAME=VALUE of a repeatable flag.
template <class Take>
core::Result<> apply_pairs(const char* flag, const std::vector<std::string>& pairs, Take take) {
  for (const auto& pair : pairs) {
    const auto equals = pair.find('=');
    if (equals == std::string::npos) return core::fail("{}: '{}' has no '='", flag, pair);
    if (const auto taken = take(pair.substr(0, equals), pair.substr(equals + 1)); !taken) {
      return core::fail("{}: {}", flag, taken.error());
    }
  }
  return {};
}

core::Result<> apply_flags(const JobOptions& options, config::JobDraft& draft) {
  for (auto [key, text] : options.settings) {
    if (!text) continue;
    std::error_code ignored;
    if (key == "working_dir") text = fs::absolute(*text, ignored).lexically_normal();
    if (key == "bitstream") text = config::resolve_bitstream(*text, ".");
    if (const auto set = draft.set(key, *text); !set) {
      std::string flag = key;
      std::ranges::replace(flag, '_', '-');
      return core::fail("--{}: {}", flag, set.error());
    }
  }
  for (const auto& [key, text] : options.settings) {
    const auto same_kind = [prefix = key + '='](const std::string& pair) {
      return pair.starts_with(prefix);
    };
    if (text && std::ranges::any_of(options.devices, same_kind))
      return core::fail("--{0} and --device {0} are both given", key);
  }
  if (!options.command.empty()) draft.set_command(options.command);
  return apply_pairs("--device", options.devices,
                     std::bind_front(&config::JobDraft::set_devices, &draft))
      .and_then([&] {
        return apply_pairs("--env", options.variables,
                           std::bind_front(&config::JobDraft::set_variable, &draft));
      });
}

/// Lets the scheduler find a card that holds the image under any name. The file need only be on the
/// node, which hashes it itself.
void hash_bitstream(pb::JobSpec& spec) {
  for (auto& request : *spec.mutable_groups(0)->mutable_resources()->mutable_devices()) {
    if (!request.bitstream().starts_with('/')) continue;
    std::error_code error;
    if (std::cmp_greater(fs::file_size(request.bitstream(), error), client::kMaxImageBytes))
      continue;
    request.set_bitstream_sha256(client::sha256_of_file(request.bitstream()).value_or(""));
  }
}

/// The job that the caller's surroundings, the file and the flags describe.
core::Result<pb::Submit> prepare(const JobOptions& options, config::JobDraft& draft) {
  if (options.command.empty() && options.file.empty()) {
    return core::fail(
        "the job has no command; give it after '--', as in: berth run --gpu 1 -- nvidia-smi");
  }
  std::error_code error;
  const fs::path here = fs::current_path(error);
  if (error) return core::fail("cannot tell the current folder: {}", error.message());
  const mode_t mask = ::umask(0);
  ::umask(mask);
  draft.set_umask(mask);
  draft.inherit_environment(environ);
  return draft.set("working_dir", here.string())
      .and_then([&] {
        return options.file.empty() ? core::Result<>() : config::read_job_file(options.file, draft);
      })
      .and_then([&] { return apply_flags(options, draft); })
      .and_then([&] { return draft.finish(); })
      .map([&](pb::JobSpec spec) {
        for (const auto& notice : draft.notices()) tell(notice);
        hash_bitstream(spec);
        pb::Submit request;
        *request.mutable_spec() = std::move(spec);
        request.set_queue_anyway(options.queue_anyway);
        return request;
      });
}

std::string with_remedy(const client::Error& error) {
  if (error.code != pb::Failure::NEVER_FITS) return error.message;
  return error.message + " (--queue-anyway queues it for a node that has yet to join)";
}

/// Waits, and says why the job ended unless its exit code says it all.
int await_exit_code(client::Client& client, std::uint64_t job) {
  const auto view = client.wait(job);
  if (!view) return complain(view.error().message, kExitNoJobCode);
  const auto& status = view->status();
  if (status.state() != pb::SUCCEEDED && !status.reason().starts_with("exited with code")) {
    tell(outcome_sentence(status));
  }
  // A script must not take a job that left politely for one that finished.
  if (status.state() == pb::CANCELLED && status.has_exit_code() && status.exit_code() == 0)
    return kExitTerminated;
  return status.has_exit_code() ? status.exit_code()
                                : interrupted_exit_code().value_or(kExitNoJobCode);
}

}  // namespace

int run_job(const JobOptions& options) {
  config::JobDraft draft;
  auto request = prepare(options, draft);
  if (!request) return complain(request.error(), kExitUsage);
  if (core::task_count(request->spec()) > 1) {
    return complain("'berth run' runs one task; queue an array with 'berth submit'", kExitUsage);
  }
  const std::uint32_t index = request->spec().groups(0).first_index();

  std::signal(SIGPIPE, SIG_IGN);
  const std::string address = client::find_scheduler();
  static std::promise<std::uint64_t> job;  // The thread may look at it until the process ends.
  forward_interrupts(address, job.get_future().share());
  client::Client client(address);
  const auto submitted = client.submit(std::move(*request));
  if (!submitted) return complain(with_remedy(submitted.error()), kExitNoJobCode);
  const std::uint64_t id = submitted->job();
  job.set_value(id);

  if (submitted->waiting() && ::isatty(STDERR_FILENO) != 0) {
    if (const auto view = client.show(id, 0); view && view->status().state() == pb::PENDING) {
      tell(outcome_sentence(view->status()));
    }
  }
  const auto copied = copy_output(client, core::to_ref({core::JobId{id}, {0, index}}), true);
  if (!copied) {
    return complain(fmt::format("{0}; job {1} goes on, and 'berth logs -f {1}' follows it",
                                copied.error().message, id),
                    kExitNoJobCode);
  }
  if (*copied == Copied::all) return await_exit_code(client, id);
  const auto cancelled = client.cancel(id, pb::Cancel::TERMINATE);
  return cancelled ? kExitBrokenPipe : complain(cancelled.error().message, kExitNoJobCode);
}

int submit_job(const JobOptions& options) {
  config::JobDraft draft;
  auto request = prepare(options, draft);
  if (!request) return complain(request.error(), kExitUsage);
  if (options.dry_run) {
    const Json job = draft_json(request->spec(), draft.own_variables());
    options.json ? print_json(job) : print(draft_text(job));
    return 0;
  }
  const auto submitted = client::Client(client::find_scheduler()).submit(std::move(*request));
  if (!submitted) return complain(with_remedy(submitted.error()));
  options.json ? print_json({{"id", submitted->job()}})
               : print(fmt::format("{}\n", submitted->job()));
  return 0;
}

int wait_for_job(std::uint64_t job) {
  client::Client client(client::find_scheduler());
  return await_exit_code(client, job);
}

int cancel_jobs(const std::vector<std::uint64_t>& jobs, bool kill) {
  client::Client client(client::find_scheduler());
  int exit_code = 0;
  for (const auto job : jobs) {
    const auto view = client.cancel(job, kill ? pb::Cancel::KILL : pb::Cancel::TERMINATE);
    if (!view) {
      exit_code = complain(view.error().message);
    } else if (view->status().reason().find(" is offline") != std::string::npos &&
               view->status().has_stop()) {
      tell(fmt::format("job {} stops when its node is back: {}", job, view->status().reason()));
    } else if (!view->status().has_stop()) {
      tell(fmt::format("job {} had already ended: it {}", job,
                       view->status().state() == pb::LOST
                           ? "was lost"
                           : core::state_name(view->status().state())));
    }
  }
  return exit_code;
}

int print_logs(std::uint64_t job, const LogOptions& options) {
  client::Client client(client::find_scheduler());
  const auto view = client.show(job, 0);
  if (!view) return complain(view.error().message);
  bool has_task = false;
  for (int position = 0; position < view->spec().groups_size(); ++position) {
    const auto& group = view->spec().groups(position);
    std::uint32_t first = group.first_index();
    std::uint32_t count = group.count();
    if (options.task && *options.task - first >= count) continue;
    has_task = true;
    if (options.task) {
      first = *options.task;
      count = 1;
    } else if (!options.follow || core::is_finished(view->status().state())) {
      // The first task is always asked for, so that someone else's job is refused.
      const auto& progress = view->status().groups(position);
      count = progress.adopted().empty() ? std::max(1U, progress.opened())
                                         : *progress.adopted().rbegin() + 1;
    }
    for (std::uint32_t i = 0; i < count; ++i) {
      const core::TaskId task{static_cast<std::uint32_t>(position), first + i};
      const auto copied =
          copy_output(client, core::to_ref({core::JobId{job}, task}), options.follow);
      if (!copied) return complain(copied.error().message);
      if (*copied == Copied::reader_gone) return kExitBrokenPipe;
    }
  }
  if (!has_task)
    return complain(fmt::format("job {} has no task {}", job, options.task.value_or(0)));
  if (!options.follow && view->status().started_at() == 0) tell(outcome_sentence(view->status()));
  return 0;
}

}  // namespace berth::tools
