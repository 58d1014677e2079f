#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>

#include "base/indexed_map.hpp"
#include "core/model/disk.hpp"
#include "core/model/link.hpp"
#include "core/scheduler/api/queries.hpp"
#include "core/scheduler/api/statistics.hpp"
#include "core/scheduler/api/tokens.hpp"
#include "core/scheduler/dispatch/clearing.hpp"
#include "core/scheduler/dispatch/reservation.hpp"
#include "core/scheduler/jobs/given_up.hpp"
#include "core/scheduler/jobs/job.hpp"
#include "core/scheduler/nodes/node_sizes.hpp"
#include "core/scheduler/queues/ledger.hpp"
#include "core/scheduler/queues/wait_queue.hpp"

namespace berth::core {

class Reinstatement;

/// What of a user's `max_pending_bytes` the requests that wait for jobs may take.
inline constexpr std::size_t kMaxParkedBytes = 256 * kMiB;

/// Past this many request keys, the oldest of the user with the most are forgotten early.
inline constexpr std::size_t kMaxRequestKeys = 250'000;

/// A Query is answered from the store; one that asks for a backup or a reload, by doing that.
using SchedulerAction = std::variant<Send, Close, Log, Query>;
using SchedulerStep = Step<SchedulerAction>;

/// The scheduler's state machine. Every method is one event; see `Step` for what it returns.
/// Each section of the private part names the file that has it.
class Scheduler {
 public:
  struct Message {
    ConnectionId connection{};
    pb::Envelope envelope;
  };

  /// Gives a job's own record and that of its files, as far as they exist.
  using Describe = std::function<Expected<std::vector<pb::Record>>(JobId)>;

  /// `records` are the store's live records, among them the cluster's, and the descriptions of the
  /// unfinished jobs. With `describe` those are read one by one instead, which halves the memory
  /// that a start needs. Fails if the records do not fit together.
  static Expected<Scheduler> restore(const SchedulerSettings& settings,
                                     std::unique_ptr<PlacementPolicy> policy,
                                     std::span<const pb::Record> records,
                                     const Describe& describe = {});

  void on_connected(ConnectionId connection, Caller caller);
  SchedulerStep on_message(ConnectionId connection, pb::Envelope envelope, Now now);
  /// As one event, in which room is handed out once for all that the nodes have said.
  SchedulerStep on_messages(std::vector<Message> messages, Now now);
  SchedulerStep on_disconnected(ConnectionId connection, Now now);
  /// Continues a Query that `answer` turned into a route.
  SchedulerStep on_output_route(OutputRoute route, Now now);
  /// Continues one whose answer is for the scheduler itself.
  SchedulerStep on_lookup(Lookup lookup, Now now);
  SchedulerStep on_settings(const SchedulerSettings& settings, Now now);
  /// Revokes the tokens that were made with these certificates.
  SchedulerStep on_revoked(const std::set<std::string>& serials, Now now);
  /// Due about once a second. It notices silence and expiry, and looks for whom to preempt. No
  /// work that fits waits for it.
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
    Duration filed_at{0};                    // Its place in `online_` or `offline_`.
    std::map<std::uint64_t, Query> relayed;  // Clients' requests that it has yet to answer.
    UsageHistory usage;
    std::set<std::uint64_t> reservations;
    std::set<ContainerId>
        has_files;  // Those that were launched with staged files on this connection.
  };

  /// Room for a claim, and the reservations that had to be ignored to find it.
  struct Found {
    Plan plan;
    std::vector<std::uint64_t> ignored;
  };

  /// Why a job waits. The first two are its answer's `reason` and `never`.
  struct Outlook {
    std::string reason;
    bool never = false;
    std::int64_t expected_at = 0;
  };

  /// The best-ranked job that a limit holds back. Worse-ranked ones leave the limit's room to it.
  struct Precedence {
    Rank rank;
    Limit limit;
  };

  /// What the nodes lack for a claim.
  struct Lack {
    std::string text;
    bool none = false;
    Duration good_until{0};
  };

  /// What explanations have worked out, for the length of one request.
  struct Shortages {
    std::map<const Line*, Lack> by_line;
    std::size_t nodes_examined = 0;
    std::optional<std::map<Rank, const Line*>> contenders;
  };

  /// Who has the ordinary reservations.
  struct Allotment {
    std::map<std::string_view, std::size_t> counts;  ///< By user.
    std::size_t most = 0;
    std::uint64_t spare = 0;  ///< The newest of a user who has the most.

    /// Whether it is fairer if the user gets one in place of `spare`.
    [[nodiscard]] bool is_owed_one(const std::string& user) const {
      const auto found = counts.find(user);
      return (found == counts.end() ? 0 : found->second) + 1 < most;
    }
  };

