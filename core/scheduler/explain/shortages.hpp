#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "core/scheduler/dispatch/cluster_view.hpp"
#include "core/scheduler/explain/shortage.hpp"

namespace berth::core {

/// Works out what the nodes lack for a class, which takes a look at every node. In a large cluster
/// a result is reused for a millisecond per node, so that the share of the scheduler's time that
/// explanations take does not grow with the cluster.
class Shortages {
 public:
  explicit Shortages(const ClusterView& view) : view_(view) {}

  /// `nodes_examined` counts the work of one request. Past a bound, a shortage has no numbers.
  std::shared_ptr<const Shortage> of(const PendingClass& pending, std::size_t& nodes_examined);

 private:
  /// All of a claim that decides where it fits.
  struct Key {
    std::string user;  // Only where nodes may treat this user unlike others.
    bool has_account = false;
    std::string together;
    std::string apart;
    std::string together_value;
    std::string shape;

    auto operator<=>(const Key&) const = default;
  };

  struct Recent {
    std::shared_ptr<const Shortage> shortage;
    Duration good_until{0};
  };

  [[nodiscard]] Key key_of(const PendingClass& pending) const;

  const ClusterView& view_;
  std::map<Key, Recent> recent_;
};

}  // namespace berth::core
