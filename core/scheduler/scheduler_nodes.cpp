#include <google/protobuf/util/message_differencer.h>

#include <algorithm>
#include <csignal>
#include <limits>

#include "base/text.hpp"
#include "core/model/telemetry.hpp"
#include "core/scheduler/api/bounds.hpp"
#include "core/scheduler/jobs/launch.hpp"
#include "core/scheduler/scheduler.hpp"

namespace berth::core {
namespace {

/// The largest that JSON readers keep exact. It bounds what a node can do to the counter.
constexpr std::uint64_t kMaxJobId = std::uint64_t{1} << 52U;
/// It leaves room for every later connection to exceed it.
constexpr std::uint64_t kMaxEpoch = std::uint64_t{1} << 62U;
/// A frame, less room for the envelope.
constexpr std::size_t kMaxLaunchBytes = (16 * kMiB) - 4096;

std::set<ContainerId> given_up_by(const pb::NodeRecord& record) {
  std::set<ContainerId> ids;
  for (const auto& ref : record.given_up()) ids.insert(id_of(ref));
  return ids;
}

pb::ContainerResult lost(std::string reason, bool may_return) {
  pb::ContainerResult result;
  result.set_given_up(may_return);
  result.set_outcome(pb::ContainerResult::UNKNOWN);
  result.set_reason(std::move(reason));
  return result;
}

pb::ContainerResult stopped_before_start() {
  pb::ContainerResult result;
  result.set_outcome(pb::ContainerResult::STOPPED);
  result.set_output_bytes(0);
  return result;
}

/// For an attempt that no longer counts. Its serial is above any that its job has used.
pb::StopOrder fencing_order() {
  pb::StopOrder order;
  order.set_serial(std::numeric_limits<std::uint32_t>::max());
  order.set_signal(SIGKILL);
  order.set_grace_ms(0);
  return order;
}

std::vector<ContainerId> held_ids(const Capacity& capacity) {
  std::vector<ContainerId> ids;
  for (const auto& [id, assignment] : capacity.held()) ids.push_back(id);
  return ids;
}

/// Those on the node of which another node has come back with a given-up attempt.
std::set<JobId> jobs_with_returns(const GivenUpAttempts& given_up, const Capacity& node) {
  std::set<JobId> jobs;
  for (const auto& [id, held] : node.held()) {
    if (!given_up.reported(id.job).empty()) jobs.insert(id.job);
  }
  return jobs;
}

}  // namespace

std::optional<pb::Envelope> Scheduler::refuse_hello(const Peer& peer,
                                                    const pb::Envelope& envelope) const {
  const auto& hello = envelope.node_hello();
  const Caller& caller = peer.caller;
  if (!caller.remote && !caller.admin) {
    return failure(pb::Failure::DENIED, "only root and the scheduler's own user may act as a node");
  }
  if (caller.remote && (!caller.node || caller.name != hello.name())) {
    return failure(
        pb::Failure::DENIED,
        fmt::format(
            "the certificate is that of {} {}, not of node {}; issue one with 'berth cert node'",
            caller.node ? "node" : "user", caller.name, hello.name()));
  }
  if (!peer.awaited.empty()) {
    return failure(pb::Failure::INVALID,
                   "a connection that waits for a job cannot become a node's");
  }
  if (envelope.protocol() != pb::PROTOCOL_CURRENT) {
    return failure(pb::Failure::INVALID,
                   fmt::format("the node speaks protocol {} and the scheduler {}",
                               envelope.protocol(), static_cast<int>(pb::PROTOCOL_CURRENT)));
  }
  if (!is_plain_name(hello.name())) {
    return failure(pb::Failure::INVALID,
                   fmt::format("the node's name is not valid; {}", kPlainNameRule));
  }
  if (envelope.epoch() > kMaxEpoch)
    return failure(pb::Failure::INVALID, "the node's epoch is out of range; check its store");
  if (!hello.cluster_id().empty() && hello.cluster_id() != cluster_.cluster_id()) {
    return failure(
        pb::Failure::DENIED,
        fmt::format("the node belongs to cluster {} and this is cluster {}; check its "
                    "scheduler setting. If the scheduler has lost its store, restore that with "
                    "'recover-inspect repair'; "
                    "to move the node here, let its jobs end and give it a new state folder",
                    hello.cluster_id(), cluster_.cluster_id()));
  }
  if (hello.incarnation() > cluster_.incarnation()) {
    return failure(
        pb::Failure::DENIED,
        "the cluster has been restored since this scheduler's store was in use; stop this "
        "scheduler, or put its store back with 'recover-inspect repair --restore'");
  }
  if (disk_ == Disk::unwritable) {
    return failure(pb::Failure::DISK_FULL, "the scheduler's disk is full; running jobs go on");
  }
  const auto known = nodes_.find(hello.name());
  if (known == nodes_.end()) return std::nullopt;
  const Node& node = known->second;
  if (node.record.instance() != hello.instance()) {
    if (!node.link && (node.record.instance().empty() || open_attempts_on(node) == 0))
      return std::nullopt;
    if (!node.link) {
      return failure(pb::Failure::DENIED,
                     fmt::format("another node named {0}, with another state folder, has jobs and "
                                 "may return until lost_after has passed; if this "
                                 "one replaces it, run 'berth remove-node {0} --force'",
                                 hello.name()));
    }
    return failure(pb::Failure::DENIED,
                   fmt::format("another node named {} is connected; give this one another name",
                               hello.name()));
  }
  if (envelope.epoch() > node.record.epoch()) return std::nullopt;
  auto refusal = failure(pb::Failure::UNAVAILABLE, "the node has connected with a later epoch");
  refusal.mutable_failure()->set_last_epoch(node.record.epoch());
  return refusal;
}

void Scheduler::handle_hello(ConnectionId connection, Peer& peer, const pb::Envelope& envelope) {
  const auto& hello = envelope.node_hello();
  Link link(connection, envelope.epoch());
  link.receive(envelope);
  if (auto refusal = refuse_hello(peer, envelope)) {
    log(fmt::format("refused node {}: {}", hello.name(), refusal->failure().message()), true);
    step_.actions.emplace_back(link.send(std::move(*refusal)));
    step_.actions.emplace_back(Close{connection});
    return;
  }
  const auto [entry, is_new] = nodes_.try_emplace(hello.name());
  Node& node = entry->second;
  if (auto removed = removed_nodes_.extract(hello.name())) {
    node.record = std::move(removed.mapped());
    node.record.set_removed(false);
  }
  if (is_new) sizes_.add(node.record.status());
  if (node.link) cut_off(node, "it connected again");
  const bool same_instance = node.record.instance() == hello.instance();
  node.record.set_name(hello.name());
  node.record.set_instance(hello.instance());
  node.record.set_epoch(envelope.epoch());
  node.link = link;
  peer.node = hello.name();
  node.last_heard = now_.uptime;
  file_in(online_, node);
  log(fmt::format("{} is online with {} containers", hello.name(), hello.containers_size()));

  pb::Envelope welcome;
  welcome.mutable_welcome()->set_cluster_id(cluster_.cluster_id());
  welcome.mutable_welcome()->set_incarnation(cluster_.incarnation());
  send(node, std::move(welcome));
  if (hello.highest_job() > cluster_.last_job_id() && hello.highest_job() < kMaxJobId) {
    log(fmt::format("{} has seen job {}, which this store has not issued; new ids go on from there",
                    hello.name(), hello.highest_job()),
        true);
    cluster_.set_last_job_id(hello.highest_job());
    cluster_changed_ = true;
  }
  const bool unconfirmed = is_unconfirmed(node);
  if (unconfirmed) {
    std::set<ContainerId> given_up = given_up_by(node.record);
    for (const auto& report : hello.containers()) {
      if (!given_up.contains(id_of(report.assignment()))) adopt(node, report);
    }
    *put(step_.writes).mutable_restore() = restore_;
  }
  reconcile(node, hello, same_instance);
  node.record.set_incarnation(cluster_.incarnation());
  if (unconfirmed) lift_needless_holds(hello);
  set_status(node, hello.status());
}

void Scheduler::reconcile(Node& node, const pb::NodeHello& hello, bool same_instance) {
  std::set<ContainerId> reported;
  for (const auto& report : hello.containers()) reported.insert(id_of(report.assignment()));
  std::set<JobId> returned = jobs_with_returns(given_up_, node.capacity);

  for (const ContainerId id : held_ids(node.capacity)) {
    if (reported.contains(id)) continue;
    Job* job = job_with_open_attempt(node, id);
    if (job == nullptr) {
      vacate(node, id);
    } else if (job->open_attempt(id)->has_process() || !same_instance || is_unconfirmed(node)) {
      lose_attempt(node, *job, id, hello.name() + " came back with no trace of it");
    } else if (!job->stop_orders(*job->open_attempt(id)).empty()) {
      end_attempt(node, *job, id, stopped_before_start());
    } else {
      send_launch(node, *job, *job->open_attempt(id));
    }
  }

  const std::set<ContainerId> given_up = given_up_by(node.record);
  node.record.clear_given_up();
  for (const ContainerId id : given_up) {
    if (!same_instance || !reported.contains(id)) stop_awaiting(node, id);
    // The state folder that had this name before may yet return with them.
    if (!same_instance && !reported.contains(id)) *node.record.add_given_up() = to_ref(id);
  }
  for (const auto& report : hello.containers()) {
    const ContainerId id = id_of(report.assignment());
    // After a restore, its id may have been given to a new attempt.
    if (job_with_open_attempt(node, id) != nullptr) stop_awaiting(node, id);
    handle_report(node, report);
    if (given_up_.has(id, hello.name())) {
      *node.record.add_given_up() = to_ref(id);
      returned.insert(id.job);
    } else if (report.has_result() || resume(node, report)) {
      continue;
    } else if (given_up.contains(id) || report.awaiting_launch()) {
      fence(node, id);
    } else {
      log(fmt::format("{} runs container {}, which is not known here; it is left alone and keeps "
                      "its devices",
                      hello.name(), to_string(id)),
          true);
    }
  }
  for (const JobId id : returned) weigh_returns(id);
}

/// Sends the orders that a container without a result has missed. Returns false if it is no open
/// attempt.
bool Scheduler::resume(Node& node, const pb::ContainerReport& report) {
  const ContainerId id = id_of(report.assignment());
  const Job* job = job_with_open_attempt(node, id);
  if (job == nullptr) return false;
  const pb::Attempt& attempt = *job->open_attempt(id);
  if (!job->stop_orders(attempt).empty()) {
    send_stops(*job, attempt);
  } else if (report.awaiting_launch() && node.link) {
    send_launch(node, *job, attempt);
  }
  return true;
}

void Scheduler::handle_node_message(Node& node, pb::Envelope envelope) {
  const auto verdict = node.link ? node.link->receive(envelope) : Link::Verdict::drop;
  if (verdict == Link::Verdict::broken) cut_off(node, "a message from it was lost");
  if (verdict != Link::Verdict::deliver) return;
  node.last_heard = now_.uptime;
  force_into_bounds(envelope);
  if (envelope.has_container_report()) {
    if (is_of_container(envelope.container_report()))
      handle_report(node, envelope.container_report());
  } else if (envelope.has_telemetry()) {
    // This comes every few seconds from every node, and is worth neither a write nor a placement.
    show_telemetry(envelope.telemetry(), *node.record.mutable_status());
  } else if (envelope.has_node_status()) {
    using google::protobuf::util::MessageDifferencer;
    if (!MessageDifferencer::Equals(node.record.status(), envelope.node_status()))
      set_status(node, envelope.node_status());
  } else if (envelope.has_heartbeat()) {
    node.usage.sample(node.capacity, node.record.status(), now_);
    send(node, std::move(envelope));
  } else if (const auto relayed = node.relayed.extract(envelope.request_id())) {
    envelope.clear_epoch();
    envelope.clear_sequence();
    reply(relayed.mapped(), std::move(envelope));
  }
}

void Scheduler::handle_report(Node& node, const pb::ContainerReport& report) {
  const ContainerId id = id_of(report.assignment());
  Job* job = job_with_open_attempt(node, id);
  const bool is_undecided = job == nullptr && given_up_.keep_report(node.record.name(), report);
  if (job != nullptr && report.has_process() && !job->open_attempt(id)->has_process()) {
    statistics_.note_start(now_.wall_ms - job->open_attempt(id)->assigned_at());
    if (job->status().started_at() == 0)
      statistics_.note_first_start(now_.wall_ms - job->record().submitted_at());
  }
  if (job != nullptr && job->update_attempt(report, step_.writes)) changed_jobs_.insert(id.job);
  if (job != nullptr && job->note_images(report, step_.writes)) touch(*job);
  if (!report.has_result()) {
    if (report.released().empty() && node.capacity.held().contains(id)) return;
    vacate(node, id);
    // An open attempt holds what the store says, as it would after a restart.
    node.capacity.hold(job != nullptr ? job->open_attempt(id)->assignment()
                                      : bounded_by(node.capacity, report.assignment()));
    publish(node);
    return;
  }
  if (job != nullptr) {
    end_attempt(node, *job, id, report.result());
  } else {
    vacate(node, id);
    publish(node);
  }
  if (is_undecided) return;
  pb::Envelope stored;
  *stored.mutable_result_stored() = to_ref(id);
  send(node, std::move(stored));
}

void Scheduler::set_status(Node& node, const pb::NodeStatus& status) {
  sizes_.remove(node.record.status());
  sizes_.add(status);
  *node.record.mutable_status() = status;
  *put(step_.writes).mutable_node() = node.record;
  refresh(node);
}

std::size_t Scheduler::open_attempts_on(const Node& node) const {
  return static_cast<std::size_t>(
      std::ranges::count_if(node.capacity.held(), [&](const auto& held) {
        const auto job = jobs_.find(held.first.job);
        const auto* attempt = job == jobs_.end() ? nullptr : job->second.open_attempt(held.first);
        return attempt != nullptr && attempt->node() == node.record.name();
      }));
}

/// For an attempt whose end nobody has reported.
void Scheduler::lose_attempt(Node& node, Job& job, ContainerId id, const std::string& reason,
                             bool may_return) {
  *node.record.add_given_up() = to_ref(id);
  if (!job.status().held() || !is_unconfirmed(node)) {
    if (may_return) given_up_.add(id, node.record.name());
    end_attempt(node, job, id, lost(reason, may_return));
    return;
  }
  doubt_attempt(job, id, reason + "; it may have ended after the backup");
  vacate(node, id);
}

void Scheduler::doubt_attempt(Job& job, ContainerId id, std::string reason) {
  // Nothing says for how long it ran.
  ledger_.close(id, 0, shares_);
  job.doubt_attempt(id, std::move(reason), now_, step_.writes);
  touch(job);
}

/// Kills a container whose result no longer counts: now, or when its node returns.
void Scheduler::fence(Node& node, ContainerId id) {
  *node.record.add_given_up() = to_ref(id);
  send_stop(node, id, fencing_order());
}

void Scheduler::file_in(std::set<std::pair<Duration, std::string>>& nodes, Node& node) {
  online_.erase({node.filed_at, node.record.name()});
  offline_.erase({node.filed_at, node.record.name()});
  node.filed_at = node.last_heard;
  nodes.emplace(node.filed_at, node.record.name());
}

void Scheduler::cut_off(Node& node, std::string_view why) {
  if (!node.link) return;
  const auto& name = node.record.name();
  log(fmt::format("{} is offline: {}", name, why), true);
  step_.actions.emplace_back(Close{node.link->connection()});
  peers_.erase(node.link->connection());
  node.link.reset();
  node.has_files.clear();
  policy_->withdraw(name);
  file_in(offline_, node);
  for (const auto& [id, query] : std::exchange(node.relayed, {})) {
    reply(query, failure(pb::Failure::UNAVAILABLE,
                         fmt::format("the output is on {}, which is offline", name)));
  }
}

void Scheduler::give_up(Node& node, const std::string& reason, bool may_return) {
  log(node.capacity.held().empty() ? reason : reason + "; its containers are lost", true);
  const std::set<JobId> undecided = jobs_with_returns(given_up_, node.capacity);
  for (const ContainerId id : held_ids(node.capacity)) {
    if (Job* job = job_with_open_attempt(node, id))
      lose_attempt(node, *job, id, reason, may_return);
  }
  while (!node.capacity.executors().empty()) {
    const ContainerId id = node.capacity.executors().begin()->first;
    release_executor(jobs_.at(id.job), id);
  }
  while (!node.reservations.empty()) revoke(*node.reservations.begin());
  *put(step_.writes).mutable_node() = node.record;
  for (const JobId id : undecided) weigh_returns(id);
}

void Scheduler::check_silence() {
  while (!online_.empty() && now_.uptime - online_.begin()->first > kSilenceLimit) {
    Node& node = nodes_.at(online_.begin()->second);
    if (now_.uptime - node.last_heard > kSilenceLimit) {
      cut_off(node, "it is silent");
    } else {
      file_in(online_, node);
    }
  }
  while (!offline_.empty() && now_.uptime - offline_.begin()->first > lost_after_) {
    const std::string name = offline_.extract(offline_.begin()).value().second;
    give_up(nodes_.at(name),
            fmt::format("{} was silent for more than {}", name, format_duration(lost_after_)),
            true);
  }
}

/// Nothing is kept for a node that is offline: `reconcile` works out what it has missed.
void Scheduler::send(Node& node, pb::Envelope envelope) {
  if (node.link) step_.actions.emplace_back(node.link->send(std::move(envelope)));
}

void Scheduler::send_launch(Node& node, const Job& job, const pb::Attempt& attempt) {
  pb::Envelope envelope;
  pb::Launch& launch = *envelope.mutable_launch() = make_launch(job.state(), attempt);
  if (launch.ByteSizeLong() + job.files().ByteSizeLong() > kMaxLaunchBytes) {
    oversized_.insert(id_of(attempt.assignment()));
    return;
  }
  if (!job.group_spec(attempt.assignment().container().group()).files().empty()) {
    const auto sibling = node.has_files.lower_bound({job.id()});
    if (sibling == node.has_files.end() || sibling->job != job.id())
      *launch.mutable_files() = job.files().files();
    node.has_files.insert(id_of(attempt.assignment()));
  }
  send(node, std::move(envelope));
}

/// Such a launch would cost its node the connection, each time that it was sent.
void Scheduler::fail_oversized(ContainerId id) {
  const auto job = jobs_.find(id.job);
  const pb::Attempt* attempt = job == jobs_.end() ? nullptr : job->second.open_attempt(id);
  if (attempt == nullptr) return;
  pb::ContainerResult result;
  result.set_outcome(pb::ContainerResult::START_FAILED);
  result.set_reason("its command, variables and files together are too large to send to a node");
  result.set_output_bytes(0);
  end_attempt(nodes_.at(attempt->node()), job->second, id, std::move(result));
}

void Scheduler::send_stops(const Job& job, const pb::Attempt& attempt) {
  for (const auto& order : job.stop_orders(attempt))
    send_stop(nodes_.at(attempt.node()), id_of(attempt.assignment()), order);
}

void Scheduler::send_stop(Node& node, ContainerId id, const pb::StopOrder& order) {
  pb::Envelope envelope;
  *envelope.mutable_stop()->mutable_container() = to_ref(id);
  *envelope.mutable_stop()->mutable_order() = order;
  send(node, std::move(envelope));
}

}  // namespace berth::core
