#pragma once

#include <deque>

#include "core/check/invariants.hpp"
#include "core/model/link.hpp"
#include "core/scheduler/scheduler.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {

/// A scheduler whose writes are synced at once. The test plays the clients and the nodes.
class SchedulerFixture : public testing::Test {
 protected:
  using Reports = std::vector<pb::ContainerReport>;

  struct Hello {
    std::string name;
    pb::NodeStatus status = machine(1);
    Reports containers;
    std::string instance = "first";
    std::string cluster_id;
    std::uint64_t epoch = 0;  ///< 0: above all earlier ones.
    core::Caller caller = kAdmin;
  };

  void TearDown() override {
    EXPECT_THAT(core::find_violations(store.records()), IsEmpty());
    check_consistency();
  }

  void check_consistency() const {
    if (HasFailure()) return;
    EXPECT_THAT(scheduler.find_inconsistencies(), IsEmpty());
  }

  void restart() {
    scheduler = restored();
    now.uptime = {};
  }

  void pass(Duration time) {
    now.uptime += time;
    now.wall_ms += time.count();
    apply(scheduler.on_tick(now));
  }

  /// Gives the scheduler the oldest answer of the store that was held back.
  void deliver_lookup() { apply(take_lookup()); }

  void reload() { apply(scheduler.on_settings(settings, now)); }

  // ---- Clients ----

  core::ConnectionId connect(const core::Caller& caller) {
    const core::ConnectionId connection{++last_connection_};
    scheduler.on_connected(connection, caller);
    return connection;
  }

  void deliver(core::ConnectionId connection, pb::Envelope envelope) {
    if (envelope.protocol() == 0) envelope.set_protocol(pb::PROTOCOL_CURRENT);
    apply(scheduler.on_message(connection, std::move(envelope), now));
  }

  void deliver_together(std::vector<core::Scheduler::Message> messages) {
    for (auto& message : messages) message.envelope.set_protocol(pb::PROTOCOL_CURRENT);
    apply(scheduler.on_messages(std::move(messages), now));
  }

  /// What was sent on the connection since the last look.
  std::vector<pb::Envelope> received(core::ConnectionId connection) {
    return std::exchange(sent_[connection], {});
  }

  pb::Envelope ask(pb::Envelope request, const core::Caller& caller = kAlice) {
    const auto connection = connect(caller);
    deliver(connection, std::move(request));
    apply(scheduler.on_disconnected(connection, now));
    return only(received(connection));
  }

  static pb::Envelope submission(pb::JobSpec spec) {
    pb::Envelope request;
    *request.mutable_submit()->mutable_spec() = std::move(spec);
    return request;
  }

  static pb::Envelope waiting_for(std::uint64_t job) {
    pb::Envelope request;
    request.mutable_show_job()->set_job(job);
    request.mutable_show_job()->set_wait(true);
    return request;
  }

  std::uint64_t submit(pb::JobSpec spec, const core::Caller& caller = kAlice) {
    const auto reply = ask(submission(std::move(spec)), caller);
    if (!reply.has_submitted()) throw std::runtime_error(reply.failure().message());
    return reply.submitted().job();
  }

  pb::JobView show(std::uint64_t job, const core::Caller& caller = kAlice) {
    pb::Envelope request;
    request.mutable_show_job()->set_job(job);
    request.mutable_show_job()->set_max_tasks(10);
    const auto reply = ask(request, caller);
    if (!reply.has_job_view()) throw std::runtime_error(reply.failure().message());
    return reply.job_view();
  }

  pb::State state(std::uint64_t job) { return show(job).status().state(); }
  std::string why(std::uint64_t job) { return show(job).status().reason(); }

  pb::Envelope cancel(std::uint64_t job, const core::Caller& caller = kAlice,
                      pb::Cancel::Manner manner = pb::Cancel::TERMINATE) {
    pb::Envelope request;
    request.mutable_cancel()->set_job(job);
    request.mutable_cancel()->set_manner(manner);
    return ask(request, caller);
  }

  // ---- Nodes ----

  /// Says hello on a new connection, which `link` then gives for the name.
  core::ConnectionId join(const Hello& node) {
    pb::Envelope envelope;
    auto& hello = *envelope.mutable_node_hello();
    hello.set_name(node.name);
    hello.set_instance(node.instance);
    hello.set_cluster_id(node.cluster_id);
    *hello.mutable_status() = node.status;
    hello.mutable_containers()->Add(node.containers.begin(), node.containers.end());
    const auto connection = connect(node.caller);
    core::Link fresh(connection, node.epoch != 0 ? node.epoch : ++last_epoch_);
    deliver(connection, fresh.send(envelope).envelope);
    if (!closed.contains(connection)) links_.insert_or_assign(node.name, fresh);
    return connection;
  }

  core::Link& link(const std::string& node) { return links_.at(node); }

  void leave(const std::string& node) {
    apply(scheduler.on_disconnected(link(node).connection(), now));
  }

