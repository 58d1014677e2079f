#include "core/scheduler/jobs/end_reason.hpp"

#include <fmt/format.h>

#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

/// A higher exit code may stand for a signal.
constexpr int kSignalCodeBase = 128;

pb::End::Cause cause_of(pb::ContainerResult::Outcome outcome) {
  switch (outcome) {
    case pb::ContainerResult::EXITED:
      return pb::End::EXITED;
    case pb::ContainerResult::STOPPED:
      return pb::End::CANCELLED;
    case pb::ContainerResult::TIMED_OUT:
      return pb::End::TIMED_OUT;
    case pb::ContainerResult::OUT_OF_MEMORY:
      return pb::End::OUT_OF_MEMORY;
    case pb::ContainerResult::START_FAILED:
      return pb::End::START_FAILED;
    case pb::ContainerResult::REFUSED:
      return pb::End::REFUSED;
    default:
      return pb::End::LOST;
  }
}

}  // namespace

void set_job_end(pb::JobStatus& status, const EndReason& reason) {
  set_end(status, reason);
  status.set_reason_has_killed(false);
}

void clear_job_end(pb::JobStatus& status) {
  status.clear_reason();
  status.clear_end();
  status.clear_reason_has_killed();
}

EndReason why_cancelled(const pb::JobStatus& status, const pb::GroupProgress& group) {
  if (group.abandoned().empty()) return {status.end().cause(), status.reason()};
  return {group.abandoned_for(), group.abandoned()};
}

pb::End derive_end(const pb::ContainerResult& result) {
  pb::End end;
  end.set_cause(cause_of(result.outcome()));
  end.set_plain(end.cause() == pb::End::EXITED && result.exit_code() > 0 &&
                result.exit_code() <= kSignalCodeBase);
  return end;
}

namespace ending {

EndReason cancelled(bool by_owner) {
  return {pb::End::CANCELLED, by_owner ? "cancelled by its owner" : "cancelled by an admin"};
}

EndReason after_job(JobId awaited, std::optional<pb::State> state) {
  std::string end = "has no known outcome";
  if (state) end = (*state == pb::FAILED ? "" : "was ") + state_name(*state);
  return {pb::End::DEPENDENCY_FAILED,
          fmt::format("cancelled, because it comes after job {}, which {}", number(awaited), end)};
}

EndReason after_stage(const std::string& stage) {
  return {pb::End::DEPENDENCY_FAILED,
          fmt::format("not run, because stage {} did not succeed", stage)};
}

EndReason preempted_for_priority(JobId job, std::int64_t priority) {
  return {pb::End::PREEMPTED,
          fmt::format("preempted for job {}, which has priority {}", number(job), priority)};
}

EndReason preempted_for_guarantee(JobId job, const std::string& queue) {
  return {pb::End::PREEMPTED,
          fmt::format("preempted for job {}, since queue {} is below its guarantee", number(job),
                      queue)};
}

EndReason with_gang(const std::string& member, const std::string& its_reason) {
  return {pb::End::STOPPED_WITH_GANG,
          fmt::format("stopped because of {} of its gang: {}", member, its_reason)};
}

EndReason training_ended() {
  return {pb::End::TRAINING_ENDED, "stopped, since the training has ended"};
}

EndReason image_changed() {
  return {pb::End::IMAGE_CHANGED, "stopped, because the image's tag moved while the job started"};
}

EndReason too_large_to_send() {
  return {pb::End::START_FAILED,
          "its command, variables and files together are too large to send to a node"};
}

EndReason node_silent(const std::string& node, Duration limit) {
  return {pb::End::LOST,
          fmt::format("{} was silent for more than {}", node, format_duration(limit))};
}

EndReason node_removed(const std::string& node) {
  return {pb::End::LOST, node + " was removed"};
}

EndReason node_has_no_trace(const std::string& node) {
  return {pb::End::LOST, node + " came back with no trace of it"};
}

EndReason maybe_after_backup(EndReason lost) {
  lost.text += "; it may have ended after the backup";
  return lost;
}

EndReason unstarted_at_backup() {
  return {pb::End::LOST, "it never started, but another attempt may have run after the backup"};
}

EndReason replaced_after_backup() {
  return {pb::End::LOST, "a later attempt took its place while the scheduler's store was behind"};
}

EndReason record_lost() {
  return {pb::End::LOST, "its record was lost with the scheduler's store"};
}

EndReason tasks_lost() {
  return {pb::End::LOST, "some tasks were lost with the scheduler's store"};
}

EndReason result_lost() {
  return {pb::End::UNKNOWN, "it had ended, and its result was lost with the scheduler's store"};
}

EndReason status_lost() {
  return {pb::End::LOST, "its status was lost with the scheduler's store, and it may have run"};
}

}  // namespace ending
}  // namespace berth::core
