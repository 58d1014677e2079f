#pragma once

#include <string>
#include <vector>

#include "core/scheduler/api/queries.hpp"

namespace berth::core {

/// The job without its tasks, and with its variables only if `environment` says so.
pb::JobView view_of(const pb::JobRecord& record, const pb::JobStatus& status, bool environment);

/// Takes out what the caller may not see. It is the last step for every view.
void fit_to(const Caller& caller, pb::JobView& view);

/// A page of a listing, which is offered the jobs from the newest on.
class JobPage {
 public:
  JobPage(const Query& query, pb::JobList& page);

  /// Adds what the caller may see of the job, but never its environment, if the request's filters
  /// let it through. Returns its status in the page, or null.
  pb::JobStatus* offer(const pb::JobRecord& record, const pb::JobStatus& status);

  [[nodiscard]] bool is_complete() const { return page_.more(); }

 private:
  [[nodiscard]] bool matches(const pb::JobRecord& record, const pb::JobStatus& status) const;

  const pb::ListJobs& request_;
  const Caller& caller_;
  pb::JobList& page_;
  std::vector<std::string> words_;
  std::size_t bytes_ = 0;
  std::uint32_t examined_ = 0;
};

/// The id that a listing stays below.
JobId listing_bound(const pb::ListJobs& request);

}  // namespace berth::core
