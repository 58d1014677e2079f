#pragma once

#include <limits>
#include <map>
#include <optional>
#include <set>
#include <unordered_map>

#include "core/model/step.hpp"
#include "core/scheduler/queues/shares.hpp"

namespace berth::core {

inline constexpr std::int64_t kNoKnownEnd = std::numeric_limits<std::int64_t>::max();

/// What each container and executor is charged for while it exists, and the hours that came of it.
/// Each open charge is counted in the Shares exactly once.
class Ledger {
 public:
  /// When a container or an executor came, and by when its time limit says that it has surely gone.
  struct Stay {
    std::int64_t since = 0;
    std::int64_t ends_by = kNoKnownEnd;

    bool operator==(const Stay&) const = default;
  };

  struct Charge {
    Account account;
    ResourceVector amounts;
    Stay stay;
    bool leaving = false;

    bool operator==(const Charge&) const = default;
  };

  void load(const pb::Usage& usage) { past_[{usage.queue(), usage.user()}] = usage; }

  void open(const Account& account, const pb::Assignment& assignment, Stay stay, Shares& shares);

  /// For one that has given some of its devices up.
  void resize(const pb::Assignment& assignment, Shares& shares);

  /// Takes `part` out of the charge of the same holder, as if that had never had it.
  void leave_out(const pb::Assignment& part, Shares& shares);

  /// Does nothing for one that is not charged, such as a task in an executor.
  void close(HolderId id, std::int64_t until, Shares& shares);

  /// Takes back what a closed charge has added to the totals.
  void refund(const Account& account, const pb::Assignment& assignment, std::int64_t since,
              std::int64_t until, const Shares& shares);

  [[nodiscard]] const Charge* find(HolderId id) const;
  [[nodiscard]] std::size_t size() const { return open_.size(); }
  /// Of one that is not charged, nothing is known.
  [[nodiscard]] Stay stay_of(HolderId id) const;
  /// The same as the stay's `ends_by`. A search for room asks this of every holder on many nodes.
  [[nodiscard]] std::int64_t ends_by(HolderId id) const;

  /// For one that has been told to stop, and will be killed if it does not.
  void note_leaving(HolderId id);
  /// What those hold in the queue.
  [[nodiscard]] const ResourceVector& leaving(const std::string& queue) const;

  /// Writes the totals that have changed since the last call.
  void flush(Writes& writes);

  [[nodiscard]] pb::UsageList usage(std::int64_t now_wall_ms,
                                    const SharingSettings& settings) const;

 private:
  void change(Charge& charge, const ResourceVector& by, Shares& shares);

  std::unordered_map<HolderId, Charge> open_;
  std::unordered_map<HolderId, std::int64_t> known_ends_;
  std::map<Account, pb::Usage> past_;
  std::set<Account> changed_;
  std::map<std::string, ResourceVector> leaving_;
};

}  // namespace berth::core
