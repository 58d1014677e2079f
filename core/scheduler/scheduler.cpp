#include "core/scheduler/scheduler.hpp"

#include "core/scheduler/consistency.hpp"
#include "core/scheduler/loading.hpp"
#include "core/scheduler/parts.hpp"

namespace berth::core {

Scheduler::Scheduler(std::unique_ptr<PlacementPolicy> policy)
    : parts_(std::make_unique<SchedulerParts>(std::move(policy))) {}
Scheduler::Scheduler(Scheduler&& other) noexcept = default;
Scheduler& Scheduler::operator=(Scheduler&& other) noexcept = default;
Scheduler::~Scheduler() = default;

Expected<Scheduler> Scheduler::load(const SchedulerSettings& settings,
                                    std::unique_ptr<PlacementPolicy> policy,
                                    std::span<const pb::Record> records, const Describe& describe) {
  Scheduler scheduler(std::move(policy));
  scheduler.parts_->cluster.set_settings(settings);
  scheduler.parts_->shares.configure(settings.sharing);
  return load_records(*scheduler.parts_, records, describe).map([&] {
    return std::move(scheduler);
  });
}

void Scheduler::on_connected(ConnectionId connection, Caller caller) {
  parts_->api.connect(connection, std::move(caller));
}

SchedulerStep Scheduler::on_message(ConnectionId connection, pb::Envelope envelope, Now now) {
  std::vector<Message> messages;
  messages.push_back({connection, std::move(envelope)});
  return on_messages(std::move(messages), now);
}

/// What the nodes say comes first, so that requests see the room that it frees.
SchedulerStep Scheduler::on_messages(std::vector<Message> messages, Now now) {
  parts_->txn.begin(now);
  std::vector<Message*> requests;
  for (Message& message : messages) {
    if (parts_->sessions.node_on(message.connection) == nullptr &&
        !message.envelope.has_node_hello()) {
      requests.push_back(&message);
      continue;
    }
    take_report_or_hello(message);
    follow_up_jobs();
  }
  for (Message* request : requests) {
    schedule();
    parts_->api.handle(request->connection, std::move(request->envelope));
  }
  return finish_event();
}

void Scheduler::take_report_or_hello(Message& message) {
  const ConnectionId connection = message.connection;
  if (const std::string* node = parts_->sessions.node_on(connection)) {
    parts_->membership.on_message(*node, std::move(message.envelope));
  } else if (const Caller* caller = parts_->api.caller_on(connection)) {
    const bool has_requests = parts_->parked.has_any_of(connection);
    if (parts_->membership.on_hello(connection, *caller, has_requests, std::move(message.envelope)))
      parts_->api.disconnect(connection);
  }
}

SchedulerStep Scheduler::on_disconnected(ConnectionId connection, Now now) {
  parts_->txn.begin(now);
  if (const std::string* node = parts_->sessions.node_on(connection)) {
    parts_->sessions.close(*node, "its connection closed");
  } else if (parts_->api.caller_on(connection) == nullptr) {
    return {};
  }
  parts_->api.disconnect(connection);
  return finish_event();
}

SchedulerStep Scheduler::on_output_route(OutputRoute route, Now now) {
  parts_->txn.begin(now);
  parts_->followers.relay(std::move(route));
  return finish_event();
}

SchedulerStep Scheduler::on_lookup(Lookup lookup, Now now) {
  parts_->txn.begin(now);
  if (auto* submission = std::get_if<Query>(&lookup)) {
    parts_->api.resume(std::move(*submission));
  } else if (parts_->cluster.disk() == Disk::unwritable) {
    // The next start asks again.
    return {};
  } else if (auto* attempts = std::get_if<AttemptsFound>(&lookup)) {
    parts_->late_results.take(std::move(*attempts));
  } else {
    parts_->dependencies.take(std::get<JobEnded>(lookup));
  }
  return finish_event();
}

SchedulerStep Scheduler::on_tick(Now now) {
  SchedulerParts& parts = *parts_;
  parts.txn.begin(now);
  if (parts.cluster.disk() == Disk::unwritable) return {};
  parts.search.on_tick();
  parts.membership.on_tick();
  parts.dependencies.on_tick();
  parts.late_results.on_tick();
  parts.request_keys.expire();
  parts.tokens.expire();
  parts.submissions.close_idle_pools();
  parts.followers.detach_absent_readers();
  parts.reserver.on_tick();
  parts.txn.agenda().preempts_for_all = parts.shares.settings().preemption.enabled;
  return finish_event();
}

SchedulerStep Scheduler::on_revoked(const std::set<std::string>& serials, Now now) {
  parts_->txn.begin(now);
  parts_->tokens.revoke_made_with(serials);
  // The next start is told again.
  if (parts_->cluster.disk() == Disk::unwritable) parts_->txn.writes().clear();
  return finish_event();
}

SchedulerStep Scheduler::on_disk(Disk disk, Now now) {
  parts_->txn.begin(now);
  if (parts_->cluster.disk() == disk) return {};
  parts_->cluster.set_disk(disk);
  if (disk == Disk::ok) {
    parts_->txn.log("the disk has room again", Remedy::regained_disk);
  } else {
    parts_->txn.warn("the disk is full: new work is refused until there is room");
  }
  parts_->allocator.refresh_nodes();
  return finish_event();
}

SchedulerStep Scheduler::on_settings(const SchedulerSettings& settings, Now now) {
  SchedulerParts& parts = *parts_;
  parts.txn.begin(now);
  parts.cluster.set_settings(settings);
  // What is reserved may be beyond the new limits. It is reserved again where it is not.
  const Reservations& reservations = parts.allocator.reservations();
  while (parts.cluster.disk() != Disk::unwritable && !reservations.empty())
    parts.backlog.revoke(reservations.begin()->first);
  parts.shares.configure(settings.sharing);
  parts.editor.review_priorities();
  parts.allocator.refresh_nodes();
  parts.queue.on_settings(parts.shares);
  return finish_event();
}

/// Works off what the agenda has about single jobs. Each piece may add more.
void Scheduler::follow_up_jobs() {
  SchedulerParts& parts = *parts_;
  Agenda& agenda = parts.txn.agenda();
  while (parts.cluster.disk() != Disk::unwritable) {
    if (!agenda.oversized.empty()) {
      parts.attempts.fail_oversized(agenda.oversized.extract(agenda.oversized.begin()).value());
    } else if (!agenda.executors.empty()) {
      const auto entry = agenda.executors.extract(agenda.executors.begin());
      parts.executors.look_at(entry.key(), entry.mapped());
    } else if (!agenda.finished.empty()) {
      const JobId id = agenda.finished.extract(agenda.finished.begin()).value();
      parts.given_up.outdate_question(id);
      parts.dependencies.tell_dependents(id, parts.editor.retire(id));
    } else {
      break;
    }
  }
}

/// Works until nothing more follows, and then answers those who waited for that. Executors and
/// dependents come before each pass, so that all the room and all the claims of an event meet.
void Scheduler::schedule() {
  follow_up_jobs();
  while (parts_->cluster.disk() == Disk::ok && parts_->dispatcher.is_pass_due()) {
    parts_->dispatcher.run_pass();
    follow_up_jobs();
  }
  parts_->queue.sweep();
  parts_->api.answer_after_pass();
}

SchedulerStep Scheduler::finish_event() {
  SchedulerParts& parts = *parts_;
  schedule();
  parts.cluster.write_changes();
  parts.nodes.write_changes();
  parts.allocator.write_changes();
  // Input that has waited for its task changes the job once more.
  while (!parts.txn.agenda().unwritten_jobs.empty())
    parts.api.resume_those_on(parts.editor.write_changes());
  parts.api.answer_after_pass();
  return parts.txn.commit();
}

std::vector<std::string> Scheduler::find_inconsistencies() const {
  return core::find_inconsistencies(parts_->view);
}

}  // namespace berth::core
