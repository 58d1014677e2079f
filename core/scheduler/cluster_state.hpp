#pragma once

#include "core/model/disk.hpp"
#include "core/model/settings.hpp"
#include "core/scheduler/transaction.hpp"

namespace berth::core {

/// What holds for the cluster as a whole: its settings, its counters, the state of its disk, and
/// what is known of a restore. A change to either record is written with the event that made it.
class ClusterState {
 public:
  explicit ClusterState(Transaction& txn) : txn_(txn) {}

  void load(const pb::ClusterRecord& record) { record_ = record; }
  void load(const pb::RestoreRecord& restore) { restore_ = restore; }

  [[nodiscard]] const SchedulerSettings& settings() const { return settings_; }
  void set_settings(const SchedulerSettings& settings) { settings_ = settings; }

  [[nodiscard]] Disk disk() const { return disk_; }
  void set_disk(Disk disk) { disk_ = disk; }

  [[nodiscard]] const pb::ClusterRecord& record() const { return record_; }
  pb::ClusterRecord& edit_record() {
    txn_.agenda().unwritten_cluster = true;
    return record_;
  }

  /// It is empty for a store that was never restored from a backup.
  [[nodiscard]] const pb::RestoreRecord& restore() const { return restore_; }
  pb::RestoreRecord& edit_restore() {
    txn_.agenda().unwritten_restore = true;
    return restore_;
  }

  /// Whether the node has yet to tell this store what it did after the backup was made.
  [[nodiscard]] bool is_unconfirmed(const pb::NodeRecord& node) const {
    return restore_.last_job_id() != 0 && node.incarnation() != record_.incarnation();
  }

  void write_changes() {
    if (std::exchange(txn_.agenda().unwritten_restore, false))
      *put(txn_.writes()).mutable_restore() = restore_;
    if (!std::exchange(txn_.agenda().unwritten_cluster, false)) return;
    record_.set_written_at(txn_.now().wall_ms);
    *put(txn_.writes()).mutable_cluster() = record_;
  }

 private:
  Transaction& txn_;
  SchedulerSettings settings_;
  Disk disk_ = Disk::ok;
  pb::ClusterRecord record_;
  pb::RestoreRecord restore_;
};

}  // namespace berth::core
