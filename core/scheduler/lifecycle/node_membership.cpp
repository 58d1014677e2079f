#include "core/scheduler/lifecycle/node_membership.hpp"

#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "core/scheduler/api/bounds.hpp"
#include "core/scheduler/nodes/admission.hpp"

namespace berth::core {
namespace {

/// The largest that JSON readers keep exact. It bounds what a node can do to the counter.
constexpr std::uint64_t kMaxJobId = std::uint64_t{1} << 52U;

std::vector<ContainerId> containers_on(const NodeEntry& node) {
  std::vector<ContainerId> ids;
  for (const auto& [id, assignment] : node.capacity.containers()) ids.push_back(id);
  return ids;
}

}  // namespace

bool NodeMembership::on_hello(ConnectionId connection, const Caller& caller, bool has_requests,
                              pb::Envelope envelope) {
  force_into_bounds(envelope);
  const pb::NodeHello& hello = envelope.node_hello();
  const std::string& name = hello.name();
  Link link(connection, envelope.epoch());
  link.receive(envelope);
  auto refused = refuse_hello(caller, envelope, cluster_, nodes_, jobs_);
  if (!refused && has_requests)
    refused =
        failure(pb::Failure::INVALID, "a connection that waits for a job cannot become a node's");
  if (refused) {
    txn_.warn(fmt::format("refused node {}: {}", name, refused->failure().message()),
              refused->failure().last_epoch() != 0 ? Remedy::refused_hello : Remedy::none);
    txn_.emit(link.send(std::move(*refused)));
    txn_.emit(Close{connection});
    return false;
  }

  const bool same_instance = nodes_.admit(hello, envelope.epoch());
  sessions_.open(name, link, caller);
  welcome(hello);
  const bool unconfirmed = cluster_.is_unconfirmed(nodes_.at(name).record);
  if (unconfirmed) adoption_.adopt_containers(hello);
  reconcile(hello, same_instance);
  nodes_.confirm(name, cluster_.record().incarnation());
  if (unconfirmed) adoption_.end_quarantines(hello);
  set_status(name, hello.status());
  return true;
}

void NodeMembership::welcome(const pb::NodeHello& hello) {
  txn_.log(fmt::format("{} is online with {} containers", hello.name(), hello.containers_size()));
  pb::Envelope message;
  message.mutable_welcome()->set_cluster_id(cluster_.record().cluster_id());
  message.mutable_welcome()->set_incarnation(cluster_.record().incarnation());
  sessions_.send(hello.name(), std::move(message));
  sessions_.send_drains(nodes_.at(hello.name()).record);
  if (hello.highest_job() <= cluster_.record().last_job_id() || hello.highest_job() >= kMaxJobId)
    return;
  txn_.warn(
      fmt::format("{} has seen job {}, which this store has not issued; new ids go on from there",
                  hello.name(), hello.highest_job()));
  cluster_.edit_record().set_last_job_id(hello.highest_job());
}

/// Deals with the containers that the scheduler expected on the node, and that it did not report.
void NodeMembership::settle_unreported(const pb::NodeHello& hello,
                                       const std::set<ContainerId>& reported, bool same_instance) {
  const NodeEntry& node = nodes_.at(hello.name());
  for (const ContainerId id : containers_on(node)) {
    if (reported.contains(id)) continue;
    const pb::Attempt* attempt = jobs_.open_attempt_on(node.name(), id);
    if (attempt == nullptr) {
      allocator_.uncount_reported(node.name(), id);
    } else if (attempt->has_process() || !same_instance || cluster_.is_unconfirmed(node.record)) {
      attempts_.give_up(id, ending::node_has_no_trace(node.name()), false);
    } else if (const Job& job = jobs_.at(id.job); job.stop_orders(*attempt).empty()) {
      sessions_.launch(job, *attempt);
    } else {
      attempts_.end_unstarted(id, pb::ContainerResult::STOPPED, {pb::End::CANCELLED, ""});
    }
  }
}

void NodeMembership::reconcile(const pb::NodeHello& hello, bool same_instance) {
  const std::string& node = hello.name();
  std::set<ContainerId> reported;
  for (const auto& report : hello.containers()) reported.insert(id_of(report.assignment()));
  std::set<JobId> to_review = jobs_with_late_results_on(nodes_.at(node));
  settle_unreported(hello, reported, same_instance);

  const std::set<ContainerId> given_up = nodes_.take_given_up(node);
  for (const ContainerId id : given_up) {
    if (!same_instance || !reported.contains(id)) dependencies_.stop_awaiting(node, id);
    // The state folder that had this name before may yet return with them.
    if (!same_instance && !reported.contains(id)) nodes_.add_given_up(node, id);
  }
  for (const auto& report : hello.containers()) {
    const ContainerId id = id_of(report.assignment());
    // After a restore, its id may have been given to a new attempt.
    if (jobs_.open_attempt_on(node, id) != nullptr) dependencies_.stop_awaiting(node, id);
    attempts_.take_report(node, report);
    if (given_up_.has(id, node)) {
      nodes_.add_given_up(node, id);
      to_review.insert(id.job);
    } else if (report.has_result() || attempts_.catch_up(node, report)) {
      continue;
    } else if (given_up.contains(id) || report.awaiting_launch()) {
      attempts_.fence(node, id);
    } else {
      txn_.warn(fmt::format("{} runs container {}, which is not known here; it is left alone and "
                            "keeps its devices",
                            node, to_string(id)),
                Remedy::left_unknown_alone);
    }
  }
  for (const JobId id : to_review) late_results_.review(id);
}

/// Those of the node's jobs of which another node has come back with a given-up attempt. The
/// decision on that may have waited for this node.
std::set<JobId> NodeMembership::jobs_with_late_results_on(const NodeEntry& node) const {
  std::set<JobId> jobs;
  for (const auto& [id, held] : node.capacity.containers()) {
    if (!given_up_.reported(id.job).empty()) jobs.insert(id.job);
  }
  return jobs;
}

void NodeMembership::on_message(const std::string& node, pb::Envelope envelope) {
  if (!sessions_.receive(node, envelope)) return;
  force_into_bounds(envelope);
  const NodeEntry& entry = nodes_.at(node);
  if (envelope.has_container_report()) {
    if (is_of_container(envelope.container_report()))
      attempts_.take_report(node, envelope.container_report());
  } else if (envelope.has_telemetry()) {
    nodes_.note_telemetry(node, envelope.telemetry());
  } else if (envelope.has_node_status()) {
    using google::protobuf::util::MessageDifferencer;
    if (!MessageDifferencer::Equals(entry.record.status(), envelope.node_status()))
      set_status(node, envelope.node_status());
  } else if (envelope.has_heartbeat()) {
    sessions_.usage_of(node).sample(entry.capacity, entry.record.status(), txn_.now());
    sessions_.send(node, std::move(envelope));
  } else {
    sessions_.relay_answer(node, std::move(envelope));
  }
}

void NodeMembership::set_status(const std::string& node, const pb::NodeStatus& status) {
  allocator_.edit_node(node, [&](pb::NodeRecord& record) { *record.mutable_status() = status; });
}

void NodeMembership::on_tick() {
  sessions_.close_silent();
  const Duration lost_after = cluster_.settings().lost_after;
  while (const auto name = sessions_.take_lost(lost_after))
    give_up(nodes_.at(*name), ending::node_silent(*name, lost_after), true);
}

void NodeMembership::give_up(const NodeEntry& node, const EndReason& reason, bool may_return) {
  if (node.capacity.containers().empty()) {
    txn_.warn(reason.text);
  } else {
    txn_.warn(reason.text + "; its containers are lost", Remedy::gave_work_up);
  }
  const std::set<JobId> to_review = jobs_with_late_results_on(node);
  for (const ContainerId id : containers_on(node)) {
    if (jobs_.open_attempt_on(node.name(), id) != nullptr)
      attempts_.give_up(id, reason, may_return);
  }
  while (!node.capacity.executors().empty())
    executors_.remove(node.capacity.executors().begin()->first);
  while (!node.reservations.empty()) backlog_.revoke(*node.reservations.begin());
  for (const JobId id : to_review) late_results_.review(id);
}

Expected<> NodeMembership::remove(const std::string& name, bool force) {
  const NodeEntry* node = nodes_.find(name);
  // The request may be a repeat.
  if (node == nullptr) return {};
  if (node->online) {
    return fail(Failure::Code::invalid,
                "{} is online, and would join again; drain it and stop its node manager first",
                name);
  }
  if (const auto open = open_attempts_on(*node, jobs_); open > 0 && !force) {
    return fail(Failure::Code::invalid,
                "{} has containers that are not yet given up ({}); --force declares them lost",
                name, open);
  }
  give_up(*node, ending::node_removed(name), false);
  for (const auto& ref : node->record.given_up()) dependencies_.stop_awaiting(name, id_of(ref));
  sessions_.forget(name);
  allocator_.remove_node(name);
  return {};
}

}  // namespace berth::core
