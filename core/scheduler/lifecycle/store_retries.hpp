#pragma once

#include <map>
#include <vector>

#include "core/scheduler/transaction.hpp"

namespace berth::core {

/// The jobs that the store is to be asked about again, each at its own time.
class StoreRetries {
 public:
  explicit StoreRetries(Transaction& txn) : txn_(txn) {}

  /// A failed read decides nothing, and is repeated after a pause.
  void note_failed_read(JobId id, const Failure& failure) {
    txn_.warn(
        fmt::format("cannot look up job {}, and will try again: {}", number(id), failure.message));
    due_at_[id] = txn_.now().uptime + kPauseAfterFailedRead;
  }

  /// A time that the job already has stands.
  void ask_in(JobId id, Duration pause) { due_at_.try_emplace(id, txn_.now().uptime + pause); }
  [[nodiscard]] bool contains(JobId id) const { return due_at_.contains(id); }

  std::vector<JobId> take_due() {
    std::vector<JobId> due;
    for (const auto& [id, at] : due_at_) {
      if (at <= txn_.now().uptime) due.push_back(id);
    }
    for (const JobId id : due) due_at_.erase(id);
    return due;
  }

 private:
  static constexpr Duration kPauseAfterFailedRead = std::chrono::seconds(10);

  Transaction& txn_;
  std::map<JobId, Duration> due_at_;
};

}  // namespace berth::core
