#include "core/scheduler/nodes/node_sessions.hpp"

#include "core/scheduler/jobs/launch.hpp"

namespace berth::core {
namespace {

/// A frame, less room for the envelope.
constexpr std::size_t kMaxLaunchBytes = (16 * kMiB) - 4096;

}  // namespace

void NodeSessions::open(const std::string& node, Link link, const Caller& peer) {
  Session& session = sessions_[node];
  close(node, "it connected again", Remedy::closed_superseded);
  session.link = link;
  session.peer = peer;
  session.last_heard = txn_.now().uptime;
  nodes_by_connection_[link.connection()] = node;
  file(online_, node);
  allocator_.set_online(node, true);
}

void NodeSessions::close(const std::string& node, std::string_view why, Remedy remedy) {
  auto& [name, session] = *sessions_.find(node);
  if (!session.link) return;
  txn_.warn(fmt::format("{} is offline: {}", name, why), remedy);
  txn_.emit(Close{session.link->connection()});
  nodes_by_connection_.erase(session.link->connection());
  session.link.reset();
  session.peer = {};
  session.has_files.clear();
  file(offline_, name);
  allocator_.set_online(name, false);
  for (const auto& [id, query] : std::exchange(session.relayed, {})) {
    txn_.refuse(query, {Failure::Code::unavailable,
                        fmt::format("the output is on {}, which is offline", name)});
  }
}

void NodeSessions::forget(const std::string& node) {
  offline_.erase({sessions_.at(node).filed_at, node});
  sessions_.erase(node);
}

const std::string* NodeSessions::node_on(ConnectionId connection) const {
  const auto found = nodes_by_connection_.find(connection);
  return found == nodes_by_connection_.end() ? nullptr : &sessions_.find(found->second)->first;
}

bool NodeSessions::receive(const std::string& node, const pb::Envelope& message) {
  Session& session = sessions_.at(node);
  const auto verdict = session.link ? session.link->receive(message) : Link::Verdict::drop;
  if (verdict == Link::Verdict::broken)
    close(node, "a message from it was lost", Remedy::closed_after_gap);
  if (verdict != Link::Verdict::deliver) return false;
  session.last_heard = txn_.now().uptime;
  return true;
}

bool NodeSessions::is_silent(const std::string& node) const {
  return txn_.now().uptime - sessions_.at(node).last_heard > kSilenceLimit;
}

void NodeSessions::close_silent() {
  while (!online_.empty() && txn_.now().uptime - online_.begin()->first > kSilenceLimit) {
    const std::string node = online_.begin()->second;
    if (is_silent(node)) {
      close(node, "it is silent", Remedy::closed_after_silence);
    } else {
      file(online_, node);
    }
  }
}

std::optional<std::string> NodeSessions::take_lost(Duration lost_after) {
  if (offline_.empty() || txn_.now().uptime - offline_.begin()->first <= lost_after)
    return std::nullopt;
  return offline_.extract(offline_.begin()).value().second;
}

void NodeSessions::await_again(const std::string& node) {
  Session& session = sessions_.at(node);
  if (session.link || offline_.contains({session.filed_at, node})) return;
  session.last_heard = txn_.now().uptime;
  file(offline_, node);
}

std::vector<std::string> NodeSessions::awaited() const {
  std::vector<std::string> names;
  names.reserve(offline_.size());
  for (const auto& [last_heard, name] : offline_) names.push_back(name);
  return names;
}

void NodeSessions::file(BySilence& nodes, const std::string& node) {
  Session& session = sessions_[node];
  online_.erase({session.filed_at, node});
  offline_.erase({session.filed_at, node});
  session.filed_at = session.last_heard;
  nodes.emplace(session.filed_at, node);
}

void NodeSessions::send(const std::string& node, pb::Envelope message) {
  if (auto& link = sessions_.at(node).link) txn_.emit(link->send(std::move(message)));
}

void NodeSessions::send_drains(const pb::NodeRecord& node) {
  pb::Envelope message;
  pb::DrainedDevices& drained = *message.mutable_drained_devices();
  for (const pb::DrainOrder& order : node.drains()) {
    if (!order.device().empty()) drained.add_devices(order.device());
  }
  send(node.name(), std::move(message));
}

void NodeSessions::launch(const Job& job, const pb::Attempt& attempt) {
  const ContainerId id = id_of(attempt.assignment());
  pb::Envelope message;
  pb::Launch& launch = *message.mutable_launch() = make_launch(job.state(), attempt);
  // Such a launch would cost its node the connection, each time that it was sent.
  if (launch.ByteSizeLong() + job.files().ByteSizeLong() > kMaxLaunchBytes) {
    txn_.agenda().oversized.insert(id);
    return;
  }
  if (!job.group_spec(id.task.group).files().empty()) {
    std::set<ContainerId>& has_files = sessions_.at(attempt.node()).has_files;
    const auto sibling = has_files.lower_bound({job.id()});
    if (sibling == has_files.end() || sibling->job != job.id())
      *launch.mutable_files() = job.files().files();
    has_files.insert(id);
  }
  send(attempt.node(), std::move(message));
}

void NodeSessions::stop(const std::string& node, ContainerId id, const pb::StopOrder& order) {
  pb::Envelope message;
  *message.mutable_stop()->mutable_container() = to_ref(id);
  *message.mutable_stop()->mutable_order() = order;
  send(node, std::move(message));
}

void NodeSessions::stop(const Job& job, const pb::Attempt& attempt) {
  for (const auto& order : job.stop_orders(attempt))
    stop(attempt.node(), id_of(attempt.assignment()), order);
}

void NodeSessions::relay(const std::string& node, Query query) {
  pb::Envelope request = query.request;
  request.set_request_id(++last_relay_id_);
  send(node, std::move(request));
  sessions_.at(node).relayed.emplace(last_relay_id_, std::move(query));
}

void NodeSessions::relay_answer(const std::string& node, pb::Envelope answer) {
  const auto asked = sessions_.at(node).relayed.extract(answer.request_id());
  if (!asked) return;
  answer.clear_epoch();
  answer.clear_sequence();
  txn_.reply(asked.mapped(), std::move(answer));
}

}  // namespace berth::core