  void say(const std::string& node, pb::Envelope envelope) {
    deliver(link(node).connection(), link(node).send(std::move(envelope)).envelope);
  }

  static pb::ContainerReport running(const pb::Assignment& held) {
    pb::ContainerReport made;
    *made.mutable_assignment() = held;
    made.mutable_process()->set_pid(4242);
    return made;
  }

  static pb::ContainerReport ended(const pb::Assignment& held, pb::ContainerResult result) {
    pb::ContainerReport made;
    *made.mutable_assignment() = held;
    *made.mutable_result() = std::move(result);
    return made;
  }

  static pb::Envelope reporting(pb::ContainerReport report) {
    pb::Envelope envelope;
    *envelope.mutable_container_report() = std::move(report);
    return envelope;
  }

  void start(const std::string& node, const pb::Assignment& held) {
    say(node, reporting(running(held)));
  }

  void finish(const std::string& node, const pb::Assignment& held,
              pb::ContainerResult result = exited(0)) {
    say(node, reporting(ended(held, std::move(result))));
  }

  /// The launches that the node was sent since the last look.
  std::vector<pb::Assignment> launches(const std::string& node) {
    std::vector<pb::Assignment> found;
    for (const auto& envelope : received(link(node).connection())) {
      if (envelope.has_launch()) found.push_back(envelope.launch().assignment());
    }
    return found;
  }

  /// All that the node was sent since the last look, such as "launch 1.0.0.1 gpu0".
  std::vector<std::string> orders(const std::string& node) {
    std::vector<std::string> lines;
    for (const auto& envelope : received(link(node).connection())) {
      if (!envelope.has_welcome() && !envelope.has_drained_devices())
        lines.push_back(summary(envelope));
    }
    return lines;
  }

  core::SchedulerSettings settings;
  std::unique_ptr<core::PlacementPolicy> (*make_policy)() = core::make_best_fit;
  MemoryStore store = MemoryStore::for_scheduler();
  core::Scheduler scheduler = restored();
  core::Now now{.wall_ms = 1'700'000'000'000};
  std::set<core::ConnectionId> closed;
  bool holds_lookups = false;
  /// A test with thousands of jobs turns this off, and is then checked only at its end.
  bool checks_each_event = true;
  std::deque<core::Lookup> late_lookups;

 private:
  core::SchedulerStep take_lookup() {
    core::Lookup lookup = std::move(late_lookups.at(0));
    late_lookups.pop_front();
    return scheduler.on_lookup(std::move(lookup), now);
  }

  [[nodiscard]] core::Scheduler restored() const {
    return must(core::Scheduler::load(settings, make_policy(), store.live_records()));
  }

  static std::string summary(const pb::Envelope& envelope) {
    const auto name = [](const pb::ContainerRef& ref) { return to_string(core::id_of(ref)); };
    if (envelope.has_result_stored()) return "stored " + name(envelope.result_stored());
    if (envelope.has_stop()) {
      const auto& order = envelope.stop().order();
      return fmt::format("stop {} signal {} grace {}", name(envelope.stop().container()),
                         order.signal(), order.has_grace_ms() ? order.grace_ms() : -1);
    }
    if (!envelope.has_launch()) return envelope.ShortDebugString();
    std::string line = "launch " + name(envelope.launch().assignment().container());
    for (const auto& device : envelope.launch().assignment().devices()) line += ' ' + device.id();
    return line;
  }

  void apply(const core::SchedulerStep& first) {
    for (std::deque steps{first}; !steps.empty(); steps.pop_front()) {
      if (checks_each_event) check_consistency();
      const auto& step = steps.front();
      store.commit(step.writes);
      for (const auto& close : actions_of<core::Close>(step)) closed.insert(close.connection);
      auto sends = actions_of<core::Send>(step);
      for (const auto& query : actions_of<core::Query>(step)) {
        const auto answer = core::answer(store, query);
        if (const auto* route = std::get_if<core::OutputRoute>(&answer)) {
          steps.push_back(scheduler.on_output_route(*route, now));
        } else if (const auto* lookup = std::get_if<core::Lookup>(&answer)) {
          late_lookups.push_back(*lookup);
          if (!holds_lookups) steps.push_back(take_lookup());
        } else {
          sends.push_back(std::get<core::Send>(answer));
        }
      }
      for (const auto& question : actions_of<core::Question>(step)) {
        late_lookups.push_back(core::answer(store, question));
        if (!holds_lookups) steps.push_back(take_lookup());
      }
      for (auto& send : sends) sent_[send.connection].push_back(std::move(send.envelope));
    }
  }

  std::map<core::ConnectionId, std::vector<pb::Envelope>> sent_;
  std::map<std::string, core::Link> links_;
  std::uint64_t last_connection_ = 0;
  std::uint64_t last_epoch_ = 0;
};

}  // namespace berth::test
