#include "core/node/scheduler_link.hpp"

#include <fmt/format.h>

namespace berth::core {

void SchedulerLink::open(ConnectionId connection, std::uint64_t epoch, Now now) {
  link_.emplace(connection, epoch);
  last_heard_ = now.uptime;
}

void SchedulerLink::note_closed(ConnectionId connection) {
  if (is_open(connection)) link_.reset();
}

bool SchedulerLink::is_open(ConnectionId connection) const {
  return link_ && link_->connection() == connection;
}

bool SchedulerLink::accept(ConnectionId connection, const pb::Envelope& envelope, Now now,
                           NodeStep& step) {
  if (!link_ || link_->connection() != connection) return false;
  const auto verdict = link_->receive(envelope);
  if (verdict == Link::Verdict::broken)
    close("a message from it was lost", Remedy::closed_after_gap, step);
  if (verdict != Link::Verdict::deliver) return false;
  last_heard_ = now.uptime;
  return true;
}

void SchedulerLink::send(pb::Envelope envelope, NodeStep& step) {
  if (link_) step.actions.emplace_back(link_->send(std::move(envelope)));
}

void SchedulerLink::close_if_silent(Now now, NodeStep& step) {
  if (now.uptime - last_heard_ > kSilenceLimit)
    close("it is silent", Remedy::closed_after_silence, step);
}

void SchedulerLink::send_heartbeat(NodeStep& step) {
  pb::Envelope envelope;
  envelope.mutable_heartbeat();
  send(std::move(envelope), step);
}

void SchedulerLink::note_welcome(const pb::Welcome& welcome, NodeStep& step) {
  log_info(step, "joined cluster " + welcome.cluster_id());
  if (!last_refusal_.empty()) step.actions.emplace_back(ReportRefusal{});
  last_refusal_.clear();
}

void SchedulerLink::note_refusal(const pb::Failure& refusal, NodeStep& step) {
  // A refusal for too low an epoch needs nobody's attention, since the next hello has a higher one.
  if (refusal.last_epoch() != 0 || refusal.message() == last_refusal_) return;
  last_refusal_ = refusal.message();
  log_warning(step, "the scheduler refuses this node: " + last_refusal_);
  step.actions.emplace_back(ReportRefusal{last_refusal_});
}

void SchedulerLink::close(std::string_view why, Remedy remedy, NodeStep& step) {
  if (!link_) return;
  const ConnectionId connection = link_->connection();
  link_.reset();
  log_warning(step, fmt::format("connecting to the scheduler again: {}", why), remedy);
  step.actions.emplace_back(Close{connection});
}

}  // namespace berth::core
