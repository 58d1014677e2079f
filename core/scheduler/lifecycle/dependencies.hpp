#pragma once

#include <map>
#include <optional>
#include <set>

#include "core/scheduler/lifecycle/given_up.hpp"
#include "core/scheduler/lifecycle/job_editor.hpp"
#include "core/scheduler/lifecycle/store_retries.hpp"

namespace berth::core {

/// Lets jobs wait for other jobs. A job that is waited for is either unfinished, and then tells its
/// dependents when it ends, or the store has been or will be asked how it ended.
class Dependencies {
 public:
  Dependencies(Transaction& txn, const JobTable& jobs, JobEditor& editor, GivenUpAttempts& given_up)
      : txn_(txn), jobs_(jobs), editor_(editor), given_up_(given_up), retries_(txn) {}

  void await_those_of(const Job& job);

  /// `status` is unset if the store knows nothing of the job.
  void tell_dependents(JobId id, const std::optional<pb::JobStatus>& status);
  void take(const JobEnded& ended);

  /// A given-up attempt can no longer come back. Once none of its job's can, that job's end stands.
  void stop_awaiting(const std::string& node, ContainerId id);

  void on_tick();

 private:
  void ask_outcome(JobId id);

  Transaction& txn_;
  const JobTable& jobs_;
  JobEditor& editor_;
  GivenUpAttempts& given_up_;
  std::map<JobId, std::set<JobId>> dependents_;
  StoreRetries retries_;
};

}  // namespace berth::core
