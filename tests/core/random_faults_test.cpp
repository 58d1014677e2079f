// The real scheduler and real nodes, joined by a network and disks that misbehave.

#include <deque>

#include "core/invariants.hpp"
#include "core/job_spec.hpp"
#include "core/node/node.hpp"
#include "core/scheduler/scheduler.hpp"
#include "state/group_commit.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using namespace core;
using namespace std::chrono_literals;

constexpr Duration kLostAfter = 20s;
constexpr std::size_t kJobs = 40;

/// What lies between a state machine and the world. A crash leaves only the store.
template <class Action>
struct Daemon {
  MemoryStore store;
  state::GroupCommit<Action> commits;
  Writes syncing;
  std::deque<Action> released;
  Duration uptime{0};

  [[nodiscard]] Now now() const { return {1, uptime}; }
  void add(Step<Action> step) { take(commits.add(std::move(step))); }

  void sync() {
    if (syncing.empty()) return;
    store.commit(std::exchange(syncing, {}));
    EXPECT_THAT(find_violations(store.records()), IsEmpty());
    take(commits.on_synced());
  }

  void crash(bool write_landed) {
    if (write_landed) store.commit(syncing);
    *this = {.store = std::move(store)};
  }

  void take(Step<Action> work) {
    if (!work.writes.empty()) syncing = std::move(work.writes);
    std::ranges::move(work.actions, std::back_inserter(released));
  }
};

template <class T>
T pop(std::deque<T>& queue) {
  T first = std::move(queue.front());
  queue.pop_front();
  return first;
}

/// A message, or with none the news that the connection has closed.
struct Packet {
  ConnectionId connection{};
  std::optional<pb::Envelope> envelope;
};

struct Host {
  NodeSettings settings;
  Daemon<NodeAction> daemon;
  std::unique_ptr<Node> node;
  ConnectionId connection{};  // Zero while it has none.
  Duration unreachable_for{0};
  std::deque<Packet> inbox;
  std::deque<Packet> outbox;
  std::map<ContainerId, Evidence> containers;  // The folders and the kernel.
  std::set<ContainerId> watched;
  std::deque<ContainerId> news;  // Containers that the node has yet to look at.
};

class Cluster {
 public:
  explicit Cluster(std::uint64_t seed) : random_(seeded(seed)), hosts_(2) {
    restart_scheduler();
    for (int i = 0; Host & host : hosts_) {
      host.settings = {fmt::format("node-{}", ++i), "first", "boot", machine(0), {"static"}};
      restart(host);
    }
  }

