#include "core/scheduler/dispatch/freed_nodes.hpp"

#include <algorithm>

#include "core/scheduler/dispatch/reserved_room.hpp"

namespace berth::core {

void FreedNodes::add(const std::set<std::string>& names) {
  for (const auto& name : names) {
    const NodeEntry* node = view_.nodes.find(name);
    if (node == nullptr) continue;
    nodes_.push_back(node);
    for (auto& [shape, remaining] : by_shape_) remaining.free.push_back(node);
  }
}

bool FreedNodes::may_hold(const PendingClass& pending) {
  const auto [entry, is_new] = by_shape_.try_emplace(pending.shape);
  auto& [free, reserved] = entry->second;
  if (is_new) free = nodes_;
  for (std::size_t i = free.size(); i-- > 0;) {
    const NodeEntry* node = free[i];
    if (pending.claim.has_member_sized_for(node->capacity)) {
      if (pending.claim.has_member_for(node->capacity)) return true;
      // It stays, for another class of this shape that may run there.
      continue;
    }
    if (!node->reservations.empty()) reserved.push_back(node);
    free[i] = free.back();
    free.pop_back();
  }
  const auto gives_way = [&](const NodeEntry* node) {
    return may_fit_in_reserved(view_, pending, *node);
  };
  return (!reserved.empty() || !free.empty()) && may_use_reservations(view_, pending) &&
         (std::ranges::any_of(reserved, gives_way) || std::ranges::any_of(free, gives_way));
}

}  // namespace berth::core
