#include "core/node/kept_outputs.hpp"

#include <algorithm>

namespace berth::core {

KeptOutputs::KeptOutputs(OutputPolicy policy, std::vector<KeptOutput> found) : policy_(policy) {
  std::ranges::sort(found);
  for (auto& output : found) add(std::move(output));
}

void KeptOutputs::add(KeptOutput output) {
  Holding& holding = by_user_[output.uid];
  const auto place = std::ranges::lower_bound(holding.by_age, output);
  if (place != holding.by_age.end() && *place == output) return;
  ++count_;
  bytes_ += output.bytes;
  holding.bytes += output.bytes;
  newest_ = std::max(newest_, output);
  holding.by_age.insert(place, std::move(output));
}

KeptOutputs::Holdings::iterator KeptOutputs::next_to_give_way(std::int64_t wall_ms) {
  const auto with_most = [&](auto measure) {
    return std::ranges::max_element(by_user_, {}, [&](const Holdings::value_type& user) {
      return std::pair(measure(user.second), -user.second.by_age.front().finished_at);
    });
  };
  const auto oldest = with_most([](const Holding&) { return 0; });
  if (oldest == by_user_.end() ||
      Duration(wall_ms - oldest->second.by_age.front().finished_at) > policy_.age)
    return oldest;
  if (count_ > policy_.count)
    return with_most([](const Holding& holding) { return holding.by_age.size(); });
  if (policy_.bytes == 0 || bytes_ <= policy_.bytes) return by_user_.end();
  const auto largest = with_most([](const Holding& holding) { return holding.bytes; });
  return largest->second.by_age.front() == newest_ ? by_user_.end() : largest;
}

std::vector<std::string> KeptOutputs::take_excess(std::int64_t wall_ms) {
  std::vector<std::string> excess;
  for (auto user = next_to_give_way(wall_ms); user != by_user_.end();
       user = next_to_give_way(wall_ms)) {
    excess.push_back(take(user, user->second.by_age.begin()));
  }
  return excess;
}

void KeptOutputs::forget(const std::string& container) {
  for (auto user = by_user_.begin(); user != by_user_.end(); ++user) {
    const auto output = std::ranges::find(user->second.by_age, container, &KeptOutput::container);
    if (output == user->second.by_age.end()) continue;
    take(user, output);
    return;
  }
}

std::string KeptOutputs::take(Holdings::iterator user,
                              const std::deque<KeptOutput>::iterator& output) {
  Holding& holding = user->second;
  --count_;
  bytes_ -= output->bytes;
  holding.bytes -= output->bytes;
  std::string container = std::move(output->container);
  holding.by_age.erase(output);
  if (holding.by_age.empty()) by_user_.erase(user);
  return container;
}

}  // namespace berth::core
