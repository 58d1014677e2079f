// Each line of the input is the life of one cluster, whose users and nodes send the real scheduler
// valid and nearly valid messages. It must not crash or throw, must keep the store's invariants,
// must store no number out of bounds, and must be able to start from whatever it has stored.

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <deque>
#include <map>

#include "core/check/invariants.hpp"
#include "core/model/link.hpp"
#include "core/repair/restore.hpp"
#include "core/scheduler/scheduler.hpp"
#include "state/memory_store.hpp"
#include "tests/fuzz/mutation.hpp"
#include "tests/fuzz/target.hpp"

namespace berth::fuzz {
namespace {

constexpr int kSteps = 120;
constexpr std::size_t kMaxLines = 50;

constexpr std::array kJobs{
    R"(groups { command: "a" resources { devices { kind: "gpu" amount: 10000 } } }
       retries: 1 time_limit_ms: 60000 console { terminal { rows: 24 columns: 80 } })",
    R"(groups { command: "a" count: 3 max_running: 2
                resources { memory_bytes: 1048576 devices { kind: "gpu" amount: 5000 }
                            counted { name: "seats" text: "1" } } })",
    R"(groups { command: "a" count: 2 apart: "node"
                resources { devices { kind: "gpu" amount: 20000 spread: true } } }
       gang: true retries: 1 priority: 5 queue: "own")",
    R"(groups { command: "a" count: 3 executors: 1 resources { counted { name: "disk" text: "1" } } }
       executors { count: 2 resources { counted { name: "disk" text: "2" } } })",
    R"(groups { name: "map" command: "a" count: 3 executors: 1
                resources { cpu: 10000 devices { kind: "gpu" amount: 5000 } } }
       groups { name: "sum" command: "a" count: 2 executors: 1 after: "map" barrier: true }
       executors { count: 2 resources { cpu: 20000 memory_bytes: 4194304
                                        devices { kind: "gpu" amount: 10000 } } })",
    R"(groups { executors: 1 } executors { resources { profile: "small" } } pool {})",
    R"(groups { name: "chief" command: "a" listens: true }
       groups { name: "ps" command: "a" listens: true duty: SERVER }
       gang: true training { framework: "tensorflow" })",
    R"(groups { command: "a" resources { profile: "small" constraint: "node == a" } }
       after_ok: 1 hold: true)"};

/// Their ids are set to those of a job and a container that exist.
constexpr std::array kRequests{R"(show_job { max_tasks: 5 })",
                               R"(show_job { wait: true })",
                               R"(list_jobs { limit: 5 search: "a" })",
                               R"(list_jobs { limit: 5 finished: true })",
                               R"(cancel {})",
                               R"(hold_job {})",
                               R"(release { force: true })",
                               R"(feed { tasks { command: "a" } tasks { command: "b" } })",
                               R"(read_events { follow: true })",
                               R"(read_output { container {} })",
                               R"(read_files { container {} })",
                               R"(send_input { container {} bytes: "a" window { rows: 1 } })",
                               R"(exec { container {} session: 1 command: "a" })",
                               R"(list_nodes { limit: 1 })",
                               R"(list_endpoints {})",
                               R"(list_queues {})",
                               R"(list_usage {})",
                               R"(get_stats {})",
                               R"(drain { node: "a" device: "gpu0" })",
                               R"(drain { node: "a" resume: true })",
                               R"(label { node: "b" set { key: "rack" value: "1" } })",
                               R"(remove_node { name: "b" force: true })",
                               R"(add_token { valid_ms: 1000
         digest: "0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef" })"};

constexpr const char* kStatus = R"(
  cpu: 80000 memory_bytes: 1073741824 allow_root_jobs: true
  counted { name: "disk" text: "8" } incidents { at: 1 }
  devices { id: "gpu0" kind: "gpu" healthy: true memory_mib: 1024 utilization_percent: 1 }
  devices { id: "gpu1" kind: "gpu" healthy: true memory_mib: 1024 numa_node: 0 }
  devices { id: "gpu2" kind: "gpu" healthy: true memory_mib: 1024 numa_node: 1 }
  topologies { devices: ["gpu0", "gpu1", "gpu2"] links: ["NV2", "PIX", "SYS"] })";

template <class Parsed>
Parsed parsed(const char* text) {
  static std::map<const char*, Parsed> known;
  const auto [entry, is_new] = known.try_emplace(text);
  require(!is_new || google::protobuf::TextFormat::ParseFromString(text, &entry->second),
          "the templates are valid");
  return entry->second;
}

core::SchedulerSettings settings() {
  core::SchedulerSettings made{.lost_after = std::chrono::seconds(20)};
  made.sharing.resources = {{"disk", {}}, {"seats", {.total = 4}}};
  made.sharing.profiles["small"].set_cpu(kWhole);
  made.sharing.queues = {{.name = "default"}, {.name = "own"}};
  made.sharing.queues.back().guarantee["gpu"] = {4 * kWhole};
  made.sharing.preemption.enabled = true;
  return made;
}

