#include "core/scheduler/queues/wait_queue.hpp"

namespace berth::core {
namespace {

Rank rank_in_lane(const Line& line) {
  Rank rank = line.rank();
  rank.queue = {};
  return rank;
}

}  // namespace

std::optional<Rank> Line::first_unreserved() const {
  for (const auto& [position, entry] : entries) {
    if (entry.reserved < entry.waiting) return rank_of(position);
  }
  return std::nullopt;
}

void WaitQueue::set(GroupId id, Priority priority, Claim claim, Line::Entry entry, Shares& shares) {
  // Such a claim depends on where the group's other tasks are.
  const bool own_line = !claim.together.empty() || !claim.apart.empty();
  std::string key = claim.key();
  if (own_line) key += fmt::format(" {}", number(id.job));
  if (const auto place = places_.find(id);
      place != places_.end() &&
      (place->second.first->first != key || place->second.second->first.first != -priority))
    remove(id);

  const auto [found, is_new] = lines_.try_emplace(key);
  Line& line = found->second;
  if (is_new) {
    auto& [shape, lines] = *lines_by_shape_.try_emplace(claim.shape()).first;
    ++lines;
    line.shape = &shape;
  }
  if (is_new || line.claim.joins != claim.joins || line.claim.avoids != claim.avoids) {
    line = {.shape = line.shape,
            .entries = std::move(line.entries),
            .standing = &shares.standing_of(claim),
            .user_share = &shares.user_share_of(claim.account),
            .reserved_priorities = &shares.reserved_priorities_in(claim.account.queue),
            .ladder = &ladders_[claim.account]};
    line.claim = std::move(claim);
  }
  const auto [place, added] = places_.try_emplace(id);
  if (added) place->second = {found, line.entries.try_emplace(line.entries.end(), {-priority, id})};
  const auto position = place->second.second;
  if (const bool was_reserved = position->second.reserved > 0;
      added || was_reserved != (entry.reserved > 0)) {
    line.ladder->add(priority, id.job, entry.reserved > 0);
    if (!added) line.ladder->remove(priority, was_reserved);
  }
  position->second = entry;
  ++version_;
  if (added && line.entries.begin() == position) {
    line.blocked = false;
    line.preempts_from = {};
  }
  if (!line.blocked && (added || own_line)) fresh_.insert(std::move(key));
}

void WaitQueue::remove(GroupId id) {
  const auto place = places_.extract(id);
  if (!place) return;
  const auto& [line, position] = place.mapped();
  line->second.ladder->remove(-position->first.first, position->second.reserved > 0);
  line->second.entries.erase(position);
  ++version_;
  if (line->second.entries.empty()) emptied_.insert(line->first);
}

const Line* WaitQueue::line_of(GroupId id) const {
  const auto place = places_.find(id);
  return place == places_.end() ? nullptr : &place->second.first->second;
}

std::vector<Line*> WaitQueue::all_lines() {
  std::vector<Line*> all;
  all.reserve(lines_.size());
  for (auto& [key, line] : lines_) all.push_back(&line);
  return all;
}

void WaitQueue::sweep() {
  for (const auto& key : std::exchange(emptied_, {})) {
    const Line& line = lines_.at(key);
    if (!line.entries.empty()) continue;
    if (const auto shape = lines_by_shape_.find(*line.shape); --shape->second == 0)
      lines_by_shape_.erase(shape);
    lines_.erase(key);
  }
}

std::vector<Line*> WaitQueue::take_fresh() {
  std::vector<Line*> lines;
  for (const auto& key : std::exchange(fresh_, {})) {
    if (const auto found = lines_.find(key); found != lines_.end()) lines.push_back(&found->second);
  }
  return lines;
}

void Turns::add(Line& line) {
  if (line.entries.empty()) return;
  lanes_[&line.standing_of(line.entries.begin()->first, line.is_reserved())].emplace(
      rank_in_lane(line), &line);
}

Line* Turns::next() {
  decltype(lanes_)::mapped_type* best = nullptr;
  for (auto& [standing, lane] : lanes_) {
    while (!lane.empty()) {
      const auto [rank, line] = lane.top();
      if (!line->entries.empty() && rank_in_lane(*line) == rank) break;
      lane.pop();
      add(*line);
    }
    if (!lane.empty() &&
        (best == nullptr || lane.top().second->rank() < best->top().second->rank()))
      best = &lane;
  }
  if (best == nullptr) return nullptr;
  Line* line = best->top().second;
  best->pop();
  return line;
}

}  // namespace berth::core
