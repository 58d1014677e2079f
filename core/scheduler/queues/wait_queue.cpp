#include "core/scheduler/queues/wait_queue.hpp"

namespace berth::core {
namespace {

Rank rank_in_queue(const PendingClass& pending) {
  Rank rank = pending.rank();
  rank.queue = {};
  return rank;
}

}  // namespace

std::optional<Rank> PendingClass::first_unreserved() const {
  for (const auto& [position, entry] : entries) {
    if (entry.reserved < entry.waiting) return rank_of(position);
  }
  return std::nullopt;
}

void WaitQueue::set(ClaimantId id, Priority priority, Claim claim, PendingClass::Entry entry,
                    Shares& shares) {
  const bool own_class = claim.depends_on_siblings();
  std::string key = claim.key();
  if (own_class) key += fmt::format(" {}", number(id.job));
  if (const auto place = places_.find(id);
      place != places_.end() &&
      (place->second.first->first != key || place->second.second->first.first != -priority))
    remove(id);

  const auto [found, is_new] = classes_.try_emplace(key);
  PendingClass& pending = found->second;
  if (is_new) {
    auto& [shape, classes] = *classes_by_shape_.try_emplace(claim.shape()).first;
    ++classes;
    pending.shape = &shape;
  }
  if (is_new || pending.claim.together_value != claim.together_value ||
      pending.claim.apart_values_taken != claim.apart_values_taken) {
    pending = {.entries = std::move(pending.entries),
               .shape = pending.shape,
               .queue_rank = &shares.queue_rank_of(claim),
               .user_share = &shares.user_share_of(claim.account),
               .reserved_priorities = &shares.reserved_priorities_in(claim.account.queue),
               .user_priorities = &user_priorities_[claim.account]};
    pending.claim = std::move(claim);
  }
  const auto [place, added] = places_.try_emplace(id);
  if (added)
    place->second = {found, pending.entries.try_emplace(pending.entries.end(), {-priority, id})};
  const auto position = place->second.second;
  if (const bool was_reserved = position->second.reserved > 0;
      added || was_reserved != (entry.reserved > 0)) {
    pending.user_priorities->add(priority, id.job, entry.reserved > 0);
    if (!added) pending.user_priorities->remove(priority, was_reserved);
  }
  position->second = entry;
  ++version_;
  if (added && pending.entries.begin() == position) {
    pending.blocked = false;
    pending.preempts_from = {};
  }
  if (!pending.blocked && (added || own_class)) fresh_.insert(std::move(key));
}

void WaitQueue::remove(ClaimantId id) {
  const auto place = places_.extract(id);
  if (!place) return;
  const auto& [pending, position] = place.mapped();
  pending->second.user_priorities->remove(-position->first.first, position->second.reserved > 0);
  pending->second.entries.erase(position);
  ++version_;
  if (pending->second.entries.empty()) emptied_.insert(pending->first);
}

void WaitQueue::on_settings(Shares& shares) {
  for (auto& [key, pending] : classes_) {
    pending.queue_rank = &shares.queue_rank_of(pending.claim);
    pending.preempts_from = {};
  }
}

const PendingClass* WaitQueue::class_of(ClaimantId id) const {
  const auto place = places_.find(id);
  return place == places_.end() ? nullptr : &place->second.first->second;
}

std::vector<PendingClass*> WaitQueue::all_classes() {
  std::vector<PendingClass*> all;
  all.reserve(classes_.size());
  for (auto& [key, pending] : classes_) all.push_back(&pending);
  return all;
}

void WaitQueue::sweep() {
  for (const auto& key : std::exchange(emptied_, {})) {
    const PendingClass& pending = classes_.at(key);
    if (!pending.entries.empty()) continue;
    if (const auto shape = classes_by_shape_.find(*pending.shape); --shape->second == 0)
      classes_by_shape_.erase(shape);
    classes_.erase(key);
  }
}

std::vector<PendingClass*> WaitQueue::take_fresh() {
  std::vector<PendingClass*> classes;
  for (const auto& key : std::exchange(fresh_, {})) {
    if (const auto found = classes_.find(key); found != classes_.end())
      classes.push_back(&found->second);
  }
  return classes;
}

void RankOrder::add(PendingClass& pending) {
  if (pending.entries.empty()) return;
  by_queue_[&pending.queue_rank_of(pending.entries.begin()->first, pending.is_reserved())].emplace(
      rank_in_queue(pending), &pending);
}

PendingClass* RankOrder::next() {
  decltype(by_queue_)::mapped_type* best = nullptr;
  for (auto& [queue_rank, queue] : by_queue_) {
    while (!queue.empty()) {
      const auto [rank, pending] = queue.top();
      if (!pending->entries.empty() && rank_in_queue(*pending) == rank) break;
      queue.pop();
      add(*pending);
    }
    if (!queue.empty() &&
        (best == nullptr || queue.top().second->rank() < best->top().second->rank()))
      best = &queue;
  }
  if (best == nullptr) return nullptr;
  PendingClass* pending = best->top().second;
  best->pop();
  return pending;
}

}  // namespace berth::core
