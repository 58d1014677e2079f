#include "core/scheduler/queues/history_shares.hpp"

#include <algorithm>

namespace berth::core {

void HistoryShares::add(const pb::HistoryEntry& entry) {
  const auto user = users_.try_emplace(entry.user()).first;
  count(user, false);
  user->second.entries.push_back({entry.position(), JobId{entry.job()}, entry.bytes()});
  user->second.bytes += entry.bytes();
  count(user, true);
  next_position_ = entry.position() + 1;
}

void HistoryShares::withdraw(std::uint64_t position) {
  spared_.erase(position);
  if (const auto place = find(position)) remove(*place);
}

bool HistoryShares::spare(std::uint64_t position, std::uint64_t until) {
  if (position < next_position_ && !find(position)) return false;
  spared_[position] = std::max(spared_[position], until);
  return true;
}

void HistoryShares::take_excess(std::uint64_t ended, std::vector<Entry>& leaving) {
  std::erase_if(spared_, [&](const auto& entry) { return entry.second <= ended; });
  for (const Measure* measure : {&bytes_, &jobs_}) {
    while (const auto place = next_to_leave(*measure)) leaving.push_back(remove(*place));
  }
}

void HistoryShares::count(Users::iterator user, bool in) {
  const auto& [entries, bytes] = user->second;
  if (entries.empty()) return;
  for (const auto& [measure, amount] :
       {std::pair<Measure*, std::uint64_t>(&jobs_, entries.size()), {&bytes_, bytes}}) {
    const Rank rank{amount, entries.front().position, user};
    if (in) {
      measure->total += amount;
      measure->ranks.insert(rank);
    } else {
      measure->total -= amount;
      measure->ranks.erase(rank);
    }
  }
}

HistoryShares::Entry HistoryShares::remove(const Place& place) {
  const Entry entry = *place.entry;
  User& user = place.user->second;
  count(place.user, false);
  user.entries.erase(place.entry);
  user.bytes -= entry.bytes;
  count(place.user, true);
  if (user.entries.empty()) users_.erase(place.user);
  return entry;
}

std::optional<HistoryShares::Place> HistoryShares::find(std::uint64_t position) {
  for (auto user = users_.begin(); user != users_.end(); ++user) {
    auto& entries = user->second.entries;
    const auto entry = std::ranges::lower_bound(entries, position, {}, &Entry::position);
    if (entry != entries.end() && entry->position == position) return Place{user, entry};
  }
  return std::nullopt;
}

std::optional<HistoryShares::Place> HistoryShares::next_to_leave(const Measure& measure) const {
  if (measure.total <= measure.limit) return std::nullopt;
  for (const Rank& rank : measure.ranks) {
    auto& entries = rank.user->second.entries;
    const auto entry = std::ranges::find_if(
        entries, [&](const Entry& one) { return !spared_.contains(one.position); });
    if (entry != entries.end()) return Place{rank.user, entry};
  }
  return std::nullopt;
}

}  // namespace berth::core
