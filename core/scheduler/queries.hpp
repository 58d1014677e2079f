#pragma once

// Requests that are answered from the store, so that finished work takes no memory.

#include <functional>
#include <optional>
#include <string>
#include <variant>

#include "core/result.hpp"
#include "core/step.hpp"
#include "core/users.hpp"

namespace berth::core {

pb::Envelope not_yours(std::uint64_t job);

struct Query {
  ConnectionId connection{};
  Caller caller;
  pb::Envelope request;
  pb::JobView live;                 ///< What only memory knows of an unfinished job.
  std::optional<JobId> outcome_of;  ///< Set if it is the scheduler itself that asks, and only this.
};

struct JobEnded {
  JobId job{};
  std::optional<pb::State> state;  ///< Unset if the store does not know.
};

/// A permitted request for output, and the node that has the files.
struct OutputRoute {
  Query query;
  std::string node;
  bool attempt_lost = false;
};

struct StoredJob {
  pb::JobRecord record;
  pb::JobStatus status;
};

/// A consistent view of the scheduler's store.
class History {
 public:
  virtual ~History() = default;

  [[nodiscard]] virtual Result<std::optional<StoredJob>> job(JobId id) const = 0;
  [[nodiscard]] virtual Result<std::optional<pb::Task>> task(JobId job, TaskId id) const = 0;
  [[nodiscard]] virtual Result<pb::JobFiles> files(JobId job) const = 0;

  /// Visits the finished jobs with an id below `before`, newest first, while `visit` returns true.
  [[nodiscard]] virtual Result<> finished_jobs(
      JobId before, const std::function<bool(const StoredJob&)>& visit) const = 0;
};

using Answer = std::variant<Send, OutputRoute, JobEnded>;

Answer answer(const History& history, const Query& query);

/// `envelope` as the reply to the query.
Send reply_to(const Query& query, pb::Envelope envelope);

bool is_listed(const Query& query, const pb::JobRecord& record);

/// Adds the job, without its environment, unless the page is full. Returns whether it was added.
bool add_to_page(pb::JobList& page, const pb::ListJobs& request, const pb::JobRecord& record,
                 const pb::JobStatus& status);

/// The id that a listing stays below.
JobId listing_bound(const pb::ListJobs& request);

}  // namespace berth::core
