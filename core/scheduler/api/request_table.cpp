#include "core/scheduler/api/request_table.hpp"

#include <algorithm>
#include <array>

#include "core/scheduler/api/lookups.hpp"
#include "core/scheduler/api/store_answers.hpp"

namespace berth::core {
namespace {

using enum RequestType::Role;
using enum RequestType::Access;
using Envelope = pb::Envelope;

/// A subject, for a body that has a field `job`.
template <auto Body>
std::uint64_t job_in(const Envelope& request) {
  return (request.*Body)().job();
}

std::uint64_t job_of_container(const Envelope& request) {
  return container_of(request).job();
}

/// A handler that passes the query to a method, and sends that method's answer if it gives one.
template <auto Owner, auto Method>
// NOLINTNEXTLINE(performance-unnecessary-value-param): some of the methods keep the query.
void call(const Handlers& handlers, Query query) {
  auto& owner = *(handlers.*Owner);
  if constexpr (std::is_void_v<decltype((owner.*Method)(std::move(query)))>) {
    (owner.*Method)(std::move(query));
  } else {
    handlers.txn->reply(query, (owner.*Method)(query));
  }
}

/// An answer from the store, for a request about a job that the store must have.
template <auto Function>
Expected<Answer> about_job(const History& history, const Query& query) {
  return subject_in(history, query).and_then([&](const StoredJob& job) {
    return Function(history, query, job);
  });
}

void cancel(const Handlers& handlers, Query query) {
  const JobId id = query.subject();
  handlers.cancellation->cancel(std::move(query));
  // A cancel decides against the job's given-up attempts.
  handlers.late_results->review(id);
}

void list_jobs(const Handlers& handlers, Query query) {
  if (query.request.list_jobs().finished()) {
    handlers.txn->answer_from_store(std::move(query));
  } else {
    handlers.txn->reply(query, handlers.listings->unfinished_jobs(query));
  }
}

constexpr auto kRead = call<&Handlers::followers, &Followers::read>;
constexpr auto kForward = call<&Handlers::followers, &Followers::forward>;
template <auto Method>
constexpr auto kList = call<&Handlers::listings, Method>;
template <auto Method>
constexpr auto kAdminister = call<&Handlers::administration, Method>;
template <auto Method>
constexpr auto kToken = call<&Handlers::tokens, Method>;
constexpr bool kShowsJob = true;

// Submit counts as reading, so that a repeated one is answered even while the disk is full. Its
// handler refuses a new one then.
// clang-format off
constexpr auto kRequestTypes = std::to_array<RequestType>({
  // body,                   role,  access, subject,                        handle, from_store, shows_job
  {Envelope::kSubmit,        user,  reads,  nullptr,                        call<&Handlers::submissions, &Submissions::submit>, check_dependencies},
  {Envelope::kFeed,          user,  writes, job_in<&Envelope::feed>,        call<&Handlers::submissions, &Submissions::feed>, about_job<refuse_feed>},
  {Envelope::kCancel,        user,  writes, job_in<&Envelope::cancel>,      cancel, about_job<show_own_job>, kShowsJob},
  {Envelope::kHoldJob,       user,  writes, job_in<&Envelope::hold_job>,    call<&Handlers::holds, &Holds::hold>, about_job<show_own_job>, kShowsJob},
  {Envelope::kRelease,       user,  writes, job_in<&Envelope::release>,     call<&Handlers::holds, &Holds::release>, about_job<show_own_job>, kShowsJob},

  {Envelope::kShowJob,       user,  reads,  job_in<&Envelope::show_job>,    kRead, about_job<show_job>, kShowsJob},
  {Envelope::kReadEvents,    user,  reads,  job_in<&Envelope::read_events>, kRead, about_job<read_events>},
  {Envelope::kReadOutput,    user,  reads,  job_of_container,               kRead, about_job<route_output>},
  {Envelope::kReadFiles,     user,  reads,  job_of_container,               kRead, about_job<route_output>},
  {Envelope::kSendInput,     user,  reads,  job_of_container,               kForward, about_job<refuse_input>},
  {Envelope::kExec,          user,  reads,  job_of_container,               kForward, about_job<refuse_input>},

  {Envelope::kListJobs,      user,  reads,  nullptr, list_jobs, list_finished},
  {Envelope::kListNodes,     user,  reads,  nullptr, kList<&Listings::nodes>},
  {Envelope::kListQueues,    user,  reads,  nullptr, kList<&Listings::queues>},
  {Envelope::kListEndpoints, user,  reads,  nullptr, kList<&Listings::endpoints>},
  {Envelope::kListUsage,     user,  reads,  nullptr, kList<&Listings::usage>},
  {Envelope::kGetStats,      user,  reads,  nullptr, kList<&Listings::stats>},

  {Envelope::kAddToken,      user,  writes, nullptr, kToken<&Tokens::add>},
  {Envelope::kListTokens,    user,  reads,  nullptr, kToken<&Tokens::list>},
  {Envelope::kRevokeToken,   user,  writes, nullptr, kToken<&Tokens::revoke>},

  {Envelope::kDrain,         admin, writes, nullptr, kAdminister<&Administration::drain>},
  {Envelope::kLabel,         admin, writes, nullptr, kAdminister<&Administration::label>},
  {Envelope::kRemoveNode,    admin, writes, nullptr, kAdminister<&Administration::remove_node>},
  {Envelope::kBackup,        admin, writes, nullptr, kAdminister<&Administration::back_up>},
  {Envelope::kReload,        admin, writes, nullptr, kAdminister<&Administration::reload>},
});
// clang-format on

}  // namespace

const RequestType* type_of(const pb::Envelope& request) {
  const auto* found = std::ranges::find(kRequestTypes, request.body_case(), &RequestType::body);
  return found == kRequestTypes.end() ? nullptr : found;
}

}  // namespace berth::core
