#pragma once

#include "core/scheduler/api/administration.hpp"
#include "core/scheduler/api/followers.hpp"
#include "core/scheduler/api/holds.hpp"
#include "core/scheduler/api/listings.hpp"
#include "core/scheduler/api/submissions.hpp"
#include "core/scheduler/api/tokens.hpp"

namespace berth::core {

/// The classes that carry out requests.
struct Handlers {
  Transaction* txn;
  Submissions* submissions;
  Cancellation* cancellation;
  LateResults* late_results;
  Holds* holds;
  Followers* followers;
  const Listings* listings;
  Administration* administration;
  Tokens* tokens;
};

/// All that the scheduler knows about one kind of request.
struct RequestType {
  enum class Role : bool { user, admin };
  /// A request that writes is refused while the store cannot be written.
  enum class Access : bool { reads, writes };

  pb::Envelope::BodyCase body;
  Role role;
  Access access;
  /// Gives the job that the request is about. It is null for a request about no job.
  std::uint64_t (*subject)(const pb::Envelope& request);
  /// Replies, or sees to it that a node or the store does.
  void (*handle)(const Handlers& handlers, Query query);
  /// Answers what `handle` has left to the store. It is null if that leaves nothing.
  Expected<Answer> (*from_store)(const History& history, const Query& query) = nullptr;
  /// Whether that answer shows the job, and so needs what only memory knows of it.
  bool shows_job = false;
};

/// Null for a message that is no request, or one from a later release.
const RequestType* type_of(const pb::Envelope& request);

}  // namespace berth::core
