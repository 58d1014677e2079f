#pragma once

#include <mutex>
#include <optional>
#include <unordered_set>
#include <vector>

#include "core/scheduler/api/queries.hpp"
#include "core/scheduler/queues/history_shares.hpp"
#include "state/store.hpp"

namespace berth::state {

/// The outcome of a job is kept until at least this many later ids have been issued.
inline constexpr std::uint64_t kOutcomesKept = std::uint64_t{1} << 20U;

/// Removes the jobs that `core::HistoryShares` picks. After a start it reads the history in slices,
/// one with each commit, and removes nothing until it has read all.
class HistoryTrimmer {
 public:
  explicit HistoryTrimmer(std::uint64_t max_jobs, std::uint64_t max_bytes = core::kMaxHistoryBytes)
      : shares_(max_jobs, max_bytes) {}

  /// One thread has to call this with each batch, once that is committed.
  Expected<> after_commit(Store& store, const Batch& batch);

  /// Keeps a job for long enough that the scheduler can take it back. At least `ended` jobs have
  /// ended so far. Gives nothing if the job is already being removed. Any thread may call this.
  std::optional<core::HistoryPlace> spare(std::uint64_t position, std::uint64_t ended);

 private:
  /// Returns whether all of the history has now been read.
  Expected<bool> read_slice(const Store& store, std::size_t max_entries);
  Expected<> remove_excess(Store& store);

  std::mutex mutex_;  // It guards `shares_`.
  core::HistoryShares shares_;
  std::uint64_t ended_ = 0;
  bool has_unread_ = false;
  std::vector<core::HistoryShares::Entry> excess_;  // They stay here while a removal fails.
  /// The positions of the jobs that may have more entries than their description and their status.
  std::unordered_set<std::uint64_t> with_more_entries_;
};

}  // namespace berth::state
