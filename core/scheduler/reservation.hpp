#pragma once

#include <functional>
#include <map>
#include <string>

#include "core/capacity.hpp"
#include "core/scheduler/claim.hpp"
#include "proto/records.pb.h"

namespace berth::core {

/// Room that is promised to a claim. On each of its nodes it sets aside what its blockers do not
/// hold, so that nothing new can delay it, and all else stays in use.
class Reservation {
 public:
  /// When a container has surely ended, or kNoKnownEnd.
  using EndsBy = std::function<std::int64_t(ContainerId)>;

  Reservation(pb::Reservation record, Account account, std::int32_t priority);

  [[nodiscard]] const pb::Reservation& record() const { return record_; }
  [[nodiscard]] GroupId owner() const { return {JobId{record_.job()}, record_.group()}; }
  [[nodiscard]] const Account& account() const { return account_; }
  [[nodiscard]] std::int32_t priority() const { return priority_; }
  [[nodiscard]] const Amounts& total() const { return total_; }
  [[nodiscard]] const std::vector<std::string>& nodes() const { return nodes_; }
  [[nodiscard]] bool is_on(const std::string& node) const { return parts_.contains(node); }
  [[nodiscard]] bool waits_for(ContainerId id) const { return blockers_.contains(id); }

  /// For a task that backfills. The record then drops the blockers that have gone.
  void add_blocker(ContainerId id);

  /// Brings what is set aside in the node's capacity up to date.
  void set_aside(const std::string& node, Capacity& capacity, const EndsBy& ends_by);

  /// What that is. To give it to a Room is to ignore the reservation there.
  [[nodiscard]] const pb::Assignment& set_aside_on(const std::string& node) const {
    return parts_.at(node).set_aside;
  }

  [[nodiscard]] bool is_free_on(const std::string& node, Room room) const;

  /// Whether it is free there, or will be when its blockers have ended.
  [[nodiscard]] bool is_possible_on(const std::string& node, const Capacity& capacity) const;

  /// The latest end that a blocker's time limit gives: what ends by then does not delay it.
  [[nodiscard]] std::int64_t horizon() const;

  /// The same if every blocker has a time limit, and otherwise 0.
  [[nodiscard]] std::int64_t expected_at() const;

 private:
  struct Part {
    std::vector<pb::Assignment> slots;
    pb::Assignment set_aside;
    std::vector<ContainerId> blockers;  // Those that are still there.
    std::int64_t horizon = 0;
    bool open_ended = false;
  };

  pb::Reservation record_;
  Account account_;
  std::int32_t priority_;
  Amounts total_;
  std::set<ContainerId> blockers_;
  std::vector<std::string> nodes_;
  std::map<std::string, Part> parts_;
};

}  // namespace berth::core
