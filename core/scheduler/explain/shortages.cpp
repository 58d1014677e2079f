#include "core/scheduler/explain/shortages.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kLargeCluster = 256;
constexpr std::size_t kMaxNodesExamined = 16384;

}  // namespace

Shortages::Key Shortages::key_of(const PendingClass& pending) const {
  const Claim& claim = pending.claim;
  const bool is_special = view_.nodes.sizes().has_personal_node() || claim.user.uid() == 0 ||
                          claim.user.name() == "root";
  return {is_special ? claim.account.user : "",
          !claim.user.name().empty(),
          claim.together,
          claim.apart,
          claim.together_value,
          *pending.shape};
}

std::shared_ptr<const Shortage> Shortages::of(const PendingClass& pending,
                                              std::size_t& nodes_examined) {
  const NodeTable::Nodes& nodes = view_.nodes.all();
  std::erase_if(recent_,
                [&](const auto& entry) { return entry.second.good_until <= view_.now.uptime; });
  const bool is_reusable =
      nodes.size() >= kLargeCluster && pending.claim.apart_values_taken.empty();
  const Key key = key_of(pending);
  if (const auto found = recent_.find(key); is_reusable && found != recent_.end())
    return found->second.shortage;

  const auto shortage = std::make_shared<Shortage>(pending.claim);
  if (nodes_examined >= kMaxNodesExamined) return shortage;
  nodes_examined += nodes.size();
  for (const auto& [name, node] : nodes) {
    if (!node.takes_work()) {
      shortage->add_closed_node(node);
    } else if (node.reservations.empty()) {
      shortage->add_open_node(name, node.capacity);
    } else {
      shortage->add_open_node(name, view_.room_ignoring(node, node.reservations));
    }
  }
  if (is_reusable) recent_[key] = {shortage, view_.now.uptime + Duration(nodes.size())};
  return shortage;
}

}  // namespace berth::core
