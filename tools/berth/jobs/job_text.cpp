#include "tools/berth/jobs/job_text.hpp"

#include "core/spec/job_spec.hpp"
#include "core/views/jobs.hpp"
#include "tools/common/names.hpp"

namespace berth::tools {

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

std::string files_sentence(std::uint64_t job) {
  return fmt::format("has left files; 'berth fetch {}' brings them here", job);
}

}  // namespace berth::tools
