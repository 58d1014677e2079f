#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <span>
#include <string>
#include <unordered_set>

#include "core/scheduler/api/queries.hpp"
#include "core/scheduler/queues/history_shares.hpp"
#include "state/store.hpp"

namespace berth::state {

enum class Descriptions : bool { included, left_out };

/// Opens the scheduler's store, which becomes cluster `new_cluster_id` if it is new. A damaged one
/// is left as it is, and is an error: nothing else knows the queue.
Expected<OpenedStore> open_scheduler_store(const std::filesystem::path& folder,
                                           const std::string& new_cluster_id,
                                           Access access = Access::read_write,
                                           Descriptions descriptions = Descriptions::included);

/// Reads a job's description: its own record and that of its files, as far as they exist. It is
/// quickest for ascending ids, which is how a start reads them. It must not outlive the store.
class JobDescriptions {
 public:
  explicit JobDescriptions(const Store& store) : jobs_(store), files_(store) {}

  Expected<std::vector<pb::Record>> read(core::JobId id);

 private:
  Store::Cursor jobs_;
  Store::Cursor files_;
};

/// Gives the finished jobs their JobOutcome, if none has one, as in a store from before format 3.
/// Those that damage hides get none.
Expected<> add_missing_outcomes(Store& store);

/// The outcome of a job is kept until at least this many later ids have been issued.
inline constexpr std::uint64_t kOutcomesKept = std::uint64_t{1} << 20U;

/// Removes the jobs that `core::HistoryShares` picks. After a start it reads the history in slices,
/// one with each commit, and removes nothing until it has read all.
class HistoryTrimmer {
 public:
  explicit HistoryTrimmer(std::uint64_t max_jobs, std::uint64_t max_bytes = core::kMaxHistoryBytes)
      : shares_(max_jobs, max_bytes) {}

  /// To be called with each batch once it is committed, by one thread.
  Expected<> after_commit(Store& store, const Batch& batch);

  /// Keeps a job for long enough that the scheduler can take it back. `ended` jobs or more have
  /// ended. Gives nothing if it is too late. Any thread may ask.
  std::optional<core::HistoryPlace> spare(std::uint64_t position, std::uint64_t ended);

 private:
  /// Returns whether it has come to the end.
  Expected<bool> read_on(const Store& store, std::size_t most);
  Expected<> forget(Store& store);

  std::mutex mutex_;  // For `shares_`.
  core::HistoryShares shares_;
  std::uint64_t ended_ = 0;
  bool has_unread_ = false;
  std::vector<core::HistoryShares::Entry> leaving_;  // They stay here while a removal fails.
  /// The positions of the jobs that may have more entries than their description and their status.
  std::unordered_set<std::uint64_t> with_more_entries_;
};

/// One thread at a time may use it.
class StoredHistory final : public core::History {
 public:
  /// `trimmer` is the store's, if it has one.
  explicit StoredHistory(const Store& store, HistoryTrimmer* trimmer = nullptr)
      : view_(store), trimmer_(trimmer) {}

  [[nodiscard]] Expected<std::optional<core::StoredJob>> job(core::JobId id) const override;
  [[nodiscard]] Expected<std::optional<pb::Task>> task(core::JobId job,
                                                       core::TaskId id) const override;
  [[nodiscard]] Expected<pb::JobFiles> files(core::JobId job) const override;
  [[nodiscard]] Expected<std::optional<pb::JobStatus>> status(core::JobId id) const override;
  [[nodiscard]] Expected<std::optional<core::HistoryPlace>> place_of(core::JobId id) const override;
  [[nodiscard]] Expected<> finished_tasks(
      core::JobId job, const std::function<bool(const pb::Task&)>& visit) const override;
  [[nodiscard]] Expected<> events(
      core::JobId job, std::uint64_t from,
      const std::function<bool(const pb::JobEvents&)>& visit) const override;
  [[nodiscard]] Expected<> finished_jobs(
      core::JobId before, const std::function<bool(const core::StoredJob&)>& visit) const override;

 private:
  /// The record under the first of two keys that has one.
  [[nodiscard]] Expected<std::optional<pb::Record>> either(const std::string& key,
                                                           const std::string& other) const;
  [[nodiscard]] Expected<core::StoredJob> with_record(pb::Record status) const;

  /// Visits the job's records under `prefix` from the key `from` on, while `visit` returns true.
  /// Those in its bundle are the newest, and come last.
  [[nodiscard]] Expected<> scan_job(core::JobId job, const std::string& prefix,
                                    const std::string& from,
                                    const Store::View::Visitor& visit) const;
  /// The records in the entry of the job's status. They are valid until another job is asked for.
  [[nodiscard]] Expected<std::span<const pb::Record>> status_entry(core::JobId job) const;

  Store::View view_;
  HistoryTrimmer* trimmer_;
  mutable std::map<core::JobId, std::vector<pb::Record>> last_status_entry_;  // At most one.
};

}  // namespace berth::state
