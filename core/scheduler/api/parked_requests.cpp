#include "core/scheduler/api/parked_requests.hpp"

namespace berth::core {

Expected<> ParkedRequests::park(Query& query, JobId id) {
  const std::size_t bytes = sizeof(Parked) + query.request.SpaceUsedLong();
  const std::string user = label_of(user_of(query.caller));
  if (bytes + bytes_of(user) > kMaxParkedBytes) {
    return fail(Failure::Code::limit,
                "the requests of {} that wait for jobs have reached the limit of {}; end some of "
                "the programs that wait",
                user, format_size(kMaxParkedBytes));
  }
  bytes_by_user_[user] += bytes;
  awaited_[query.connection].insert(id);
  parked_[id].push_back({std::move(query), bytes});
  return {};
}

std::vector<Query> ParkedRequests::take(JobId id) {
  std::vector<Query> queries;
  const auto entry = parked_.extract(id);
  if (!entry) return queries;
  for (Parked& parked : entry.mapped()) {
    uncount(parked);
    if (const auto awaited = awaited_.find(parked.query.connection); awaited != awaited_.end()) {
      awaited->second.erase(id);
      if (awaited->second.empty()) awaited_.erase(awaited);
    }
    queries.push_back(std::move(parked.query));
  }
  return queries;
}

void ParkedRequests::drop_those_of(ConnectionId connection) {
  const auto awaited = awaited_.extract(connection);
  if (!awaited) return;
  const auto is_dropped = [&](const Parked& parked) {
    return parked.query.connection == connection;
  };
  for (const JobId id : awaited.mapped()) {
    std::vector<Parked>& all = parked_.at(id);
    for (const Parked& parked : all) {
      if (is_dropped(parked)) uncount(parked);
    }
    std::erase_if(all, is_dropped);
    if (all.empty()) parked_.erase(id);
  }
}

std::span<const ParkedRequests::Parked> ParkedRequests::on(JobId id) const {
  const auto found = parked_.find(id);
  return found == parked_.end() ? std::span<const Parked>() : found->second;
}

std::size_t ParkedRequests::bytes_of(const std::string& user) const {
  const auto found = bytes_by_user_.find(user);
  return found == bytes_by_user_.end() ? 0 : found->second;
}

void ParkedRequests::uncount(const Parked& parked) {
  const auto own = bytes_by_user_.find(label_of(user_of(parked.query.caller)));
  own->second -= parked.bytes;
  if (own->second == 0) bytes_by_user_.erase(own);
}

}  // namespace berth::core
