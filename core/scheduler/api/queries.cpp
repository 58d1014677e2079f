#include "core/scheduler/api/queries.hpp"

#include "core/scheduler/api/lookups.hpp"
#include "core/scheduler/api/request_table.hpp"

namespace berth::core {
namespace {

pb::Failure::Code to_protocol(Failure::Code code) {
  switch (code) {
    case Failure::Code::invalid:
      return pb::Failure::INVALID;
    case Failure::Code::not_found:
      return pb::Failure::NOT_FOUND;
    case Failure::Code::denied:
      return pb::Failure::DENIED;
    case Failure::Code::never_fits:
      return pb::Failure::NEVER_FITS;
    case Failure::Code::unavailable:
      return pb::Failure::UNAVAILABLE;
    case Failure::Code::limit:
      return pb::Failure::LIMIT;
    case Failure::Code::disk_full:
      return pb::Failure::DISK_FULL;
    case Failure::Code::other:
    case Failure::Code::damaged:
      break;
  }
  return pb::Failure::INTERNAL;
}

}  // namespace

JobId Query::subject() const {
  const RequestType* type = type_of(request);
  return JobId{type == nullptr || type->subject == nullptr ? 0 : type->subject(request)};
}

Answer answer(const History& history, const Query& query) {
  auto answered = type_of(query.request)->from_store(history, query);
  if (!answered) return reply_to(query, refusal(answered.error()));
  return std::move(*answered);
}

Lookup answer(const History& history, const Question& question) {
  if (const auto* asked = std::get_if<AskAttempts>(&question))
    return AttemptsFound{*asked, find_attempts(history, *asked)};
  const JobId job = std::get<AskOutcome>(question).job;
  return JobEnded{job, history.status(job)};
}

Send reply_to(const Query& query, pb::Envelope envelope) {
  envelope.set_protocol(pb::PROTOCOL_CURRENT);
  envelope.set_request_id(query.request.request_id());
  return {query.connection, std::move(envelope)};
}

pb::Envelope refusal(const Failure& why) {
  return failure(to_protocol(why.code), why.message);
}

}  // namespace berth::core
