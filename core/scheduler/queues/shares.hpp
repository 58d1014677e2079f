#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>

#include "core/model/settings.hpp"
#include "core/scheduler/jobs/claim.hpp"
#include "core/scheduler/queues/priority.hpp"
#include "proto/wire.pb.h"

namespace berth::core {

/// How well a queue is served. The lower goes first.
struct QueueRank {
  bool borrows = true;
  /// The part of its guarantee that it holds, in the resource where that is largest. If it borrows,
  /// it is the part of the cluster that it holds beyond the guarantee, divided by its weight.
  double share = 0;

  auto operator<=>(const QueueRank&) const = default;
};

/// A figure by what is held, and the same with what is reserved too. A job that has a reservation
/// is ranked by the first, so that its own reservation does not set it back.
template <class T>
struct Tally {
  T held{};
  T promised{};

  [[nodiscard]] const T& of(bool ignoring_reservations) const {
    return ignoring_reservations ? held : promised;
  }
  bool operator==(const Tally&) const = default;
};

/// A limit that a claim would exceed.
struct Limit {
  enum class Scope : std::uint8_t { user, queue, cluster };

  Scope scope{};
  Account account;
  std::string resource;
  std::int64_t most = 0;
  std::int64_t used = 0;
  std::int64_t reserved = 0;      ///< The part of `used` that is only reserved.
  std::int64_t held_by_user = 0;  ///< The part that the claim's own user holds in its queue.
  std::int64_t needed = 0;        ///< What the claim would add.

  /// Whether the claim draws on what is limited.
  [[nodiscard]] bool binds(const Claim& claim) const;
};

/// The amounts that reservations lend to a claim, and that so do not count against its limits.
struct Lent {
  ResourceVector in_queue;
  ResourceVector in_cluster;
};

/// What each queue and each of its users has, against what they are entitled to. Reservations
/// count against limits, but not against a guarantee.
class Shares {
 public:
  /// What counts against a limit besides the claim itself.
  enum class Beside : std::uint8_t { nothing, held, promised };

  /// A queue that is no longer there keeps its settings for its remaining jobs, but for its
  /// guarantee.
  void configure(SharingSettings settings);
  [[nodiscard]] const SharingSettings& settings() const { return settings_; }
  [[nodiscard]] const QueueSettings& settings_of(const std::string& queue) const {
    return queue_of(queue).settings;
  }

  /// Anybody may give way to other users. To pass them takes an admin or the operator's grant.
  [[nodiscard]] Priority priority_of(const pb::JobSpec& spec, bool by_admin) const;

  /// `sign` is 1 or -1.
  void count_node(const pb::NodeStatus& node, std::int64_t sign);
  void count_held(const Account& account, const ResourceVector& amounts, std::int64_t sign);
  void count_reserved(const Account& account, const ResourceVector& amounts, std::int32_t priority,
                      std::int64_t sign);

  /// The references stay valid and current. A claim that names no guaranteed resource borrows.
  const Tally<QueueRank>& queue_rank_of(const Claim& claim);
  const Tally<double>& user_share_of(const Account& account);
  const std::multiset<std::int32_t>& reserved_priorities_in(const std::string& queue);

  /// The version rises whenever something is counted.
  [[nodiscard]] std::uint64_t version() const { return version_; }

  /// Without limits, `exceeded` never finds one.
  [[nodiscard]] bool has_limits() const { return has_limits_; }

  /// The first limit that the claim would exceed.
  [[nodiscard]] std::optional<Limit> exceeded(const Claim& claim, Beside beside = Beside::promised,
                                              const Lent* lent = nullptr) const;

  /// Whether the queue would still be within its guarantee if it held this too.
  [[nodiscard]] bool is_guaranteed(const std::string& queue, const ResourceVector& more) const;

  /// What the queue holds beyond its guarantee, or lacks of it, in those of these resources that
  /// the guarantee names.
  [[nodiscard]] SmallMap<std::int64_t> surplus_of(const std::string& queue,
                                                  const ResourceVector& resources) const;

  /// The sums that are not 0, by account. A queue's has no user, and the cluster's no queue either.
  [[nodiscard]] std::map<Account, Tally<ResourceVector>> counts() const;
  [[nodiscard]] const ResourceVector& on_nodes() const { return on_nodes_; }

  /// The view lacks `jobs` and `open_to_caller`.
  [[nodiscard]] pb::QueueView view_of(const std::string& queue) const;

 private:
  struct User {
    Tally<ResourceVector> used;
    Tally<double> share;
  };

  struct Queue {
    QueueSettings settings;
    Tally<ResourceVector> used;
    Tally<QueueRank> for_guaranteed;
    Tally<QueueRank> for_others;
    std::map<std::string, User> users;
    std::multiset<std::int32_t> reserved_priorities;
  };

  void count_promised(const Account& account, const ResourceVector& amounts, std::int64_t sign);
  [[nodiscard]] const Queue& queue_of(const std::string& name) const;
  [[nodiscard]] std::int64_t total_of(const std::string& resource) const;
  [[nodiscard]] std::optional<std::int64_t> resolve(const Portions& portions,
                                                    const std::string& resource) const;
  [[nodiscard]] bool guarantees(const Claim& claim, const std::string& resource) const;
  [[nodiscard]] double dominant_share(const ResourceVector& used) const;
  [[nodiscard]] QueueRank rank_within(const QueueSettings& queue, const ResourceVector& used) const;
  [[nodiscard]] double part_of_cluster(const std::string& resource, std::int64_t amount) const;
  void update_rank(Queue& queue) const;
  void update_rank(User& user) const;
  void rank_all();

  SharingSettings settings_;
  bool has_limits_ = false;
  ResourceVector on_nodes_;
  Tally<ResourceVector> used_;
  std::uint64_t version_ = 0;
  std::map<std::string, Queue> queues_;  // Nothing is erased, since classes point into it.
};

}  // namespace berth::core
