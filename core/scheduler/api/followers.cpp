#include "core/scheduler/api/followers.hpp"

#include <algorithm>

#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kMaxInputBytes = 65536;
constexpr int kLastSignal = 64;
/// Long enough for a reader to connect again after a restart of the scheduler.
constexpr Duration kReaderPatience = std::chrono::seconds(30);

bool has_to_wait(const Job& job, const pb::Envelope& request) {
  if (request.has_show_job()) return request.show_job().wait();
  if (request.has_read_events())
    return request.read_events().follow() && job.status().events() <= request.read_events().after();
  return request.read_output().follow() && job.may_yet_begin(id_of(container_of(request)));
}

Expected<> check_exec(const pb::Exec& exec) {
  if (exec.session() == 0) return fail(Failure::Code::invalid, "a session's number cannot be 0");
  return check_command("the session", exec.command(), exec.environment())
      .map_error(with_code(Failure::Code::invalid));
}

Expected<> check_input(const pb::Envelope& request, const pb::JobSpec& spec) {
  const pb::SendInput& input = request.send_input();
  // The whole request is kept until its answer, with whatever else it carries.
  if (input.bytes().size() > kMaxInputBytes || request.ByteSizeLong() > 2 * kMaxInputBytes)
    return fail(Failure::Code::limit, "input comes in pieces of at most {} bytes", kMaxInputBytes);
  if (input.signal() < 0 || input.signal() > kLastSignal)
    return fail(Failure::Code::invalid, "there is no signal {}", input.signal());
  if (input.session() == 0 && !spec.has_console())
    return fail(Failure::Code::invalid, "the job was submitted without input");
  return {};
}

}  // namespace

void Followers::read(Query query) {
  if (const Job* job = jobs_.find(query.subject());
      job != nullptr && has_to_wait(*job, query.request)) {
    park(std::move(query), job->id());
  } else {
    txn_.answer_from_store(std::move(query));
  }
}

void Followers::forward(Query query) {
  const pb::Envelope& request = query.request;
  const ContainerId id = id_of(container_of(request));
  const Job* job = jobs_.find(id.job);
  const bool is_own = job != nullptr && same_user(user_of(query.caller), job->record().user());
  const pb::Attempt* attempt = is_own ? job->open_attempt(id) : nullptr;
  const bool is_early = is_own && request.has_send_input() && job->may_yet_begin(id);
  if (attempt == nullptr && !is_early) {
    txn_.answer_from_store(std::move(query));
    return;
  }
  // This comes first, so that nothing waits which would be refused in the end.
  if (const auto checked =
          request.has_exec() ? check_exec(request.exec()) : check_input(request, job->spec());
      !checked) {
    txn_.refuse(query, checked.error());
  } else if (is_early) {
    park(std::move(query), id.job);
  } else if (!nodes_.at(attempt->node()).online) {
    txn_.refuse(query, {Failure::Code::unavailable,
                        fmt::format("the task is on {}, which is offline", attempt->node())});
  } else {
    editor_.annotate(id.job, [&](Job& own) { return own.note_input(request.send_input()); });
    sessions_.relay(attempt->node(), std::move(query));
  }
}

void Followers::park(Query query, JobId id) {
  if (const auto parked = parked_.park(query, id); !parked) txn_.refuse(query, parked.error());
}

void Followers::relay(OutputRoute route) {
  const NodeEntry* node = nodes_.find(route.node);
  if (node != nullptr && node->online) {
    sessions_.relay(route.node, std::move(route.query));
    return;
  }
  // Nobody should wait for the output of an attempt that was given up.
  const auto code =
      route.attempt_lost || node == nullptr ? pb::Failure::OUTPUT_GONE : pb::Failure::UNAVAILABLE;
  const char* what = route.query.request.has_read_files() ? "the files are" : "the output is";
  txn_.reply(route.query,
             failure(code, fmt::format("{} on {}, which is offline", what, route.node)));
}

/// The order is repeated for as long as the reader stays away, so that nothing need be stored for a
/// node that is offline or for a later attempt.
void Followers::detach_absent_readers() {
  const Duration now = txn_.now().uptime;
  std::erase_if(reader_seen_at_, [&](const auto& entry) { return !jobs_.contains(entry.first); });
  for (const auto& [id, added_at] : jobs_.attached()) {
    const Job& job = jobs_.at(id);
    const auto is_reader = [&](const ParkedRequests::Parked& parked) {
      return parked.query.request.show_job().attached() &&
             same_user(user_of(parked.query.caller), job.record().user());
    };
    Duration& seen_at = reader_seen_at_.try_emplace(id, added_at).first->second;
    if (std::ranges::any_of(parked_.on(id), is_reader)) seen_at = now;
    if (now - seen_at < kReaderPatience) continue;
    seen_at = now;
    for (const auto* attempt : job.open_attempts()) {
      pb::Envelope order;
      *order.mutable_detach() = attempt->assignment().container();
      sessions_.send(attempt->node(), std::move(order));
    }
  }
}

}  // namespace berth::core
