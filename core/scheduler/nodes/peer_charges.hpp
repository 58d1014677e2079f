#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "core/scheduler/jobs/job.hpp"
#include "core/scheduler/nodes/node_table.hpp"
#include "core/scheduler/queues/ledger.hpp"

namespace berth::core {

/// What a job's open attempt is charged as its stay.
Ledger::Stay stay_of(const Job& job, const pb::Attempt& attempt);

/// Whether the open attempt or executor has been told to stop, and will be killed if it does not.
bool is_leaving(const Job& job, HolderId id);

/// Keeps a job charged for the devices of a task that has ended while its peers run. Without that,
/// a gang could use more than its limits allow by letting some of its tasks exit.
///
/// Invariant: once a job is settled, each task that is not open and that an open attempt lists as
/// a peer has a charge for its devices, unless an executor covers them. The charge has the stay of
/// its keeper, which is the first of those attempts, and leaves when that does.
class PeerCharges {
 public:
  PeerCharges(const NodeTable& nodes, Ledger& ledger, Shares& shares)
      : nodes_(nodes), ledger_(ledger), shares_(shares) {}

  /// The job's attempts on the node have changed. A charge that ends by that does so `at` this
  /// time.
  void note_change(JobId job, const std::string& node, std::int64_t at);
  /// The same for attempts that were given up `at` this time, and are open again.
  void note_return(JobId job, const std::string& node, std::int64_t at);
  /// Some of the job's attempts have been told to stop.
  void note_leaving(JobId job);

  /// Ends the task's charge without counting any usage, since it is about to get its own.
  void drop(ContainerId id);

  /// Follows the changes that have been noted.
  void settle(const Job& job);

  /// The open attempt for whose sake an ended task is charged, if it is.
  [[nodiscard]] std::optional<ContainerId> keeper_of(ContainerId id) const;

 private:
  struct Change {
    std::int64_t at = 0;
    bool is_return = false;
  };
  using Keepers = std::map<ContainerId, ContainerId>;  // By the task that is charged.
  struct OfJob {
    std::map<std::string, Keepers> charged;  // By node, like `changes`.
    std::map<std::string, Change> changes;
    bool leaving_changed = false;
  };

  Keepers settle_on(const Job& job, const std::string& node, Change change, Keepers before);

  const NodeTable& nodes_;
  Ledger& ledger_;
  Shares& shares_;
  std::map<JobId, OfJob> jobs_;
};

}  // namespace berth::core
