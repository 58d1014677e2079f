// `berth cancel`, `hold` and `release`, which act on several jobs at once.

#include <algorithm>

#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "tools/berth/jobs/job_names.hpp"
#include "tools/berth/jobs/job_text.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

std::optional<std::vector<std::uint64_t>> find_jobs(const std::vector<std::string>& jobs) {
  std::vector<std::uint64_t> ids;
  for (const auto& job : jobs) {
    const auto id = find_job(job, NameLookup::own_to_control);
    if (!id) return std::nullopt;
    ids.push_back(*id);
  }
  return ids;
}

int on_jobs(Flags& flags, const std::function<int(const std::vector<std::uint64_t>&)>& run) {
  std::vector<std::string> jobs;
  flags.option("JOB", jobs, "", "Their ids, or the names of your own").required().names_job();
  return flags.then([&] {
    const auto ids = find_jobs(jobs);
    return ids ? run(*ids) : 1;
  });
}

int cancel_jobs(const std::vector<std::uint64_t>& jobs, bool kill) {
  auto client = Client::connect();
  if (!client) return complain(client.error().message);
  int exit_code = 0;
  for (const auto id : jobs) {
    const auto job = client->cancel(id, kill);
    if (!job) {
      exit_code = complain(job.error().message);
    } else if (job->cancel_requested &&
               (job->state == State::lost || job->state == State::failed)) {
      tell(
          fmt::format("job {} has ended as {}, and will not come back: if its node returns, what "
                      "still runs of it is killed",
                      id, to_string(job->state)));
    } else if (!job->cancel_requested) {
      tell(fmt::format("job {} had already ended: it {}", id,
                       job->state == State::lost ? "was lost" : to_string(job->state)));
    } else if (job->node_offline) {
      tell(fmt::format("job {} stops when its node is back: {}", id, job->reason));
    }
  }
  return exit_code;
}

int cancel(Flags& flags) {
  bool kill = false;
  flags.flag("--kill", kill, "Skip the grace period");
  return on_jobs(flags, [&](const auto& jobs) { return cancel_jobs(jobs, kill); });
}

int hold_jobs(const std::vector<std::uint64_t>& jobs) {
  Client client;
  int exit_code = 0;
  for (const auto id : jobs) {
    const auto job = client.hold(id);
    if (!job) {
      exit_code = complain(job.error().message);
    } else if (!job->held) {
      exit_code = complain("it is too late: " + outcome_sentence(*job));
    } else if (job->tasks_running > 0) {
      tell(
          fmt::format("job {} starts no more tasks; the {} running go on", id, job->tasks_running));
    }
  }
  return exit_code;
}

int hold(Flags& flags) {
  return on_jobs(flags, hold_jobs);
}

int release_jobs(std::vector<std::uint64_t> jobs, bool all, bool force) {
  if (all == !jobs.empty()) return complain("name the jobs, or give --all", kExitUsage);
  Client client;
  if (all) {
    const auto list = client.protocol().list_jobs(false, UINT64_MAX);
    if (!list) return complain(list.error().message);
    for (const auto& job : list->jobs()) {
      if (job.status().held()) jobs.push_back(job.status().id());
    }
    std::ranges::reverse(jobs);
    if (jobs.empty()) say("No job is held.");
  }
  int exit_code = 0;
  for (const auto job : jobs) {
    const auto before = client.show(job, 0);
    if (const auto after = client.release(job, force)) {
      const bool was_free = before && !before->held;
      say(fmt::format("job {} {}", job, was_free ? "was not held" : "is released"));
    } else {
      exit_code = complain(after.error().message);
      if (all) break;
    }
  }
  return exit_code;
}

int release(Flags& flags) {
  std::vector<std::string> jobs;
  bool all = false;
  bool force = false;
  flags.option("JOB", jobs, "", "Their ids, or names").names_job();
  flags.flag("--all", all, "Every job that a restore holds");
  flags.flag("--force", force, "Although some node has yet to say what it runs");
  return flags.then([&] {
    const auto ids = find_jobs(jobs);
    return ids ? release_jobs(*ids, all, force) : 1;
  });
}

}  // namespace

extern const Command kCancelCommand{"cancel", "Stop jobs: SIGTERM, the grace period, then a kill",
                                    "  berth cancel 12\n  berth cancel --kill 12 13", cancel};

extern const Command kHoldCommand{"hold", "Start no more of a job's tasks until 'berth release'",
                                  "  berth hold 12 13", hold};

extern const Command kReleaseCommand{
    "release", "Let held jobs go on; after a restore, although they may have run",
    "  berth release 12 13\n  berth release --all", release};

}  // namespace berth::tools
