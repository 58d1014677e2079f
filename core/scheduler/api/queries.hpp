#pragma once

// Requests that are answered from the store, so that finished work takes no memory.

#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/failure.hpp"
#include "core/model/step.hpp"
#include "core/model/users.hpp"

namespace berth::core {

/// Answers are cut into pages that stay well below the largest frame.
inline constexpr std::size_t kMaxPageBytes = 4 * kMiB;

/// Asks for what it takes to have these attempts of a job count again.
struct AskAttempts {
  JobId job{};
  std::vector<ContainerId> attempts;
};

/// Asks how a finished job ended.
struct AskOutcome {
  JobId job{};
};

/// What the scheduler asks its store for its own sake.
using Question = std::variant<AskOutcome, AskAttempts>;

/// A client's request, and who has made it.
struct Query {
  ConnectionId connection{};
  Caller caller;
  pb::Envelope request;
  pb::JobView live;                 ///< What only memory knows of an unfinished job.
  bool dependencies_known = false;  ///< Of a Submit: the store knows every job that it comes after.

  /// The job that the request is about, or 0.
  [[nodiscard]] JobId subject() const;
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

struct HistoryPlace {
  std::uint64_t position = 0;
  /// The job's records may be removed as soon as this many jobs have ended.
  std::uint64_t forgotten_at = std::numeric_limits<std::uint64_t>::max();
};

/// A consistent view of the scheduler's store.
class History {
 public:
  virtual ~History() = default;

  [[nodiscard]] virtual Expected<std::optional<StoredJob>> job(JobId id) const = 0;
  [[nodiscard]] virtual Expected<std::optional<pb::Task>> task(JobId job, TaskId id) const = 0;
  [[nodiscard]] virtual Expected<pb::JobFiles> files(JobId job) const = 0;
  /// Of a job that has left the history, it has only the state.
  [[nodiscard]] virtual Expected<std::optional<pb::JobStatus>> status(JobId id) const = 0;
  /// It takes a step for each job that has ended since.
  [[nodiscard]] virtual Expected<std::optional<HistoryPlace>> place_of(JobId id) const = 0;

  /// Visits a job's finished tasks in order, while `visit` returns true.
  [[nodiscard]] virtual Expected<> finished_tasks(
      JobId job, const std::function<bool(const pb::Task&)>& visit) const = 0;

  /// Visits a job's events, from the batch that has number `from`, while `visit` returns true.
  [[nodiscard]] virtual Expected<> events(
      JobId job, std::uint64_t from,
      const std::function<bool(const pb::JobEvents&)>& visit) const = 0;

  /// Visits the finished jobs with an id below `before`, newest first, while `visit` returns true.
  [[nodiscard]] virtual Expected<> finished_jobs(
      JobId before, const std::function<bool(const StoredJob&)>& visit) const = 0;
};

/// The answer to AskOutcome.
struct JobEnded {
  JobId job{};
  Expected<std::optional<pb::JobStatus>> status;
};

/// What the store has for an AskAttempts.
struct StoredAttempts {
  StoredJob job;
  /// Of the finished tasks: those that were asked for, and the rest of their gangs.
  std::map<TaskId, pb::Task> tasks;
  /// The first of the others that could decide the job's exit code.
  std::optional<pb::Task> other_failure;
  /// These two only for a job that has ended.
  pb::JobFiles files;
  std::optional<HistoryPlace> place;
};

struct AttemptsFound {
  AskAttempts asked;
  Expected<std::optional<StoredAttempts>> found;
};

/// What goes back from the store to the scheduler. A Query is a Submit that may now be accepted.
using Lookup = std::variant<JobEnded, AttemptsFound, Query>;

using Answer = std::variant<Send, OutputRoute, Lookup>;

Answer answer(const History& history, const Query& query);
Lookup answer(const History& history, const Question& question);

/// `envelope` as the reply to the query.
Send reply_to(const Query& query, pb::Envelope envelope);

/// The reply that refuses a request for this reason.
pb::Envelope refusal(const Failure& why);

}  // namespace berth::core
