#include "core/scheduler/api/api.hpp"

#include "core/scheduler/api/bounds.hpp"

namespace berth::core {

void Api::disconnect(ConnectionId connection) {
  callers_.erase(connection);
  parked_.drop_those_of(connection);
}

const Caller* Api::caller_on(ConnectionId connection) const {
  const auto found = callers_.find(connection);
  return found == callers_.end() ? nullptr : &found->second;
}

void Api::handle(ConnectionId connection, pb::Envelope request) {
  const Caller* caller = caller_on(connection);
  if (caller == nullptr) return;
  Query query{connection, *caller, std::move(request)};
  if (auto refused = admit(query)) {
    txn_.reply(query, std::move(*refused));
  } else {
    resume(std::move(query));
  }
}

/// Returns the refusal, if there is one. A request with a token becomes its holder's.
std::optional<pb::Envelope> Api::admit(Query& query) const {
  pb::Envelope& request = query.request;
  if (const auto checked = check_bounds(request); !checked)
    return failure(pb::Failure::INVALID, checked.error().message);
  if (request.has_token()) {
    const auto holder = handlers_.tokens->holder_of(request.token(), query.caller);
    if (!holder) return failure(pb::Failure::UNAUTHENTICATED, holder.error().message);
    query.caller = *holder;
    query.caller.groups = {request.groups().begin(), request.groups().end()};
    request.clear_token();
    request.clear_groups();
  }
  if (request.protocol() != pb::PROTOCOL_CURRENT) {
    return failure(
        pb::Failure::INVALID,
        fmt::format(
            "the client speaks protocol {} and the scheduler {}; use programs of one release",
            request.protocol(), static_cast<int>(pb::PROTOCOL_CURRENT)));
  }
  if (query.caller.node) {
    return failure(
        pb::Failure::DENIED,
        "a node's certificate is only for that node's manager; use a user's or an admin's");
  }
  const RequestType* type = type_of(request);
  if (type == nullptr)
    return failure(pb::Failure::INVALID, "this scheduler does not know the request; upgrade it");
  if (type->role == RequestType::Role::admin && !query.caller.admin)
    return refusal(for_admins_only());
  if (type->access == RequestType::Access::writes && cluster_.disk() == Disk::unwritable)
    return refusal(disk_full());
  return std::nullopt;
}

void Api::resume_those_on(const std::set<JobId>& changed) {
  for (const JobId id : changed) {
    for (Query& query : parked_.take(id)) resume(std::move(query));
  }
}

void Api::answer_after_pass() {
  handlers_.submissions->acknowledge();
  for (Query& query : std::exchange(txn_.agenda().for_the_store, {})) {
    if (type_of(query.request)->shows_job) handlers_.listings->add_live_view(query);
    txn_.emit(std::move(query));
  }
}

}  // namespace berth::core