  void run() {
    for (int i = 0; i < 6000; ++i) {
      work();
      if (one_in(40)) inject_fault();
    }
    for (int i = 0; i < 100'000 && !at_rest(); ++i) work();
    ASSERT_TRUE(at_rest());
    check_outcomes();
  }

  /// All that the daemons logged.
  [[nodiscard]] const std::string& log() const { return log_; }

 private:
  bool one_in(std::uint64_t n) { return random_() % n == 0; }
  Host& any_host() { return hosts_[random_() % hosts_.size()]; }

  void work() {
    Host& host = any_host();
    if (one_in(4)) daemon_.sync();
    if (one_in(3)) host.daemon.sync();
    if (!daemon_.released.empty()) perform(pop(daemon_.released));
    if (!host.daemon.released.empty()) perform(host, pop(host.daemon.released));
    if (one_in(2) && !host.outbox.empty()) to_scheduler(pop(host.outbox));
    if (one_in(2) && !host.inbox.empty()) to_node(host, pop(host.inbox));
    if (one_in(2) && !host.news.empty()) look_at(host, pop(host.news));
    if (one_in(4)) dial(host);
    if (one_in(20)) {
      host.daemon.add(host.node->on_discovery(discovery({gpu("gpu0", 0), gpu("gpu1", 1)})));
    }
    if (one_in(15) && !host.containers.empty()) {
      const auto position = static_cast<int>(random_() % host.containers.size());
      end(host, std::next(host.containers.begin(), position)->first, exited(one_in(3) ? 42 : 0));
    }
    if (one_in(100)) submit();
    if (one_in(60)) tick();
  }

  void inject_fault() {
    Host& host = any_host();
    auto& packets = one_in(2) ? host.inbox : host.outbox;
    if (one_in(8)) restart_scheduler();
    if (one_in(6)) restart(host);
    if (one_in(30)) reboot(host);
    if (one_in(8)) hang_up(host);
    if (one_in(6)) cancel();
    if (one_in(50)) {
      host.unreachable_for = kLostAfter + 2s;
      hang_up(host);
    }
    if (packets.empty() || !packets.front().envelope) return;
    if (one_in(2)) {
      packets.pop_front();
    } else {
      packets.push_back(packets.front());
    }
  }

  void tick() {
    daemon_.uptime += 1s;
    daemon_.add(scheduler_->on_tick(daemon_.now()));
    for (Host& host : hosts_) {
      host.unreachable_for -= 1s;
      host.daemon.uptime += 1s;
      host.daemon.add(host.node->on_tick(host.daemon.now()));
    }
  }

  // ---- Clients ----

  void request(pb::Envelope envelope) {
    const ConnectionId connection{++last_connection_};
    envelope.set_protocol(pb::PROTOCOL_CURRENT);
    scheduler_->on_connected(connection, kAlice);
    daemon_.add(scheduler_->on_message(connection, std::move(envelope), daemon_.now()));
  }

  /// A submission is repeated until it is acknowledged.
  void submit() {
    const auto key = std::min(acknowledged_.size(), kJobs - 1);
    const std::vector<std::int64_t> amounts{0, 1000, 3000, 7000, kWhole, 2 * kWhole};
    const auto amount = amounts[random_() % amounts.size()];
    pb::Envelope envelope;
    envelope.set_request_id(key);
    auto& submit = *envelope.mutable_submit();
    *submit.mutable_spec() = gpu_job(amount, (key % 3) + 1, key % 2);
    submit.set_request_key(std::to_string(key));
    submit.set_queue_anyway(true);
    request(envelope);
  }

  void cancel() {
    pb::Envelope envelope;
    envelope.mutable_cancel()->set_job(acknowledged_.size() - (random_() % 3));
    request(envelope);
  }

  // ---- The network ----

  void dial(Host& host) {
    if (host.connection != ConnectionId{} || host.unreachable_for > 0s) return;
    host.connection = ConnectionId{++last_connection_};
    open_[host.connection] = &host;
    scheduler_->on_connected(host.connection, kAdmin);
    host.daemon.add(host.node->on_connected(host.connection, host.daemon.now()));
  }

  void hang_up(const Host& host) { close(host.connection); }

  void close(ConnectionId connection) {
    const auto entry = open_.extract(connection);
    if (!entry) return;
    entry.mapped()->inbox.push_back({connection, {}});
    // A dead peer may go unnoticed until its silence is.
    if (!one_in(4)) entry.mapped()->outbox.push_back({connection, {}});
  }

  void to_scheduler(const Packet& packet) {
    daemon_.add(packet.envelope
                    ? scheduler_->on_message(packet.connection, *packet.envelope, daemon_.now())
                    : scheduler_->on_disconnected(packet.connection, daemon_.now()));
  }

  static void to_node(Host& host, const Packet& packet) {
    if (packet.envelope) {
      host.daemon.add(
          host.node->on_message(packet.connection, *packet.envelope, host.daemon.now()));
    } else {
      host.node->on_disconnected(packet.connection);
      if (host.connection == packet.connection) host.connection = {};
    }
  }

  // ---- The scheduler ----

  void restart_scheduler() {
    daemon_.crash(one_in(2));
    for (const Host& host : hosts_) hang_up(host);
    scheduler_ = std::make_unique<Scheduler>(
        must(Scheduler::restore({kLostAfter}, make_best_fit(), daemon_.store.live_records())));
  }

  void perform(const SchedulerAction& action) {
    if (const auto* closing = std::get_if<Close>(&action)) close(closing->connection);
    if (const auto* entry = std::get_if<Log>(&action)) log_ += entry->text + '\n';
    const auto* send = std::get_if<Send>(&action);
    if (send == nullptr) return;
    if (send->envelope.has_submitted()) {
      const auto job = send->envelope.submitted().job();
      EXPECT_EQ(acknowledged_.emplace(send->envelope.request_id(), job).first->second, job);
    } else if (open_.contains(send->connection)) {
      open_.at(send->connection)->inbox.push_back({send->connection, send->envelope});
    }
  }

  // ---- A node's machine ----

  void restart(Host& host) {
    host.daemon.crash(one_in(2));
    hang_up(host);
    host.connection = {};
    host.watched.clear();
    host.news.clear();
    std::vector<Evidence> evidence;
    evidence.reserve(host.containers.size());
    for (const auto& [id, found] : host.containers) evidence.push_back(found);
    NodeStep first;
    host.node =
        std::make_unique<Node>(host.settings, host.daemon.store.live_records(), evidence, first);
    host.daemon.add(std::move(first));
  }

  void reboot(Host& host) {
    host.settings.boot_id += '+';
    std::erase_if(host.containers, [](const auto& entry) { return !entry.second.exit; });
    restart(host);
  }

  void perform(Host& host, const NodeAction& action) {
    if (const auto* send = std::get_if<Send>(&action)) {
      if (open_.contains(send->connection))
        host.outbox.push_back({send->connection, send->envelope});
    } else if (const auto* closing = std::get_if<Close>(&action)) {
      close(closing->connection);
    } else if (const auto* entry = std::get_if<Log>(&action)) {
      log_ += entry->text + '\n';
    } else if (const auto* starting = std::get_if<StartContainer>(&action)) {
      start(host, starting->launch.assignment());
    } else if (const auto* watch = std::get_if<WatchContainer>(&action)) {
      host.watched.insert(watch->id);
      host.news.push_back(watch->id);
    } else if (const auto* stop = std::get_if<StopContainer>(&action)) {
      end(host, stop->id, ended_as(pb::ContainerResult::STOPPED));
    } else if (const auto* retire = std::get_if<RetireContainer>(&action)) {
      const auto folder = host.containers.extract(retire->id);
      EXPECT_FALSE(folder && folder.mapped().processes_alive) << to_string(retire->id);
    }
  }

  void start(Host& host, const pb::Assignment& held) {
    const ContainerId id = id_of(held);
    EXPECT_TRUE(started_.insert(id).second) << to_string(id) << " started twice";
    host.containers[id] = {id, true, true, Manifest{held, host.settings.boot_id, {}}};
    host.watched.insert(id);
    host.news.push_back(id);
    std::map<std::string, std::int64_t> in_use;
    for (const auto& [other, found] : host.containers) {
      if (!found.processes_alive || !found.manifest) continue;
      for (const auto& device : found.manifest->assignment.devices()) {
        EXPECT_LE(in_use[device.id()] += device.share(), kWhole) << "starting " << to_string(id);
      }
    }
  }

  void end(Host& host, ContainerId id, const pb::ContainerResult& result) {
    const auto found = host.containers.find(id);
    if (found == host.containers.end() || !found->second.shim_alive) return;
    found->second.shim_alive = found->second.processes_alive = false;
    found->second.exit = true_results_[id] = result;
    if (host.watched.contains(id)) host.news.push_back(id);
  }

  static void look_at(Host& host, ContainerId id) {
    const auto found = host.containers.find(id);
    if (found == host.containers.end()) return;
    host.daemon.add(found->second.shim_alive ? host.node->on_started(id, {})
                                             : host.node->on_shim_gone(found->second));
  }

  // ---- The verdict ----

  [[nodiscard]] bool at_rest() const {
    return acknowledged_.size() == kJobs && daemon_.store.records("live/status/").empty() &&
           std::ranges::all_of(hosts_, [](const Host& host) {
             return host.containers.empty() && host.daemon.store.records("live/container/").empty();
           });
  }

  void check_outcomes() const {
    for (const auto& [key, job] : acknowledged_) EXPECT_EQ(job, key + 1);
    const auto finished = daemon_.store.records(state::kFinishedStatusPrefix);
    EXPECT_THAT(finished, SizeIs(kJobs));
    for (const auto& record : finished) {
      EXPECT_EQ(ended_tasks(record.job_status()), ((record.job_status().id() - 1) % 3) + 1);
    }
    for (const auto& record : daemon_.store.records("done/task/")) {
      for (const auto& attempt : record.task().attempts()) check_result(attempt);
    }
    EXPECT_GT(true_results_.size(), kJobs);
  }

  /// Only a node's silence may keep a container's true result from its job.
  void check_result(const pb::Attempt& attempt) const {
    const auto& result = attempt.result();
    if (result.reason().find("was silent") != std::string::npos) return;
    const auto truth = true_results_.find(id_of(attempt.assignment()));
    if (truth == true_results_.end()) {
      EXPECT_NE(result.outcome(), pb::ContainerResult::EXITED) << attempt.ShortDebugString();
    } else {
      EXPECT_EQ(result.outcome(), truth->second.outcome()) << attempt.ShortDebugString();
      EXPECT_EQ(result.exit_code(), truth->second.exit_code()) << attempt.ShortDebugString();
    }
  }

  std::mt19937_64 random_;
  Daemon<SchedulerAction> daemon_{.store = MemoryStore::for_scheduler()};
  std::unique_ptr<Scheduler> scheduler_;
  std::vector<Host> hosts_;
  std::map<ConnectionId, Host*> open_;
  std::uint64_t last_connection_ = 0;
  std::map<std::uint64_t, std::uint64_t> acknowledged_;  // Job ids by request key.
  std::set<ContainerId> started_;
  std::map<ContainerId, pb::ContainerResult> true_results_;
  std::string log_;
};

/// BERTH_FAULT_SEEDS=N runs more seeds.
TEST(RandomFaults, NoDeviceHasTwoOwnersNoAttemptStartsTwiceAndEveryJobEnds) {
  const char* wanted = std::getenv("BERTH_FAULT_SEEDS");
  const auto seeds = must(parse_count(wanted != nullptr ? wanted : "20", 1'000'000));
  std::set<std::string> unreached{"adopting it",
                                  "has ended; reporting",
                                  "never started",
                                  "the node rebooted",
                                  "its containers are lost",
                                  "a message from it was lost",
                                  "it connected again",
                                  "it is silent",
                                  " cancelled"};
  for (std::uint64_t seed = 1; seed <= seeds && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Cluster cluster(seed);
    cluster.run();
    std::erase_if(unreached, [&](const std::string& words) {
      return cluster.log().find(words) != std::string::npos;
    });
  }
  EXPECT_THAT(unreached, IsEmpty()) << "the faults no longer lead to every kind of recovery";
}

}  // namespace
}  // namespace berth::test