void check_numbers(Message& part) {
  const auto* type = part.GetDescriptor();
  for (int i = 0; i < type->field_count(); ++i) {
    const FieldDescriptor* field = type->field(i);
    if (field->is_repeated() || field->cpp_type() != FieldDescriptor::CPPTYPE_INT64) continue;
    const std::int64_t value = part.GetReflection()->GetInt64(part, field);
    require(value >= 0 && value <= kMaxBytes, (field->full_name() + " is bounded").c_str());
  }
}

class Cluster {
 public:
  explicit Cluster(std::string_view input) : choices_(input) {}

  void live() {
    start();
    for (int step = 0; step < kSteps; ++step) {
      Node& node = choices_.among(nodes_);
      const std::size_t choice = choices_.below(100);
      if (choice < 30) {
        submit();
      } else if (choice < 50) {
        ask(some_request());
      } else if (choice < 82) {
        report(node);
      } else if (choice < 87) {
        pb::Envelope message;
        *message.mutable_node_status() = parsed<pb::NodeStatus>(kStatus);
        say(node, varied(std::move(message)));
      } else if (choice < 92) {
        join(node);
      } else if (choice < 98) {
        pass(std::chrono::seconds(choices_.one_in(4) ? 25 : 2));
      } else {
        if (choices_.one_in(2)) restore();
        start();
      }
    }
    check_store();
    start();
  }

 private:
  struct Node {
    std::string name;
    std::optional<core::Link> link;
    std::vector<pb::ContainerReport> containers;
  };

  /// Of the body alone, since the link would drop a message with another header.
  pb::Envelope varied(pb::Envelope envelope) {
    const auto& reflection = *pb::Envelope::GetReflection();
    const auto* body = pb::Envelope::GetDescriptor()->FindFieldByNumber(envelope.body_case());
    for (std::size_t left = choices_.below(3); left > 0; --left)
      mutate(*reflection.MutableMessage(&envelope, body), choices_);
    return envelope;
  }

  void start() {
    auto restored = core::Scheduler::load(
        settings(), choices_.one_in(2) ? core::make_best_fit() : core::make_packer(),
        store_.live_records());
    require(restored.has_value(), "the scheduler starts from what it has stored");
    scheduler_.emplace(std::move(*restored));
    now_.uptime = {};
    for (Node& node : nodes_) node.link.reset();
    for (Node& node : nodes_) join(node);
    if (backup_.empty()) backup_ = store_.records();
  }

  /// From a backup that is older than the jobs, so that they are adopted from the nodes' reports.
  void restore() {
    check_store();
    const auto plan =
        core::plan_restore(backup_, store_.records("live/cluster").at(0).cluster(), now_.wall_ms);
    require(plan.has_value(), "what was stored can be restored");
    core::Writes writes;
    for (const pb::Record& record : plan->records) core::put(writes) = record;
    store_ = {};
    store_.commit(writes);
    was_restored_ = true;
  }

  void check_store() {
    std::vector<pb::Record> records = store_.records();
    for (const std::string& violation : core::find_violations(records)) {
      // An adopted container holds what its node says, also where that is too much.
      if (was_restored_ && (violation.starts_with("device") || violation.starts_with("container")))
        continue;
      require(false, ("no invariant is broken, but " + violation).c_str());
    }
    for (pb::Record& record : records) visit_parts(record, check_numbers);
  }

  void pass(Duration time) {
    now_.uptime += time;
    now_.wall_ms += time.count();
    pb::Envelope heartbeat;
    heartbeat.mutable_heartbeat();
    say(choices_.among(nodes_), heartbeat);
    apply(scheduler_->on_tick(now_));
  }

  core::ConnectionId connect(const core::Caller& caller) {
    scheduler_->on_connected(core::ConnectionId{++last_connection_}, caller);
    return core::ConnectionId{last_connection_};
  }

  void ask(pb::Envelope request) {
    static const std::array<core::Caller, 3> callers{
        {{1000, 1000, false, "ann"}, {1001, 1001, false, "bob"}, {0, 0, true, "root"}}};
    const auto connection = connect(choices_.among(callers));
    request.set_protocol(pb::PROTOCOL_CURRENT);
    apply(scheduler_->on_message(connection, varied(std::move(request)), now_));
    if (choices_.one_in(2)) apply(scheduler_->on_disconnected(connection, now_));
  }

  void submit() {
    pb::Envelope request;
    *request.mutable_submit()->mutable_spec() = parsed<pb::JobSpec>(choices_.among(kJobs));
    request.mutable_submit()->set_queue_anyway(choices_.one_in(2));
    ask(std::move(request));
  }

