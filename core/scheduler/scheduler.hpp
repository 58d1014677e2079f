#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <variant>

#include "core/disk.hpp"
#include "core/link.hpp"
#include "core/scheduler/job.hpp"
#include "core/scheduler/node_sizes.hpp"
#include "core/scheduler/queries.hpp"
#include "core/scheduler/wait_queue.hpp"

namespace berth::core {

struct SchedulerSettings {
  /// How much of this process's uptime a node may be silent before its work is given up.
  Duration lost_after = std::chrono::minutes(10);
  /// The unfinished jobs that one user may have.
  std::uint64_t max_pending_jobs = 100'000;
};

/// What the descriptions of one user's unfinished jobs may take up together.
inline constexpr std::size_t kMaxPendingBytes = 2048 * kMiB;

/// A Query is answered from the store; one that asks for a backup, by making that.
using SchedulerAction = std::variant<Send, Close, Log, Query>;
using SchedulerStep = Step<SchedulerAction>;

/// The scheduler's state machine. Every method is one event; see `Step` for what it returns.
/// scheduler.cpp has start-up and placement, scheduler_clients.cpp the requests of users,
/// scheduler_admin.cpp those of admins, scheduler_nodes.cpp the dealings with nodes, and
/// scheduler_adoption.cpp what is learnt from them after a restore.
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

  /// Once the disk is `unwritable`, no event gives a write.
  SchedulerStep on_disk(Disk disk, Now now);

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

  struct Pending {
    std::uint64_t jobs = 0;
    std::size_t bytes = 0;
  };

  using RequestKey = std::pair<std::uint32_t, std::string>;

  Scheduler(SchedulerSettings settings, std::unique_ptr<PlacementPolicy> policy);
  Result<> restore_jobs(std::span<const pb::Record> records);

  // ---- Placement and bookkeeping ----
  Job& add_job(Job job);
  void enqueue(const Job& job);
  void dequeue(const Job& job);
  void write_cluster();
  /// Why the node takes no work, as in "is offline"; empty if it does.
  static std::string why_closed(const Node& node);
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
  void stop_strays(JobId id, const Caller& caller);
  [[nodiscard]] std::optional<pb::Envelope> refuse_request(const Query& query) const;
  [[nodiscard]] std::optional<pb::Envelope> refuse_job(const Caller& caller,
                                                       const pb::JobSpec& spec,
                                                       bool queue_anyway) const;
  void reply(const Query& query, pb::Envelope envelope);
  void park_or_ask(Query query, JobId id);
  void ask_store(Query query, JobId id);
  void wake_queries(JobId id);
  [[nodiscard]] pb::Envelope list_unfinished(const pb::ListJobs& request) const;
  [[nodiscard]] pb::Envelope list_nodes() const;
  static pb::NodeView view_of(const Node& node);
  /// `shortages` remembers the explanation of each demand, for the length of one request.
  [[nodiscard]] std::string live_reason(const Job& job,
                                        std::map<std::string, std::string>& shortages) const;
  void expire_request_keys();

  // ---- Admins ----
  pb::Envelope drain(const Caller& caller, const pb::Drain& request);
  pb::Envelope remove_node(const pb::RemoveNode& request);
  void release(Query query);
  void back_up(Query query);

  // ---- After a restore ----
  /// Whether the node has yet to tell this store what it did after the backup.
  [[nodiscard]] bool is_unconfirmed(const Node& node) const;
  /// Those of them that are still waited for. Empty if there are none.
  [[nodiscard]] std::string unconfirmed_nodes() const;
  void adopt(Node& node, const pb::ContainerReport& report);
  Job* adopt_job(const pb::ContainerReport& report);
  void lift_needless_holds(const pb::NodeHello& hello);

  // ---- Nodes ----
  [[nodiscard]] std::optional<pb::Envelope> refuse_hello(const Peer& peer,
                                                         const pb::Envelope& envelope) const;
  void handle_hello(ConnectionId connection, Peer& peer, const pb::Envelope& envelope);
  void reconcile(Node& node, const pb::NodeHello& hello, bool same_instance);
  void handle_node_message(Node& node, pb::Envelope envelope);
  void handle_report(Node& node, const pb::ContainerReport& report);
  void set_status(Node& node, const pb::NodeStatus& status);
  static void apply_drains(Node& node);
  [[nodiscard]] std::size_t open_attempts_on(const Node& node) const;
  void lose_attempt(Node& node, Job& job, ContainerId id, const std::string& reason);
  void fence(Node& node, ContainerId id);
  void hear(Node& node);
  void cut_off(Node& node, std::string_view why);
  void give_up(Node& node, const std::string& reason);
  void check_silence();
  void send(Node& node, pb::Envelope envelope);
  void send_launch(Node& node, const Job& job, const pb::Attempt& attempt);
  void send_stop(Node& node, ContainerId id, const pb::StopOrder& order);

  SchedulerSettings settings_;
  std::unique_ptr<PlacementPolicy> policy_;
  pb::ClusterRecord cluster_;
  pb::RestoreRecord restore_;  // Empty for a store that was never restored.
  Disk disk_ = Disk::ok;
  std::map<JobId, Job> jobs_;
  std::map<std::string, Pending> pending_;  // By user.
  WaitQueue queue_;
  std::map<std::string, Node> nodes_;
  std::map<std::string, pb::NodeRecord> removed_nodes_;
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
