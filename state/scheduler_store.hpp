#pragma once

#include <deque>
#include <filesystem>
#include <string>

#include "core/scheduler/queries.hpp"
#include "state/store.hpp"

namespace berth::state {

enum class Descriptions : bool { included, left_out };

/// Opens the scheduler's store, which becomes cluster `new_cluster_id` if it is new. A damaged one
/// is left as it is, and is an error: nothing else knows the queue.
core::Result<OpenedStore> open_scheduler_store(const std::filesystem::path& folder,
                                               const std::string& new_cluster_id,
                                               Access access = Access::read_write,
                                               Descriptions descriptions = Descriptions::included);

/// A job's own record and that of its files, as far as they exist.
StoreResult<std::vector<pb::Record>> description_of(const Store::View& view, core::JobId id);
/// The same, where its own has been read.
StoreResult<std::vector<pb::Record>> with_files(const Store::View& view, pb::Record job);

/// Gives the finished jobs their JobOutcome, if none has one, as in a store from before format 3.
/// Those that damage hides get none.
StoreResult<> add_missing_outcomes(Store& store);

/// The outcome of a job is kept until at least this many later ids have been issued.
inline constexpr std::uint64_t kOutcomesKept = std::uint64_t{1} << 20U;

/// Forgets the jobs that ended longest ago, until `keep` finished jobs are left.
class HistoryTrimmer {
 public:
  explicit HistoryTrimmer(std::uint64_t keep) : keep_(keep) {}

  /// To be called with each batch once it is committed.
  StoreResult<> after_commit(Store& store, const Batch& batch);

 private:
  StoreResult<> forget_through(Store& store, std::uint64_t position);
  StoreResult<> read_through(const Store& store, std::uint64_t position);

  std::uint64_t keep_;
  std::deque<pb::HistoryEntry> oldest_;  // Read ahead, since a search costs as much as many steps.
  std::uint64_t unread_ = 0;             // The position after those.
};

class StoredHistory final : public core::History {
 public:
  /// `keep` is that of the store's HistoryTrimmer, if it has one.
  explicit StoredHistory(const Store& store, std::optional<std::uint64_t> keep = std::nullopt)
      : view_(store), keep_(keep) {}

  [[nodiscard]] core::Result<std::optional<core::StoredJob>> job(core::JobId id) const override;
  [[nodiscard]] core::Result<std::optional<pb::Task>> task(core::JobId job,
                                                           core::TaskId id) const override;
  [[nodiscard]] core::Result<pb::JobFiles> files(core::JobId job) const override;
  [[nodiscard]] core::Result<std::optional<pb::JobStatus>> status(core::JobId id) const override;
  [[nodiscard]] core::Result<std::optional<core::HistoryPlace>> place_of(
      core::JobId id) const override;
  [[nodiscard]] core::Result<> finished_tasks(
      core::JobId job, const std::function<bool(const pb::Task&)>& visit) const override;
  [[nodiscard]] core::Result<> events(
      core::JobId job, std::uint64_t from,
      const std::function<bool(const pb::JobEvents&)>& visit) const override;
  [[nodiscard]] core::Result<> finished_jobs(
      core::JobId before, const std::function<bool(const core::StoredJob&)>& visit) const override;

 private:
  /// The record under the first of two keys that has one.
  [[nodiscard]] core::Result<std::optional<pb::Record>> either(const std::string& key,
                                                               const std::string& other) const;
  [[nodiscard]] core::Result<core::StoredJob> with_record(pb::Record status) const;

  Store::View view_;
  std::optional<std::uint64_t> keep_;
};

}  // namespace berth::state
