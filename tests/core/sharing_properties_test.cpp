// Random clusters, queues and jobs. What must hold is checked on what the nodes were told to run.

#include "core/scheduler/claim.hpp"
#include "tests/core/sharing_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;

constexpr int kSteps = 150;

class RandomCluster : public SharingFixture, public testing::WithParamInterface<std::uint64_t> {
 protected:
  std::size_t below(std::size_t bound) { return random_() % bound; }
  std::string any_of(const std::vector<std::string>& choices) {
    return choices[below(choices.size())];
  }

  void set_up() {
    configure(fmt::format(
        "{{preemption: {}, max_reservations: {}, resources: {{licence: {{total: 2}}}}, queues: {{"
        "x: {{guarantee: {{gpu: 50%}}}}, y: {{guarantee: {{cpu: 4}}, ceiling: {{gpu: 5}}}}, z: "
        "{{user_limit: {{gpu: 3}}}}}}}}",
        below(2) == 0, any_of({"1", "16"})));
    for (std::size_t i = 0, count = 2 + below(4); i < count; ++i) {
      pb::NodeStatus status = machine(1U << below(4));
      status.set_cpu(static_cast<std::int64_t>(4 + below(12)) * kWhole);
      status.add_attributes()->set_key("rack");
      status.mutable_attributes(0)->set_value(any_of({"r1", "r2"}));
      add_node(fmt::format("n{}", i), status);
    }
  }

  void submit_any() {
    const std::string shape =
        fmt::format("gpu: {}, cpu: {}", any_of({"0", "0.3", "0.7", "1", "1", "2", "4"}),
                    any_of({"1", "1", "3"}));
    const std::string tasks = fmt::format("tasks: {}", 1 + below(4));
    const std::string body = any_of({
        shape,
        shape + ", " + tasks,
        shape + ", gang: true, " + tasks,
        shape + ", array: 0-3%2",
        shape + ", resources: {licence: 1}",
        shape + ", constraint: rack = r1",
        fmt::format("{}, {}, gang: {}, {}", shape, tasks, below(2) == 0,
                    any_of({"together: node", "together: rack", "apart: node", "apart: rack"})),
        fmt::format("gang: true, stages: {{a: {{{}}}, b: {{gpu: 1, {}}}}}", shape, tasks),
        fmt::format("executors: {{count: 2, gpu: 1}}, stages: {{a: {{gpu: 0.5, {0}}}, b: {{after: "
                    "a, gpu: 0.5, {0}, barrier: {1}}}, "
                    "c: {{after: a, executors: {{cpu: 2}}}}}}",
                    tasks, below(2) == 0),
    });
    std::string yaml = fmt::format("{{{}, queue: {}, priority: {}, retries: {}, time_limit: {}",
                                   body, any_of({"x", "y", "z"}), any_of({"0", "0", "1"}), below(2),
                                   any_of({"0", "1m", "10m"}));
    if (!specs_.empty() && below(8) == 0)
      yaml += fmt::format(", after_any: {}", specs_.rbegin()->first);
    const auto reply = ask(submission(must(parse_job(yaml + '}'))), below(2) == 0 ? kAlice : kBob);
    if (reply.has_submitted())
      specs_[reply.submitted().job()] = show(reply.submitted().job()).spec();
    obey();
  }

  void end_any(bool may_fail) {
    if (containers.empty()) return;
    const auto& [id, container] =
        *std::next(containers.begin(), static_cast<int>(below(containers.size())));
    const bool crashes = below(20) == 0;
    end(id,
        container.stops > 0 ? ended_as(pb::ContainerResult::STOPPED)
                            : exited(may_fail && below(8) == 0 ? 1 : 0),
        !crashes);
    if (crashes) crash();
  }

  void check() {
    std::map<std::string, std::int64_t> used;
    std::map<std::pair<std::uint64_t, std::uint32_t>, std::vector<std::string>> groups;
    for (const auto& [id, container] : containers) {
      const auto& held = container.launch.assignment();
      const pb::JobSpec& spec = specs_.at(number(id.job));
      const std::int64_t gpus = core::amount_in(core::amounts_of(held), "gpu");
      EXPECT_LE(used[container.node] += held.cpu(), nodes.at(container.node).cpu());
      for (const auto& device : held.devices())
        EXPECT_LE(used[container.node + device.id()] += device.share(), kWhole);
      EXPECT_LE(used["licence"] += held.counted_size(), 2);
      EXPECT_LE(used["y"] += spec.queue() == "y" ? gpus : 0, 5 * kWhole);
      EXPECT_LE(used[fmt::format("z{}", held.user().uid())] += spec.queue() == "z" ? gpus : 0,
                3 * kWhole);
      groups[{number(id.job), id.task.group}].push_back(container.node);
      for (const auto other : spec.after_any()) EXPECT_THAT(of(other), IsEmpty());
    }
    for (const auto& [id, where] : groups)
      check_group(specs_.at(id.first).groups(static_cast<int>(id.second)), where);
    check_gangs();
  }

