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
  explicit StoredHistory(const Store& store) : view_(store) {}

  [[nodiscard]] core::Result<std::optional<core::StoredJob>> job(core::JobId id) const override;
  [[nodiscard]] core::Result<std::optional<pb::Task>> task(core::JobId job,
                                                           core::TaskId id) const override;
  [[nodiscard]] core::Result<pb::JobFiles> files(core::JobId job) const override;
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
};

}  // namespace berth::state
