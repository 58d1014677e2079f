#pragma once

// Answers from the store, so that finished work takes no memory. The table of requests says which
// of these serves which request.

#include "core/scheduler/api/queries.hpp"

namespace berth::core {

Expected<Answer> list_finished(const History& history, const Query& query);

/// The job that the query is about. It fails if the store has none.
Expected<StoredJob> subject_in(const History& history, const Query& query);

Expected<Answer> show_job(const History& history, const Query& query, const StoredJob& job);
/// For a request that controls the job. It refuses a caller who may not.
Expected<Answer> show_own_job(const History& history, const Query& query, const StoredJob& job);
Expected<Answer> read_events(const History& history, const Query& query, const StoredJob& job);
/// For an attempt's output or its files. It names the node that has them, if there are any.
Expected<Answer> route_output(const History& history, const Query& query, const StoredJob& job);

/// These two are for requests that the scheduler's memory had no place for.
Expected<Answer> refuse_feed(const History& history, const Query& query, const StoredJob& job);
Expected<Answer> refuse_input(const History& history, const Query& query, const StoredJob& job);

}  // namespace berth::core