  using MakeSite = std::function<Site(const Node&)>;

  struct Pending {
    std::uint64_t jobs = 0;
    std::size_t bytes = 0;
    std::map<JobId, std::size_t> pool_bytes;  ///< Of those, what waits in each pool.
  };

  /// A request that waits for a job to change.
  struct Parked {
    Query query;
    std::size_t bytes = 0;
  };

  using RequestKey = std::pair<std::uint32_t, std::string>;

  /// What the first request with a key has made.
  struct Request {
    JobId job{};
    std::uint32_t first_index = 0;  ///< Of a Feed.
    std::uint64_t body_hash = 0;    ///< 0: unknown.
  };

  using KeyOwner = std::pair<std::uint32_t, std::string>;  ///< A uid, and a certificate's name.

  struct RequestKeyHash {
    std::size_t operator()(const RequestKey& key) const {
      return std::hash<std::string>()(key.second) ^ key.first;
    }
  };

  Scheduler(const SchedulerSettings& settings, std::unique_ptr<PlacementPolicy> policy);

  // ---- Start-up (scheduler_restore.cpp) ----
  void restore_request_keys(std::span<const pb::Record> records);
  Expected<> restore_jobs(std::span<const pb::Record> records, const Describe& describe);
  Expected<> restore_tasks(std::span<const pb::Record> records);
  Expected<> restore_holdings(std::span<const pb::Record> records);

  // ---- Bookkeeping (scheduler.cpp) ----
  Job& add_job(Job job);
  /// Follows every change to a job: it is written, its evictions are sent and its claims updated.
  void touch(Job& job);
  void write(Job& job);
  void requeue(const Job& job);
  /// Why the node takes no work, as in "is offline"; empty if it does.
  static std::string why_closed(const Node& node);
  void charge(const Job& job, const pb::Attempt& attempt);
  void end_attempt(Node& node, Job& job, ContainerId id, pb::ContainerResult result);
  /// Follows every change to what a node holds. `publish` also says that it may have gained room.
  void offer(Node& node);
  void publish(Node& node);
  /// Follows every change to what a node is.
  void refresh(Node& node);
  Job* job_with_open_attempt(const Node& node, ContainerId id);
  void retire(JobId id);
  void tend_jobs();
  void settle();
  SchedulerStep finish_event();
  void log(std::string text, bool warning = false);

  // ---- Handing out room (scheduler_dispatch.cpp) ----
  /// Those of the opened nodes that may still have room for a shape.
  struct Openings {
    std::vector<const Node*> free;
    std::vector<const Node*> reserved;  ///< Only if a reservation gives way.
  };

  /// One pass over the lines, in the order of their ranks.
  struct Round {
    Turns turns;
    /// It has all the lines, and no reservation changes the order of those whose turn is to come.
    /// One can where a queue has several priorities; see Line::standing_of.
    bool is_in_order = false;
    std::vector<Line*> passed;        ///< Those whose turn has gone by without a start.
    std::vector<const Node*> opened;  ///< The nodes that have gained room.
    std::unordered_map<const std::string*, Openings> openings;  ///< By Line::shape.
  };

  void dispatch();
  bool play(Round& round);
  void take_opened(Round& round);
  [[nodiscard]] bool may_fit(const Line& line, Round& round) const;
  bool take_turn(Line& line, const Round& round);
  std::optional<Found> find_room(const Line& line);
  std::optional<Plan> place_next_of(const Line& line);
  std::optional<Plan> place(const Claim& claim);
  std::optional<Plan> place_by_policy(const Claim& claim);
  [[nodiscard]] std::optional<Limit> limit_on(const Claim& claim, const Reservation* own) const;
  void find_precedences() const;
  [[nodiscard]] std::optional<Precedence> precedence_over(const Line& line, const Rank& rank) const;
  void start(GroupId id, const Found& found);
  std::vector<ContainerId> start_tasks(Job& job, Plan plan);