  void check_group(const pb::GroupSpec& group, const std::vector<std::string>& where) {
    const auto values = [&](const std::string& attribute) {
      std::set<std::string> found;
      for (const auto& node : where)
        found.insert(attribute == "node" ? node : nodes.at(node).attributes(0).value());
      return found;
    };
    EXPECT_TRUE(group.max_running() == 0 || where.size() <= group.max_running());
    EXPECT_TRUE(group.together().empty() || values(group.together()).size() == 1);
    EXPECT_TRUE(group.apart().empty() || values(group.apart()).size() == where.size());
    EXPECT_TRUE(group.resources().constraint().empty() ||
                values("rack") == std::set<std::string>{"r1"});
  }

  /// When any member of a gang is first seen running, all are, unless it was preempted before a
  /// restarted scheduler had reached all its nodes.
  void check_gangs() {
    std::map<core::ContainerId, std::uint32_t> rounds;
    for (const auto& [id, container] : containers) {
      const pb::JobSpec& spec = specs_.at(number(id.job));
      if (container.stops > 0) continue;
      if (spec.gang() || spec.groups(static_cast<int>(id.task.group)).barrier())
        ++rounds[{id.job, {spec.gang() ? 0 : id.task.group, 0}, id.attempt}];
    }
    for (const auto& [round, count] : rounds) {
      const pb::JobSpec& spec = specs_.at(number(round.job));
      if (!seen_rounds_.insert(round).second) continue;
      EXPECT_EQ(count, spec.gang() ? core::task_count(spec)
                                   : spec.groups(static_cast<int>(round.task.group)).count())
          << to_string(round);
    }
  }

  /// A reservation's blockers are all that stands in its way.
  void check_reservations() {
    std::set<core::ContainerId> executors;
    for (const auto& record : store.records("live/executor/"))
      executors.insert(core::id_of(record.executor().slot().assignment()));
    for (const auto& record : store.records("live/reservation/")) {
      EXPECT_TRUE(std::ranges::any_of(record.reservation().blockers(),
                                      [&](const pb::ContainerRef& blocker) {
                                        return containers.contains(core::id_of(blocker)) ||
                                               executors.contains(core::id_of(blocker));
                                      }))
          << record.DebugString();
    }
  }

  std::mt19937_64 random_ = seeded(GetParam());
  std::map<std::uint64_t, pb::JobSpec> specs_;
  std::set<core::ContainerId> seen_rounds_;
};

TEST_P(RandomCluster, KeepsEveryRuleAndEndsEveryJob) {
  set_up();
  for (int step = 0; step < kSteps && !HasFailure(); ++step) {
    const auto choice = below(20);
    if (choice < 7) submit_any();
    if (choice >= 7 && choice < 17) end_any(true);
    if (choice == 17 && !specs_.empty()) cancel(1 + below(specs_.size()), kAdmin);
    wait(choice > 17 ? 20s : 0s);
    if (step % 10 == 0) {
      EXPECT_THAT(core::find_violations(store.records()), IsEmpty());
    }
    check();
    check_reservations();
  }
  while (!containers.empty() && !HasFailure()) {
    end_any(false);
    wait(1s);
    check();
    check_reservations();
  }
  for (const auto& [job, spec] : specs_)
    EXPECT_TRUE(core::is_finished(state(job))) << job << ": " << why(job) << '\n'
                                               << spec.DebugString();
  for (const char* prefix : {"live/executor/", "live/reservation/", "live/task/"})
    EXPECT_THAT(store.records(prefix), IsEmpty());
}

/// BERTH_SEEDS runs more.
std::uint64_t seed_count() {
  const char* text = std::getenv("BERTH_SEEDS");
  return core::parse_count(text == nullptr ? "" : text, UINT32_MAX).value_or(40);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomCluster, testing::Range<std::uint64_t>(0, seed_count()));

}  // namespace
}  // namespace berth::test
