#include "core/scheduler/wait_queue.hpp"

namespace berth::core {

std::string key_of(const Demand& demand) {
  return std::to_string(demand.uid) + demand.user + '\0' + demand.resources.SerializeAsString();
}

void WaitQueue::add(GroupId group, const Demand& demand) {
  lines_.try_emplace(key_of(demand), Line{demand, {}}).first->second.groups.insert(group);
}

void WaitQueue::remove(GroupId group, const Demand& demand) {
  const auto line = lines_.find(key_of(demand));
  if (line == lines_.end()) return;
  line->second.groups.erase(group);
  if (line->second.groups.empty()) lines_.erase(line);
}

bool WaitQueue::advance(Lines::iterator line, const PlaceOne& place_one) {
  auto& groups = line->second.groups;
  const Outcome outcome = place_one(*groups.begin(), line->second.demand);
  if (outcome == Outcome::placed_last) groups.erase(groups.begin());
  if (!groups.empty()) return outcome != Outcome::no_room;
  lines_.erase(line);
  return false;
}

void WaitQueue::drain(const PlaceOne& place_one) {
  std::map<GroupId, Lines::iterator> heads;
  for (auto line = lines_.begin(); line != lines_.end(); ++line) {
    heads.emplace(*line->second.groups.begin(), line);
  }
  while (!heads.empty()) {
    const auto line = heads.extract(heads.begin()).mapped();
    if (advance(line, place_one)) heads.emplace(*line->second.groups.begin(), line);
  }
}

void WaitQueue::drain(const Demand& demand, const PlaceOne& place_one) {
  const auto line = lines_.find(key_of(demand));
  bool more = line != lines_.end();
  while (more) more = advance(line, place_one);
}

}  // namespace berth::core