  // ---- Reservations (scheduler_reservations.cpp) ----
  [[nodiscard]] const Reservation* reservation_of(GroupId id) const;
  [[nodiscard]] bool outranks(const Line& line, const Rank& rank,
                              const Reservation& reservation) const;
  [[nodiscard]] std::vector<std::uint64_t> outranked_by(const Line& line, const Rank& rank) const;
  [[nodiscard]] std::vector<std::uint64_t> open_to(const Line& line) const;
  [[nodiscard]] bool may_borrow(const Line& line, const Reservation& reservation) const;
  [[nodiscard]] bool may_use_reservations(const Line& line) const;
  [[nodiscard]] bool may_fit_in_reserved(const Line& line, const Node& node) const;
  [[nodiscard]] std::int64_t ends_by(ContainerId id) const;
  [[nodiscard]] Site site_on(const Node& node, std::span<const std::uint64_t> ignored) const;
  std::optional<Clearance> search(const Claim& claim, const MakeSite& make_site, Goal goal,
                                  const Amounts& allowance = {});
  [[nodiscard]] bool has_all_reservations() const;
  [[nodiscard]] Allotment allotment() const;
  bool reserve_for_passed(const Line& line, const Plan& plan, const std::vector<Line*>& others);
  void reserve_for_first();
  bool reserve(Line& line, const Rank& rank, const Node* only);
  [[nodiscard]] std::optional<std::uint64_t> spare_for(const Line& line, const Rank& rank) const;
  [[nodiscard]] std::vector<std::uint64_t> stalled_for(const Line& line) const;
  void add_reservation(GroupId id, const Clearance& clearance,
                       std::span<const std::uint64_t> ignored, bool preempting);
  void install(const pb::Reservation& record, const Job& job);
  void count_reserved(const Reservation& reservation, std::int64_t sign);
  void drop_reservation(std::uint64_t serial);
  void revoke(std::uint64_t serial);
  void start_reserved();
  void check_reservations();

  // ---- Preemption (scheduler_preemption.cpp) ----
  void preempt(const std::vector<Line*>& lines);
  bool preempt_for(const Line& line, const Rank& rank, std::size_t& searches);
  [[nodiscard]] bool is_leaving(ContainerId id) const;
  void note_leaving(const Job& job);
  [[nodiscard]] Amounts holdings_of(const Job& job, ContainerId tenant) const;
  bool is_borrowed(Tenant& tenant, const Claim& claim, Amounts& allowance) const;
  [[nodiscard]] Site site_of_victims(const Node& node, const Account& asking,
                                     std::span<const std::uint64_t> ignored,
                                     const std::function<bool(const Job&, Tenant&)>& may_go) const;
  void evict(ContainerId id, const std::string& reason);

  // ---- Executors (scheduler_executors.cpp) ----
  void tend_executors(Job& job);
  void fill_executors(Job& job, std::uint32_t group, std::span<const ContainerId> changed);
  [[nodiscard]] std::optional<pb::Slot> slot_in(const Job& job, std::uint32_t group,
                                                ContainerId executor, const Room& room) const;
  void release_executor(Job& job, ContainerId id);
  /// Frees what a container holds, and has its executor tended, even if its job no longer counts
  /// it.
  void vacate(Node& node, ContainerId id);

  // ---- Jobs that wait for jobs (scheduler_dependencies.cpp) ----
  void await_dependencies(const Job& job);
  [[nodiscard]] bool awaits_finished_job(const Query& query) const;
  void ask_outcome(JobId id);
  void ask_again_later(JobId id, const std::string& error);
  void ask_again();
  void take(const JobEnded& ended);
  void tell_dependents(JobId id, const std::optional<pb::JobStatus>& status);

  // ---- Why a job waits (scheduler_reasons.cpp) ----
  [[nodiscard]] Expected<> could_ever_start(const Claim& claim) const;
  [[nodiscard]] const std::string& never_of(const Line& line) const;
  /// `shortages` remembers what holds for a whole line, for the length of one request.
  [[nodiscard]] Outlook outlook_of(const Job& job, Shortages& shortages) const;
  [[nodiscard]] Outlook outlook_of(const Job& job, std::uint32_t claimant, const Line& line,
                                   Shortages& shortages) const;
  [[nodiscard]] Lack lack_of(const Line& line, Shortages& shortages) const;
  [[nodiscard]] std::string who_is_ahead(const Line& line, const Rank& rank,
                                         Shortages& shortages) const;
  [[nodiscard]] std::string never_of(const Job& job, int depth) const;
  [[nodiscard]] std::string reserved_room(const Claim& claim, JobId except) const;
  void add_outlook(const Job& job, const Caller& caller, Shortages& shortages,
                   pb::JobStatus& status) const;

  // ---- Users (scheduler_clients.cpp) ----
  void handle_request(Query query);
  std::optional<pb::Envelope> answer_at_once(Query& query);
  void cancel(Query query);
  void hold(Query query);
  void release(Query query);
  void stop_strays(JobId id, const Caller& caller);
  [[nodiscard]] std::optional<pb::Envelope> refuse_request(const Query& query) const;
  static pb::Envelope disk_full();
  void reply(const Query& query, pb::Envelope envelope);
  void park_or_ask(Query query, JobId id);
  void ask_store(Query query, JobId id);
  void park(Query query, JobId id);
  void uncharge(const Parked& parked);
  void drop_parked(JobId id, ConnectionId connection);
  void wake_queries(JobId id);