  pb::Envelope some_request() {
    auto request = parsed<pb::Envelope>(choices_.among(kRequests));
    const std::uint64_t job = last_job_ - choices_.below(std::min<std::size_t>(last_job_ + 1, 12));
    const auto& containers = choices_.among(nodes_).containers;
    visit_parts(request, [&](Message& part) {
      if (const auto* field = part.GetDescriptor()->FindFieldByName("job"))
        part.GetReflection()->SetUInt64(&part, field, job);
      if (part.GetDescriptor() == pb::ContainerRef::descriptor() && !containers.empty())
        part.CopyFrom(choices_.among(containers).assignment().container());
    });
    return request;
  }

  void join(Node& node) {
    pb::Envelope message;
    pb::NodeHello& hello = *message.mutable_node_hello();
    hello.set_name(node.name);
    hello.set_instance("first");
    *hello.mutable_status() = parsed<pb::NodeStatus>(kStatus);
    hello.mutable_containers()->Add(node.containers.begin(), node.containers.end());
    const auto connection = connect({0, 0, true, "root"});
    node.link.emplace(connection, last_connection_);
    say(node, varied(std::move(message)));
  }

  void say(Node& node, pb::Envelope message) {
    if (!node.link) return;
    core::Send sent = node.link->send(std::move(message));
    apply(scheduler_->on_message(sent.connection, std::move(sent.envelope), now_));
  }

  /// A container starts, loses a device or ends.
  void report(Node& node) {
    if (node.containers.empty()) return;
    pb::ContainerReport& container = choices_.among(node.containers);
    if (!container.has_process()) {
      container.mutable_process()->set_started_at(now_.wall_ms);
    } else if (choices_.one_in(8)) {
      container.add_released("gpu0");
    } else {
      pb::ContainerResult& result = *container.mutable_result();
      result.set_outcome(choices_.one_in(2)
                             ? pb::ContainerResult::EXITED
                             : static_cast<pb::ContainerResult::Outcome>(
                                   choices_.below(pb::ContainerResult::Outcome_ARRAYSIZE)));
      result.set_exit_code(choices_.one_in(4) ? 1 : 0);
      result.set_ended_at(now_.wall_ms);
    }
    pb::Envelope message;
    *message.mutable_container_report() = container;
    message.mutable_container_report()->clear_outline();
    say(node, varied(std::move(message)));
  }

  void receive(const core::Send& send) {
    const pb::Envelope& message = send.envelope;
    last_job_ = std::max(last_job_, message.submitted().job());
    for (Node& node : nodes_) {
      if (!node.link || node.link->connection() != send.connection) continue;
      const auto id = core::id_of(message.has_launch() ? message.launch().assignment().container()
                                                       : message.result_stored());
      std::erase_if(node.containers, [&](const pb::ContainerReport& container) {
        return core::id_of(container.assignment()) == id;
      });
      if (!message.has_launch()) continue;
      *node.containers.emplace_back().mutable_assignment() = message.launch().assignment();
      *node.containers.back().mutable_outline() = message.launch().outline();
    }
  }

  void apply(core::SchedulerStep first) {
    std::deque<core::SchedulerStep> steps;
    for (steps.push_back(std::move(first)); !steps.empty(); steps.pop_front()) {
      store_.commit(steps.front().writes);
      for (const std::string& found : scheduler_->find_inconsistencies())
        require(false, found.c_str());
      for (const auto& action : steps.front().actions) {
        if (const auto* send = std::get_if<core::Send>(&action)) receive(*send);
        if (const auto* question = std::get_if<core::Question>(&action))
          steps.push_back(scheduler_->on_lookup(core::answer(store_, *question), now_));
        const auto* query = std::get_if<core::Query>(&action);
        if (query == nullptr) continue;
        core::Answer answer = core::answer(store_, *query);
        if (auto* route = std::get_if<core::OutputRoute>(&answer))
          steps.push_back(scheduler_->on_output_route(std::move(*route), now_));
        if (auto* lookup = std::get_if<core::Lookup>(&answer))
          steps.push_back(scheduler_->on_lookup(std::move(*lookup), now_));
      }
    }
  }

  Choices choices_;
  state::MemoryStore store_ = state::MemoryStore::for_scheduler();
  std::vector<pb::Record> backup_;
  bool was_restored_ = false;
  std::optional<core::Scheduler> scheduler_;
  core::Now now_{.wall_ms = 1'700'000'000'000};
  std::array<Node, 2> nodes_{{{"a"}, {"b"}}};
  std::uint64_t last_connection_ = 0;
  std::uint64_t last_job_ = 0;
};

}  // namespace

void try_input(std::string_view input) {
  for (std::size_t lines = 0; !input.empty() && lines < kMaxLines; ++lines) {
    const std::string_view line = input.substr(0, input.find('\n'));
    input.remove_prefix(std::min(input.size(), line.size() + 1));
    Cluster(line).live();
  }
}

}  // namespace berth::fuzz
