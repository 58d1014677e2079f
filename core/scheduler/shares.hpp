#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>

#include "core/scheduler/claim.hpp"
#include "core/scheduler/settings.hpp"
#include "proto/wire.pb.h"

namespace berth::core {

/// How well a queue is served. The lower goes first.
struct Standing {
  bool borrows = true;
  /// Dominant: of its guarantee or, if it borrows, of the cluster beyond that, over its weight.
  double share = 0;

  auto operator<=>(const Standing&) const = default;
};

/// A limit that a claim would pass.
struct Limit {
  enum class Scope : std::uint8_t { user, queue, cluster };

  Scope scope{};
  Account account;
  std::string resource;
  std::int64_t most = 0;
  std::int64_t used = 0;

  /// Whether the claim draws on what is limited.
  [[nodiscard]] bool binds(const Claim& claim) const;
};

/// What each queue and each of its users has, against what they are entitled to. Room that is
/// promised by a reservation counts as if it were held, except in `is_borrowed`.
class Shares {
 public:
  void configure(SharingSettings settings);
  [[nodiscard]] const SharingSettings& settings() const { return settings_; }

  /// `sign` is 1 or -1.
  void count_node(const pb::NodeStatus& node, std::int64_t sign);
  void count_held(const Account& account, const Amounts& amounts, std::int64_t sign);
  void count_promised(const Account& account, const Amounts& amounts, std::int64_t sign);

  /// Both stay valid and current. A claim for nothing that is guaranteed always borrows.
  const Standing& standing_of(const Claim& claim);
  const double& user_share_of(const Account& account);

  /// The first limit that the claim would pass: now or, with `alone`, even with nothing else held.
  [[nodiscard]] std::optional<Limit> exceeded(const Claim& claim, bool alone = false) const;
  [[nodiscard]] std::string describe(const Limit& limit, const Claim& claim) const;

  /// Whether the queue would still be within its guarantee with the claim.
  [[nodiscard]] bool is_guaranteed(const Claim& claim) const;

  /// Whether `victim` is beyond its queue's guarantee once `leaving` has left. One that has nothing
  /// that the guarantee names is, if it has something that `other` needs.
  [[nodiscard]] bool is_borrowed(const std::string& queue, const Amounts& victim,
                                 const Amounts& leaving, const Claim& other) const;

  /// The same for a reservation, with all that the queue has been promised.
  [[nodiscard]] bool is_over(const std::string& queue, const Amounts& reserved,
                             const Claim& other) const;

  /// Without `jobs` and `open_to_caller`.
  [[nodiscard]] pb::QueueView view_of(const std::string& queue) const;

 private:
  struct User {
    Amounts used;
    double share = 0;
  };

  struct Queue {
    QueueSettings settings;
    Amounts held;
    Amounts used;  // Held and promised.
    Standing for_guaranteed;
    Standing for_others;
    std::map<std::string, User> users;
  };

  [[nodiscard]] const Queue& queue_of(const std::string& name) const;
  [[nodiscard]] std::optional<std::int64_t> resolve(const Portions& portions,
                                                    const std::string& resource) const;
  [[nodiscard]] bool guarantees(const Claim& claim, const std::string& resource) const;
  [[nodiscard]] bool is_beyond(const QueueSettings& queue, const Amounts& all, const Amounts& part,
                               const Claim& other) const;
  [[nodiscard]] double part_of_cluster(const std::string& resource, std::int64_t amount) const;
  void rate(Queue& queue) const;
  void rate(User& user) const;
  void rate_all();

  SharingSettings settings_;
  Amounts on_nodes_;
  Amounts used_;
  std::map<std::string, Queue> queues_;  // Nothing is erased, since lines point into it.
};

}  // namespace berth::core
