#pragma once

// What the scheduler has to read in its store before it can decide.

#include "core/scheduler/api/queries.hpp"

namespace berth::core {

/// Whether a finished task is one that could give its job the exit code and the reason. One that
/// was stopped because of another's failure is not.
bool may_decide_outcome(const pb::JobStatus& status, const pb::Task& task);

/// For a Submit. Gives it back, or refuses it if it is to come after a job of unknown outcome.
Expected<Answer> check_dependencies(const History& history, const Query& query);

/// Nothing if the job has left the history.
Expected<std::optional<StoredAttempts>> find_attempts(const History& history,
                                                      const AskAttempts& question);

}  // namespace berth::core
