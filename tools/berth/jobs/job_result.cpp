#include "tools/berth/jobs/job_result.hpp"

#include <csignal>

#include "tools/berth/jobs/interrupts.hpp"
#include "tools/berth/jobs/job_text.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr int kExitTerminated = 128 + SIGTERM;

/// Says why the job ended, unless its exit code says it all, and what it has left.
int exit_code_of(Client& client, const JobInfo& job) {
  if (job.state == State::succeeded ? !job.reason.empty() : !job.plain_exit)
    tell(outcome_sentence(job));
  if (job.attempts_with_files > 0)
    tell(fmt::format("job {} {}", job.id, files_sentence(client.protocol(), job.id)));
  // A script must not take a job that left politely for one that finished.
  if (job.state == State::cancelled && job.exit_code == 0) return kExitTerminated;
  return job.exit_code.value_or(interrupted_exit_code().value_or(kExitNoJobCode));
}

}  // namespace

int await_exit_code(Client& client, JobId job, bool attached) {
  const auto ended = client.wait(job);
  if (!ended) return complain(ended.error().message, kExitNoJobCode);
  if (ended->attempts_cut > 0 && !attached) tell(fmt::format("job {} {}", job, kCutSentence));
  return exit_code_of(client, *ended);
}

}  // namespace berth::tools
