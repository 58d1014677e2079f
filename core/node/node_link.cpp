// The node's side of its connection to the scheduler.

#include <algorithm>

#include "core/node/node.hpp"

namespace berth::core {

NodeStep Node::on_connected(ConnectionId connection, Now now) {
  // The clock keeps it above the epochs that a lost store or a full disk has no record of.
  self_.set_epoch(std::max(self_.epoch() + 1, static_cast<std::uint64_t>(now.wall_ms)));
  *put(step_.writes).mutable_node_self() = self_;
  link_.emplace(connection, self_.epoch());
  last_heard_ = now.uptime;

  pb::Envelope envelope;
  auto& hello = *envelope.mutable_node_hello();
  hello.set_name(settings_.name);
  hello.set_instance(settings_.instance);
  hello.set_cluster_id(self_.cluster_id());
  *hello.mutable_status() = capacity_.status();
  hello.set_incarnation(self_.incarnation());
  hello.set_highest_job(self_.highest_job());
  for (const auto& [id, container] : containers_) {
    auto& report = *hello.add_containers() = report_of(container);
    if (container.record.has_outline()) *report.mutable_outline() = container.record.outline();
  }
  send(std::move(envelope));
  return take_step();
}

void Node::on_disconnected(ConnectionId connection) {
  if (link_ && link_->connection() == connection) link_.reset();
}

NodeStep Node::on_message(ConnectionId connection, const pb::Envelope& envelope, Now now) {
  if (!link_ || link_->connection() != connection) return {};
  const auto verdict = link_->receive(envelope);
  if (verdict == Link::Verdict::broken) cut_off("a message from it was lost");
  if (verdict != Link::Verdict::deliver) return take_step();
  last_heard_ = now.uptime;

  if (envelope.has_welcome()) {
    handle_welcome(envelope.welcome());
  } else if (envelope.has_launch()) {
    handle_launch(envelope.launch(), now);
  } else if (envelope.has_stop()) {
    handle_stop(envelope.stop());
  } else if (envelope.has_recheck()) {
    handle_recheck(envelope.recheck());
  } else if (envelope.has_result_stored()) {
    const auto found = containers_.find(id_of(envelope.result_stored()));
    // A record that cannot be erased needs its folder, or it may pass for one that never started.
    if (found != containers_.end() && found->second.phase == Phase::ended &&
        disk_ != Disk::unwritable) {
      *erase(step_.writes).mutable_container() = found->second.record;
      step_.actions.emplace_back(
          RetireContainer{found->first, found->second.record.result().files_kept() > 0});
      forget(found->first);
    }
  } else if (envelope.has_detach()) {
    if (const ContainerId id = id_of(envelope.detach()); live_container(id) != nullptr)
      step_.actions.emplace_back(DetachReader{id});
  } else if (envelope.has_read_files()) {
    step_.actions.emplace_back(
        ServeFiles{connection, envelope.request_id(), envelope.read_files()});
  } else if (envelope.has_read_output() || envelope.has_send_input() || envelope.has_exec()) {
    handle_relayed(connection, envelope);
  } else if (envelope.has_failure()) {
    self_.set_epoch(std::max(self_.epoch(), envelope.failure().last_epoch()));
    // An epoch that is behind, as with a lost store and a clock set back, is mended by the next
    // hello.
    if (envelope.failure().last_epoch() == 0 && envelope.failure().message() != last_refusal_) {
      last_refusal_ = envelope.failure().message();
      log("the scheduler refuses this node: " + last_refusal_, true);
      step_.actions.emplace_back(ReportRefusal{last_refusal_});
    }
  }
  return take_step();
}

NodeStep Node::on_tick(Now now) {
  if (now.uptime - last_heard_ > kSilenceLimit) cut_off("it is silent");
  try_again();
  pb::Envelope envelope;
  envelope.mutable_heartbeat();
  send(std::move(envelope));
  return take_step();
}

void Node::cut_off(std::string_view why) {
  if (!link_) return;
  const ConnectionId connection = link_->connection();
  link_.reset();
  log(fmt::format("connecting to the scheduler again: {}", why), true);
  step_.actions.emplace_back(Close{connection});
}

void Node::handle_welcome(const pb::Welcome& welcome) {
  log("joined cluster " + welcome.cluster_id());
  if (!std::exchange(last_refusal_, {}).empty()) step_.actions.emplace_back(ReportRefusal{});
  if (self_.cluster_id() == welcome.cluster_id() && self_.incarnation() == welcome.incarnation()) {
    return;
  }
  self_.set_cluster_id(welcome.cluster_id());
  self_.set_incarnation(welcome.incarnation());
  *put(step_.writes).mutable_node_self() = self_;
}

void Node::handle_launch(const pb::Launch& launch, Now now) {
  const ContainerId id = id_of(launch.assignment());
  // Also from a launch that is a repeat, since those after it count on its files.
  if (!launch.files().empty()) files_[id.job] = std::make_shared<StagedFiles>(launch.files());
  const auto [entry, is_new] = containers_.try_emplace(id);
  Container& container = entry->second;
  if (is_new) {
    if (launch.has_outline()) *container.record.mutable_outline() = launch.outline();
    container.record.set_boot_id(settings_.boot_id);
    container.record.set_accepted_at(now.wall_ms);
  } else if (container.phase != Phase::awaiting_launch) {
    return;
  }
  // A restored scheduler may confirm a stored container with other devices.
  *container.record.mutable_assignment() = launch.assignment();
  container.launch = launch;
  StagedFiles().Swap(container.launch.mutable_files());  // Clearing would keep their memory.
  container.phase = Phase::awaiting_devices;
  if (!inventory_.discovering()) start(container);
}

void Node::handle_stop(const pb::Stop& stop) {
  const auto found = containers_.find(id_of(stop.container()));
  if (found == containers_.end() || found->second.record.has_result()) return;
  if (found->second.phase == Phase::live && !found->second.postponed) {
    found->second.preparation.stopped = true;  // Its start may yet come back postponed.
    step_.actions.emplace_back(StopContainer{found->first, stop.order()});
  } else if (found->second.phase == Phase::preparing) {
    // It waits for work on a card, which an interruption could leave half programmed.
    found->second.preparation.stopped = true;
    continue_preparing(found->second);
  } else {
    end_unstarted(found->second, pb::ContainerResult::STOPPED, "stopped before it started");
  }
}

void Node::handle_relayed(ConnectionId connection, const pb::Envelope& request) {
  const auto found = containers_.find(id_of(container_of(request)));
  const bool live = found != containers_.end() && !found->second.record.has_result();
  if (request.has_read_output()) {
    step_.actions.emplace_back(
        ServeOutput{connection, request.request_id(), request.read_output(), live});
  } else if (live) {
    step_.actions.emplace_back(ForwardToShim{connection, request});
  } else {
    pb::Envelope answer;
    answer.set_request_id(request.request_id());
    answer.mutable_input_taken()->set_ended(true);
    send(std::move(answer));
  }
}

}  // namespace berth::core
