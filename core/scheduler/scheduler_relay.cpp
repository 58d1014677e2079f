// Requests that a container's node answers.

#include <algorithm>
#include "core/scheduler/scheduler.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kMaxInputBytes = 65536;
constexpr int kLastSignal = 64;
/// Long enough for a reader to connect again after a restart of the scheduler.
constexpr Duration kReaderPatience = std::chrono::seconds(30);

}  // namespace

std::optional<pb::Envelope> Scheduler::refuse_relay(const pb::Envelope& request,
                                                    const pb::JobSpec& spec) {
  if (request.has_exec()) {
    const pb::Exec& exec = request.exec();
    if (exec.session() == 0) return failure(pb::Failure::INVALID, "a session's number cannot be 0");
    const auto checked = check_command("the session", exec.command(), exec.environment());
    return checked ? std::nullopt
                   : std::optional(failure(pb::Failure::INVALID, checked.error().message));
  }
  // The whole request is kept until its answer, with whatever else it carries.
  if (request.send_input().bytes().size() > kMaxInputBytes ||
      request.ByteSizeLong() > 2 * kMaxInputBytes) {
    return failure(pb::Failure::LIMIT,
                   fmt::format("input comes in pieces of at most {} bytes", kMaxInputBytes));
  }
  if (const int signal = request.send_input().signal(); signal < 0 || signal > kLastSignal)
    return failure(pb::Failure::INVALID, fmt::format("there is no signal {}", signal));
  if (request.send_input().session() == 0 && !spec.has_console())
    return failure(pb::Failure::INVALID, "the job was submitted without input");
  return std::nullopt;
}

void Scheduler::relay(Node& node, Query query) {
  pb::Envelope relayed = query.request;
  relayed.set_request_id(++last_relay_id_);
  send(node, std::move(relayed));
  node.relayed.emplace(last_relay_id_, std::move(query));
}

/// Returns whether it was the owner's input or Exec for an open attempt, and is dealt with.
bool Scheduler::relay_to_container(Query& query, Job& job) {
  const pb::Envelope& request = query.request;
  if (!request.has_exec() && !request.has_send_input()) return false;
  const pb::Attempt* attempt = job.open_attempt(id_of(container_of(request)));
  if (attempt == nullptr || !same_user(user_of(query.caller), job.record().user())) return false;
  Node& node = nodes_.at(attempt->node());
  if (auto refusal = refuse_relay(request, job.spec())) {
    reply(query, std::move(*refusal));
  } else if (!node.link) {
    reply(query, failure(pb::Failure::UNAVAILABLE,
                         fmt::format("the task is on {}, which is offline", attempt->node())));
  } else {
    if (job.note_input(request.send_input())) write(job);
    relay(node, std::move(query));
  }
  return true;
}

/// The order is repeated for as long as the reader stays away, so that nothing need be stored for a
/// node that is offline or for a later attempt.
void Scheduler::detach_absent_readers() {
  std::erase_if(attached_, [&](const auto& entry) { return !jobs_.contains(entry.first); });
  for (auto& [id, last_seen] : attached_) {
    const Job& job = jobs_.at(id);
    const auto is_reader = [&](const Parked& waiting) {
      return waiting.query.request.show_job().attached() &&
             same_user(user_of(waiting.query.caller), job.record().user());
    };
    const auto parked = parked_.find(id);
    if (parked != parked_.end() && std::ranges::any_of(parked->second, is_reader))
      last_seen = now_.uptime;
    if (now_.uptime - last_seen < kReaderPatience) continue;
    last_seen = now_.uptime;
    for (const auto* attempt : job.open_attempts()) {
      pb::Envelope order;
      *order.mutable_detach() = attempt->assignment().container();
      send(nodes_.at(attempt->node()), std::move(order));
    }
  }
}

SchedulerStep Scheduler::on_output_route(OutputRoute route, Now now) {
  now_ = now;
  const auto node = nodes_.find(route.node);
  if (node != nodes_.end() && node->second.link) {
    relay(node->second, std::move(route.query));
  } else {
    // Nobody should wait for the output of an attempt that was given up.
    const auto code = route.attempt_lost || node == nodes_.end() ? pb::Failure::OUTPUT_GONE
                                                                 : pb::Failure::UNAVAILABLE;
    const char* what = route.query.request.has_read_files() ? "the files are" : "the output is";
    reply(route.query, failure(code, fmt::format("{} on {}, which is offline", what, route.node)));
  }
  return finish_event();
}

}  // namespace berth::core
