#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/failure.hpp"
#include "core/scheduler/packing/placement.hpp"

namespace berth::core {

/// The distinct sizes of the known nodes, which tell "not yet" from "never" without a look at
/// every node. Offline nodes and unhealthy devices count, because they may come back.
class NodeSizes {
 public:
  void add(const pb::NodeStatus& node);
  void remove(const pb::NodeStatus& node);

  /// Fails, with the largest request that would fit, if no node could hold `demand` even if empty.
  /// The code is `denied` if there are nodes and none runs this user's jobs.
  [[nodiscard]] Expected<> could_hold(const Demand& demand) const;

  /// Whether some node runs only one user's jobs.
  [[nodiscard]] bool has_personal_node() const;

 private:
  struct Size {
    std::int64_t cpu = 0;
    std::int64_t memory_bytes = 0;
    std::map<std::string, std::int64_t> devices;  // By all that `suits` looks at.
    bool devices_known = true;
    bool allow_root_jobs = false;
    bool remote = false;
    std::optional<std::uint32_t> only_uid;
    std::string only_user;

    auto operator<=>(const Size&) const = default;
  };

  static Size size_of(const pb::NodeStatus& node);

  /// `request`, with each amount cut down to what the node has.
  static pb::Resources clamp(pb::Resources request, const pb::NodeStatus& node, bool devices_known);

  /// The models of a kind, for a request that asks more of its devices than their kind.
  [[nodiscard]] std::string describe_models(const pb::DeviceRequest& request) const;

  struct Nodes {
    pb::NodeStatus example;
    std::size_t count = 0;
  };

  std::map<Size, Nodes> sizes_;
};

}  // namespace berth::core