  // ---- New jobs (scheduler_submissions.cpp) ----
  pb::Envelope submit(const Caller& caller, pb::Submit request);
  [[nodiscard]] std::optional<pb::Envelope> refuse_job(const Caller& caller, const Job& job,
                                                       bool queue_anyway) const;
  [[nodiscard]] std::optional<pb::Envelope> refuse_bytes(const std::string& user,
                                                         std::size_t more) const;
  /// These keep each user's and each queue's counts of the unfinished jobs.
  void count_in(Job& job);
  void count_out(const Job& job);
  void count_priority(const Job& job, bool in);
  /// Follows a change of the settings, which say whose priority counts against other users.
  void review_priorities();
  static KeyOwner owner_of(const RequestKey& key);
  static Expected<RequestKey> request_key_of(const Caller& caller, const std::string& key);
  static std::optional<pb::Envelope> refuse_other_body(const Request& first,
                                                       std::uint64_t body_hash);
  void remember_request(const RequestKey& key, const Request& request);
  void forget_oldest_key_of(const KeyOwner& owner);
  void expire_request_keys();

  // ---- Pools (scheduler_pools.cpp) ----
  void feed(Query query);
  void charge_pool(const Job& job);
  void close_idle_pools();

  // ---- Output, input and further processes (scheduler_relay.cpp) ----
  static std::optional<pb::Envelope> refuse_relay(const pb::Envelope& request,
                                                  const pb::JobSpec& spec);
  bool relay_to_container(Query& query, Job& job);
  void detach_absent_readers();
  void relay(Node& node, Query query);

  // ---- Where tasks are reached (scheduler_endpoints.cpp) ----
  void add_addresses(const Job& job, Plan& plan);
  [[nodiscard]] std::uint32_t next_port(const Node& node);
  [[nodiscard]] std::vector<pb::Endpoint> endpoints_of(const Job& job) const;
  [[nodiscard]] pb::Envelope list_endpoints(const Caller& caller,
                                            const pb::ListEndpoints& request) const;
  static std::string registry_name(const Job& job);

  // ---- Listings (scheduler_listings.cpp) ----
  [[nodiscard]] pb::Envelope list_unfinished(const Query& query) const;
  [[nodiscard]] pb::Envelope list_nodes(const Caller& caller, const pb::ListNodes& request) const;
  [[nodiscard]] pb::Envelope stats(const Caller& caller) const;
  [[nodiscard]] pb::Envelope list_queues(const Caller& caller) const;
  [[nodiscard]] pb::NodeView view_of(const Node& node) const;

  // ---- Admins (scheduler_admin.cpp) ----
  pb::Envelope drain(const Caller& caller, const pb::Drain& request);
  pb::Envelope label(const pb::Label& request);
  pb::Envelope remove_node(const pb::RemoveNode& request);
  void back_up(Query query);

  // ---- After a restore (scheduler_adoption.cpp) ----
  /// Whether the node has yet to tell this store what it did after the backup.
  [[nodiscard]] bool is_unconfirmed(const Node& node) const;
  /// Those of them that are still waited for. Empty if there are none.
  [[nodiscard]] std::string unconfirmed_nodes() const;
  void adopt(Node& node, const pb::ContainerReport& report);
  Job* adopt_job(const pb::ContainerReport& report);
  void lift_needless_holds(const pb::NodeHello& hello);

  // ---- Attempts that were given up and have come back (scheduler_returns.cpp) ----
  void weigh_returns(JobId id);
  void cancel_ended(JobId id, Remembered& stored);
  void take(Recalled recalled);
  void decide_returns(JobId id, const std::vector<ContainerId>& attempts, const Remembered& stored);
  [[nodiscard]] bool may_exist(const pb::Attempt& attempt) const;
  void reinstate(Job& job, const Reinstatement& chosen);
  void conclude(ContainerId id);
  void stop_awaiting(const Node& node, ContainerId id);

