#include "tools/berth/jobs/job_text.hpp"

#include "core/spec/job_spec.hpp"
#include "core/views/jobs.hpp"
#include "tools/common/names.hpp"

namespace berth::tools {
namespace {

/// It asks only about the first tasks, and gives false when in doubt.
bool are_files_removed(client::Protocol& scheduler, std::uint64_t job) {
  constexpr std::uint32_t kMostAsked = 32;
  constexpr Duration kPatience = std::chrono::seconds(1);
  const auto view = scheduler.show_page(job, 0, kMostAsked);
  if (!view) return false;
  std::uint32_t removed = 0;
  pb::Envelope request;
  request.mutable_read_files()->set_check_only(true);
  for (const pb::Task& task : view->tasks()) {
    for (const pb::Attempt& attempt : task.attempts()) {
      if (attempt.result().files_kept() == 0) continue;
      *request.mutable_read_files()->mutable_container() = attempt.assignment().container();
      const auto answer = scheduler.call(request, kPatience);
      if (answer || answer.error().code != pb::Failure::OUTPUT_GONE) return false;
      ++removed;
    }
  }
  return removed > 0 && removed == view->status().attempts_with_files();
}

}  // namespace

std::string outcome_sentence(const pb::JobStatus& status) {
  const char* verb = "";
  if (!core::is_finished(status.state())) verb = "is ";
  if (status.state() == pb::LOST || status.state() == pb::CANCELLED) verb = "was ";
  auto sentence = fmt::format("job {} {}{}", status.id(), verb, core::state_name(status.state()));
  if (status.reason().empty()) return sentence;
  if (status.state() == pb::CANCELLED)
    return fmt::format("job {} was {}", status.id(), status.reason());
  return fmt::format("{}{}: {}", sentence,
                     status.never() ? ", and will never start as things are" : "",
                     views::reason_of(status, this_host()));
}

std::string outcome_sentence(const JobInfo& job) {
  pb::JobStatus status;
  status.set_id(job.id);
  status.set_state(static_cast<pb::State>(job.state));
  status.set_reason(job.reason);
  return outcome_sentence(status);
}

std::string files_sentence(client::Protocol& scheduler, std::uint64_t job) {
  if (are_files_removed(scheduler, job)) return "left files, which have been removed since";
  return fmt::format("has left files; 'berth fetch {}' brings them here", job);
}

}  // namespace berth::tools
