#include "core/node/kept_outputs.hpp"

#include <algorithm>

namespace berth::core {

KeptOutputs::KeptOutputs(OutputPolicy policy, std::vector<KeptOutput> found) : policy_(policy) {
  std::ranges::sort(found);
  for (auto& output : found) add(std::move(output));
}

void KeptOutputs::add(KeptOutput output) {
  const auto place = std::ranges::lower_bound(by_age_, output);
  if (place != by_age_.end() && *place == output) return;
  bytes_ += output.bytes;
  by_age_.insert(place, std::move(output));
}

std::vector<std::string> KeptOutputs::take_excess(std::int64_t wall_ms) {
  const auto has_excess = [&] {
    return by_age_.size() > policy_.count ||
           Duration(wall_ms - by_age_.front().finished_at) > policy_.age ||
           (policy_.bytes != 0 && bytes_ > policy_.bytes && by_age_.size() > 1);
  };
  std::vector<std::string> excess;
  for (; !by_age_.empty() && has_excess(); by_age_.pop_front()) {
    bytes_ -= by_age_.front().bytes;
    excess.push_back(std::move(by_age_.front().container));
  }
  return excess;
}

}  // namespace berth::core