  // ---- Nodes (scheduler_nodes.cpp) ----
  [[nodiscard]] std::optional<pb::Envelope> refuse_hello(const Peer& peer,
                                                         const pb::Envelope& envelope) const;
  void handle_hello(ConnectionId connection, Peer& peer, const pb::Envelope& envelope);
  void reconcile(Node& node, const pb::NodeHello& hello, bool same_instance);
  bool resume(Node& node, const pb::ContainerReport& report);
  void handle_node_message(Node& node, pb::Envelope envelope);
  void handle_report(Node& node, const pb::ContainerReport& report);
  void set_status(Node& node, const pb::NodeStatus& status);
  [[nodiscard]] std::size_t open_attempts_on(const Node& node) const;
  void lose_attempt(Node& node, Job& job, ContainerId id, const std::string& reason,
                    bool may_return = false);
  void doubt_attempt(Job& job, ContainerId id, std::string reason);
  void fence(Node& node, ContainerId id);
  void file_in(std::set<std::pair<Duration, std::string>>& nodes, Node& node);
  void cut_off(Node& node, std::string_view why);
  void give_up(Node& node, const std::string& reason, bool may_return);
  void check_silence();
  void send(Node& node, pb::Envelope envelope);
  void send_launch(Node& node, const Job& job, const pb::Attempt& attempt);
  void fail_oversized(ContainerId id);
  void send_stop(Node& node, ContainerId id, const pb::StopOrder& order);
  void send_stops(const Job& job, const pb::Attempt& attempt);

  Duration lost_after_;
  std::uint64_t max_pending_jobs_;
  std::size_t max_pending_bytes_;
  std::unique_ptr<PlacementPolicy> policy_;
  pb::ClusterRecord cluster_;
  pb::RestoreRecord restore_;  // Empty for a store that was never restored.
  Disk disk_ = Disk::ok;
  IndexedMap<JobId, Job> jobs_;
  std::map<std::string, Pending> pending_;                                        // By user.
  std::map<std::string, std::map<Priority, std::uint64_t>> priorities_by_queue_;  // Counts of jobs.
  std::set<JobId> urgent_;  // The jobs that have asked for a priority above 0.
  std::map<JobId, std::set<JobId>> dependents_;
  std::map<JobId, Duration>
      to_ask_again_;  // The jobs that the store is to be asked about, and when.
  GivenUpAttempts given_up_;
  std::map<std::string, std::set<JobId>> registry_;  // The jobs with ports, by "JOB.USER".
  std::uint64_t ports_given_ = 0;
  Shares shares_;
  Ledger ledger_;
  WaitQueue queue_;
  std::map<std::uint64_t, Reservation> reservations_;  // By serial.
  std::uint64_t last_reservation_ = 0;
  std::string search_from_;         // The node at which the next search for room to clear begins.
  std::size_t nodes_searched_ = 0;  // Since the last tick.
  std::size_t spares_taken_ = 0;    // Likewise.
  // What lines remember holds for one of these: of the nodes and settings, and of the reservations
  // too.
  std::uint64_t cluster_version_ = 1;
  std::uint64_t reservations_version_ = 1;
  mutable std::vector<Precedence> precedences_;
  mutable std::uint64_t precedences_version_ = 0;     // Of the shares and the queue together.
  mutable std::map<std::string, Lack> recent_lacks_;  // Only in a large cluster.
  bool has_personal_node_ = false;                    // One that runs a single user's jobs.
  IndexedMap<std::string, Node> nodes_;
  std::map<std::string, pb::NodeRecord> removed_nodes_;
  NodeSizes sizes_;
  std::unordered_map<ConnectionId, Peer> peers_;
  std::map<JobId, std::vector<Parked>> parked_;
  std::map<std::string, std::size_t> parked_bytes_;  // By user.
  Tokens tokens_;
  Statistics statistics_;
  std::map<JobId, Duration> pools_;     // The open ones, and when each last changed.
  std::map<JobId, Duration> attached_;  // Jobs with a reader, and when each one's was last seen.
  std::unordered_map<RequestKey, Request, RequestKeyHash> request_keys_;
  std::map<KeyOwner, std::deque<std::pair<Duration, RequestKey>>> request_key_ages_;
  std::uint64_t last_relay_id_ = 0;
  // Nodes by when they were last heard: those connected, and those not yet given up. One that is
  // connected is filed again only when it comes up as silent.
  std::set<std::pair<Duration, std::string>> online_;
  std::set<std::pair<Duration, std::string>> offline_;

  // ---- The event in hand ----
  Now now_;
  SchedulerStep step_;
  bool cluster_changed_ = false;
  std::set<JobId> changed_jobs_;
  std::set<JobId> finished_jobs_;
  std::set<ContainerId> oversized_;  // Attempts whose launch no frame can carry.
  std::set<JobId> jobs_to_tend_;     // Those whose executors need a look.
  std::set<std::string> opened_;     // The nodes that may have gained room.
  bool retry_all_ = false;           // Any line may be able to start, not only the fresh ones.
  bool preempt_all_ = false;
};

}  // namespace berth::core
