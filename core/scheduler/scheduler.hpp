#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>

#include "core/link.hpp"
#include "core/scheduler/job.hpp"
#include "core/scheduler/node_sizes.hpp"
#include "core/scheduler/queries.hpp"
#include "core/scheduler/wait_queue.hpp"

namespace berth::core {

struct SchedulerSettings {
  /// How much of this process's uptime a node may be silent before its work is given up.
  Duration lost_after = std::chrono::minutes(10);
};

using SchedulerAction = std::variant<Send, Close, Log, Query>;
using SchedulerStep = Step<SchedulerAction>;

/// The scheduler's state machine. Every method is one event; see `Step` for what it returns.
/// scheduler.cpp has start-up and placement, scheduler_clients.cpp the requests of clients, and
/// scheduler_nodes.cpp the dealings with nodes.
class Scheduler {
 public:
  /// `records` are the store's live records, among them the cluster's. Fails if they do not fit
  /// together.
  static Result<Scheduler> restore(SchedulerSettings settings,
                                   std::unique_ptr<PlacementPolicy> policy,
                                   std::span<const pb::Record> records);

  void on_connected(ConnectionId connection, Caller caller);
  SchedulerStep on_message(ConnectionId connection, pb::Envelope envelope, Now now);
  SchedulerStep on_disconnected(ConnectionId connection, Now now);
  /// Continues a Query that `answer` turned into a route.
  SchedulerStep on_output_route(OutputRoute route, Now now);
  /// Due about once a second. It only notices silence and expiry; no work waits for it.
  SchedulerStep on_tick(Now now);

 private:
  struct Peer {
    Caller caller;
    std::string node;         // Empty for a client.
    std::set<JobId> awaited;  // Jobs on which it has a parked query.
  };

  struct Node {
    pb::NodeRecord record;
    Capacity capacity;  // Holds our open attempts, and whatever else the node says is running.
    std::optional<Link> link;
    Duration last_heard{0};
    std::map<std::uint64_t, Query> relayed;  // Requests for output that it has yet to answer.
  };

  using RequestKey = std::pair<std::uint32_t, std::string>;

  Scheduler(SchedulerSettings settings, std::unique_ptr<PlacementPolicy> policy);
  Result<> restore_jobs(std::span<const pb::Record> records);

  // ---- Placement and bookkeeping ----
  void enqueue(const Job& job);
  WaitQueue::Outcome place_one(GroupId group, const Demand& demand);
  void end_attempt(Node& node, Job& job, ContainerId id, pb::ContainerResult result);
  void publish(Node& node);
  Job* job_with_open_attempt(const Node& node, ContainerId id);
  void settle(JobId id);
  SchedulerStep finish_event();
  void log(std::string text, bool warning = false);

  // ---- Clients ----
  void handle_request(Query query);
  pb::Envelope submit(const Caller& caller, pb::Submit request);
  void cancel(Query query);
  pb::Envelope remove_node(const Caller& caller, const std::string& name);
  void park_or_ask(Query query, JobId id);
  void ask_store(Query query, JobId id);
  void wake_queries(JobId id);
  [[nodiscard]] pb::Envelope list_unfinished(const pb::ListJobs& request) const;
  [[nodiscard]] pb::Envelope list_nodes() const;
  /// `shortages` remembers the explanation of each demand, for the length of one request.
  [[nodiscard]] std::string live_reason(const Job& job,
                                        std::map<std::string, std::string>& shortages) const;
  void expire_request_keys();

  // ---- Nodes ----
  [[nodiscard]] std::optional<pb::Envelope> refuse_hello(const Peer& peer,
                                                         const pb::Envelope& envelope) const;
  void handle_hello(ConnectionId connection, Peer& peer, const pb::Envelope& envelope);
  void reconcile(Node& node, const pb::NodeHello& hello, bool same_instance);
  void handle_node_message(Node& node, pb::Envelope envelope);
  void handle_report(Node& node, const pb::ContainerReport& report);
  void set_status(Node& node, const pb::NodeStatus& status);
  void hear(Node& node);
  void cut_off(Node& node, std::string_view why);
  void give_up(Node& node);
  void check_silence();
  void send(Node& node, pb::Envelope envelope);
  void send_launch(Node& node, const Job& job, const pb::Attempt& attempt);
  void send_stop(Node& node, ContainerId id, const pb::StopOrder& order);

  SchedulerSettings settings_;
  std::unique_ptr<PlacementPolicy> policy_;
  pb::ClusterRecord cluster_;
  std::map<JobId, Job> jobs_;
  WaitQueue queue_;
  std::map<std::string, Node> nodes_;
  NodeSizes sizes_;
  std::map<ConnectionId, Peer> peers_;
  std::map<JobId, std::vector<Query>> parked_;
  std::map<RequestKey, JobId> request_keys_;
  std::deque<std::pair<Duration, RequestKey>> request_key_ages_;
  std::uint64_t last_relay_id_ = 0;
  // Nodes by when they were last heard: those connected, and those not yet given up.
  std::set<std::pair<Duration, std::string>> online_;
  std::set<std::pair<Duration, std::string>> offline_;

  // ---- The event in hand ----
  Now now_;
  SchedulerStep step_;
  std::set<JobId> changed_jobs_;
  bool room_changed_ = false;
};

}  // namespace berth::core
