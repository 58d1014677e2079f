#pragma once

#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "core/model/step.hpp"
#include "core/scheduler/queues/shares.hpp"

namespace berth::core {

/// What each container and executor is charged for while it exists, and the hours that came of it.
class Ledger {
 public:
  struct Charge {
    Account account;
    Amounts amounts;
    std::int64_t since = 0;
    bool leaving = false;
  };

  void restore(const pb::Usage& usage) { past_[{usage.queue(), usage.user()}] = usage; }

  void open(const Account& account, const pb::Assignment& assignment, std::int64_t since,
            Shares& shares);

  /// Does nothing for one that is not charged, such as a task in an executor.
  void close(ContainerId id, std::int64_t until, Shares& shares);

  /// Takes back what a closed charge has added to the totals.
  void refund(const Account& account, const pb::Assignment& assignment, std::int64_t since,
              std::int64_t until, const Shares& shares);

  [[nodiscard]] const Charge* find(ContainerId id) const;

  /// When one with a time limit has surely ended.
  void note_deadline(ContainerId id, std::int64_t wall_ms) { deadlines_[id] = wall_ms; }
  [[nodiscard]] std::optional<std::int64_t> deadline_of(ContainerId id) const;

  /// For one that has been told to stop, and will be killed if it does not.
  void note_leaving(ContainerId id);
  /// What those hold, by queue.
  [[nodiscard]] const std::map<std::string, Amounts>& leaving() const { return leaving_; }

  /// Writes the totals that have changed since the last call.
  void flush(Writes& writes);

  [[nodiscard]] pb::UsageList usage(std::int64_t now_wall_ms,
                                    const SharingSettings& settings) const;

 private:
  std::unordered_map<ContainerId, Charge> open_;
  std::unordered_map<ContainerId, std::int64_t> deadlines_;
  std::map<Account, pb::Usage> past_;
  std::set<Account> changed_;
  std::map<std::string, Amounts> leaving_;
};

}  // namespace berth::core
