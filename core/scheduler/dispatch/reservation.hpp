#pragma once

#include <map>
#include <string>

#include "core/model/capacity.hpp"
#include "core/scheduler/jobs/claim.hpp"
#include "core/scheduler/queues/ledger.hpp"
#include "core/scheduler/queues/priority.hpp"
#include "proto/records.pb.h"

namespace berth::core {

/// Room that is promised to a claim. On each of its nodes it sets aside what its blockers do not
/// hold, so that nothing new can delay it, and all else stays in use.
///
/// While its end is not known it lends that room to other users, and then waits for those borrowers
/// too. Once only borrowers are left, it stops lending to jobs with no time limit, until one of the
/// borrowers is overdue. The later a borrower came, the longer that takes, so in the end the
/// borrowers finish first. docs/sharing.md has the rules.
class Reservation {
 public:
  /// Of the borrowers on a node, what no reservation has counted as its own room yet.
  using Uncounted = std::map<HolderId, pb::Assignment>;

  Reservation(pb::Reservation record, Account account, Priority priority);

  [[nodiscard]] const pb::Reservation& record() const { return record_; }
  [[nodiscard]] ClaimantId owner() const { return {JobId{record_.job()}, claimant_of(record_)}; }
  [[nodiscard]] const Account& account() const { return account_; }
  [[nodiscard]] const Priority& priority() const { return priority_; }
  [[nodiscard]] const ResourceVector& total() const { return total_; }
  [[nodiscard]] const std::vector<std::string>& nodes() const { return nodes_; }
  [[nodiscard]] bool is_on(const std::string& node) const { return parts_.contains(node); }
  /// Whether the plan uses one of its nodes.
  [[nodiscard]] bool overlaps(const Plan& plan) const;
  [[nodiscard]] bool waits_for(HolderId id) const {
    return blockers_.contains(id) || borrowers_.contains(id);
  }

  /// Whether the claim would surely have left before the reservation can start.
  [[nodiscard]] bool is_backfilled_by(const Claim& claim, std::int64_t now_wall_ms) const;
  /// Whether the claim may have the room, although that can delay the reservation.
  [[nodiscard]] bool lends_to(const Claim& claim, std::int64_t now_wall_ms) const;

  /// Whether the mere passing of time has made it lend to more jobs than at the last call.
  bool has_run_out_of_patience(std::int64_t now_wall_ms);

  /// Whether it waits for a container of its own user that has no known end.
  [[nodiscard]] bool is_stalled_by_owner(std::int64_t now_wall_ms) const;

  /// For a task that backfills or borrows. The record then drops those that have gone.
  void add_borrower(HolderId id);

  /// Brings what is set aside in the node's capacity up to date. All the node's reservations share
  /// one `uncounted`, since a task may borrow from several.
  void set_aside(const std::string& node, Capacity& capacity, const Ledger& ledger,
                 Uncounted& uncounted);

  /// What it sets aside on the node. Giving that to a Room shows the node without the reservation.
  [[nodiscard]] const pb::Assignment& set_aside_on(const std::string& node) const {
    return parts_.at(node).set_aside;
  }

  [[nodiscard]] bool is_free_on(const std::string& node, Room room) const;

  /// Whether it is free there, or will be when its blockers have ended.
  [[nodiscard]] bool is_possible_on(const std::string& node, const Capacity& capacity) const;

  /// The latest end that a blocker's time limit gives: what ends by then does not delay it.
  [[nodiscard]] std::int64_t horizon() const;

  /// The horizon if every blocker has a time limit, and otherwise 0.
  [[nodiscard]] std::int64_t expected_at() const;

 private:
  /// From `from` on and before `until`.
  struct Period {
    std::int64_t from = 0;
    std::int64_t until = 0;
  };

  struct Part {
    std::vector<pb::Assignment> slots;
    pb::Assignment set_aside;
    std::vector<HolderId> blockers;  // Those that are still there, and the borrowers.
    std::int64_t horizon = 0;
    bool open_ended = false;
    std::map<std::string, std::int64_t> ends_by_user;  // The latest, of the first blockers.
    std::vector<Period> overdue;  // When a blocker with no known end has outstayed the patience.
  };

  [[nodiscard]] std::int64_t farthest_known_end(const std::string& user) const;
  [[nodiscard]] bool is_out_of_patience(std::int64_t now_wall_ms) const;

  pb::Reservation record_;
  Account account_;
  Priority priority_;
  ResourceVector total_;
  std::set<HolderId> blockers_;
  std::set<HolderId> borrowers_;
  std::vector<std::string> nodes_;
  std::map<std::string, Part> parts_;
  bool was_out_of_patience_ = false;
};

}  // namespace berth::core
