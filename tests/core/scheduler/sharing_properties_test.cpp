// Random clusters, queues and jobs. What must hold is checked on what the nodes were told to run.

#include "core/model/peers.hpp"
#include "core/model/resource_vector.hpp"
#include "core/scheduler/jobs/claim.hpp"
#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;

constexpr int kSteps = 150;

/// The running containers, and the ended ones whose devices a peer may still open. Those have
/// nothing but their devices.
template <class Containers>
Containers with_kept(const Containers& running) {
  Containers all = running;
  for (const auto& [id, container] : running) {
    for (const pb::Assignment& peer : container.launch.assignment().peers()) {
      const auto [kept, is_new] = all.try_emplace(core::id_of(peer));
      if (!is_new) continue;
      kept->second.node = container.node;
      pb::Assignment& held = *kept->second.launch.mutable_assignment() = peer;
      *held.mutable_user() = container.launch.assignment().user();
    }
  }
  return all;
}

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
    for (const auto& [id, container] : with_kept(containers)) {
      const auto& held = container.launch.assignment();
      const pb::JobSpec& spec = specs_.at(number(id.job));
      const std::int64_t gpus = core::ResourceVector::of(held)["gpu"];
      EXPECT_LE(used[container.node] += held.cpu(), nodes.at(container.node).cpu());
      for (const auto& device : held.devices())
        EXPECT_LE(used[container.node + device.id()] += device.share(), kWhole);
      EXPECT_LE(used["licence"] += held.counted_size(), 2);
      EXPECT_LE(used["y"] += spec.queue() == "y" ? gpus : 0, 5 * kWhole);
      EXPECT_LE(used[fmt::format("z{}", held.user().uid())] += spec.queue() == "z" ? gpus : 0,
                3 * kWhole);
      if (containers.contains(id))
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

  /// Whether what is held or being preempted leaves it too little of the licences or of y's
  /// ceiling.
  bool is_at_limit(const pb::Reservation& reservation) {
    std::int64_t licences = 0;
    std::int64_t gpus_of_y = 0;
    const auto count = [&](std::uint64_t job, const pb::Assignment& held) {
      licences += held.counted_size();
      if (specs_.at(job).queue() == "y") gpus_of_y += core::ResourceVector::of(held)["gpu"];
    };
    for (const auto& [id, container] : with_kept(containers)) {
      if (!container.launch.assignment().has_executor())
        count(number(id.job), container.launch.assignment());
    }
    for (const auto& record : store.records("live/executor/")) {
      const pb::Assignment& held = record.executor().slot().assignment();
      count(held.container().job(), held);
    }
    for (const auto& record : store.records("live/reservation/")) {
      const pb::Reservation& other = record.reservation();
      if (!other.preempting() && other.serial() != reservation.serial()) continue;
      for (const auto& slot : other.slots()) count(other.job(), slot.assignment());
    }
    return licences > 2 || gpus_of_y > 5 * kWhole;
  }

  /// A reservation's blockers and borrowers are all that stands in its way, besides the part of a
  /// limit that it has lent.
  void check_reservations() {
    const auto holders = with_kept(containers);
    std::set<core::HolderId> executors;
    for (const auto& record : store.records("live/executor/"))
      executors.insert(core::id_of(record.executor()));
    for (const auto& record : store.records("live/reservation/")) {
      const pb::Reservation& reservation = record.reservation();
      const auto is_there = [&](const pb::ContainerRef& ref) {
        return holders.contains(core::id_of(ref)) || executors.contains(core::holder_id_of(ref));
      };
      EXPECT_TRUE(std::ranges::any_of(reservation.blockers(), is_there) ||
                  std::ranges::any_of(reservation.borrowers(), is_there) ||
                  is_at_limit(reservation))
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
  return parse_count(text == nullptr ? "" : text, UINT32_MAX).value_or(40);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomCluster, testing::Range<std::uint64_t>(0, seed_count()));

/// Three users who want more than there is. Each property counts its breaches, so that a test can
/// break the rule behind it and see that it fails.
class Rivals : public SharingFixture {
 protected:
  struct Asked {
    std::uint32_t uid = 0;
    int priority = 0;
    bool small = true;  ///< One GPU and one CPU.
    bool limited = false;
    bool started = false;
  };

  static constexpr std::uint32_t kFirstUid = 1000;
  static constexpr std::uint32_t kUsers = 3;

  std::size_t below(std::size_t bound) { return random_() % bound; }

  /// Ends the jobs of the last seed, and draws the nodes anew.
  void begin(std::uint64_t seed) {
    for (const auto& [job, asked] : std::exchange(jobs_, {})) cancel(job, kAdmin);
    obey();
    end_stopped();
    random_ = seeded(seed);
    for (const char* name : {"a", "b"}) {
      pb::NodeStatus status = machine(4);
      status.set_cpu(static_cast<std::int64_t>(6 + below(3)) * kWhole);
      add_node(name, status);
    }
  }

  Asked any_user() { return {.uid = kFirstUid + static_cast<std::uint32_t>(below(kUsers))}; }

  std::uint64_t add(const Asked& asked, const std::string& shape = "gpu: 1") {
    const auto job = run(fmt::format("{{{}, priority: {}, time_limit: {}}}", shape, asked.priority,
                                     asked.limited ? "10m" : "0"),
                         {.uid = all_as_one_user_ ? kFirstUid : asked.uid});
    jobs_[job] = asked;
    return job;
  }

  void end_any() {
    if (!containers.empty())
      end(std::next(containers.begin(), static_cast<int>(below(containers.size())))->first);
  }

  void note_starts() {
    for (const auto& [id, container] : containers) jobs_.at(number(id.job)).started = true;
  }

  /// The next to start is the most urgent job of the user who holds least. Between users who hold
  /// the same, age decides and priority does not.
  int starts_out_of_turn() {
    int breaches = 0;
    for (int step = 0; step < kSteps; ++step) {
      if (containers.size() < 8 || below(2) == 0) {
        Asked asked = any_user();
        asked.priority = static_cast<int>(below(3));
        add(asked);
      } else {
        const auto id = std::next(containers.begin(), static_cast<int>(below(8)))->first;
        const auto due = due_after(id);
        end(id);
        breaches += due && of(*due).empty() ? 1 : 0;
      }
      note_starts();
      if (below(40) == 0) crash();
    }
    return breaches;
  }

  std::optional<std::uint64_t> due_after(core::ContainerId ended) {
    std::map<std::uint32_t, int> held;
    for (const auto& [id, container] : containers)
      held[jobs_.at(number(id.job)).uid] += id == ended ? 0 : 1;
    std::map<std::uint32_t, std::uint64_t> firsts;
    for (const auto& [job, asked] : jobs_) {
      if (asked.started) continue;
      auto& first = firsts.try_emplace(asked.uid, job).first->second;
      if (asked.priority > jobs_.at(first).priority) first = job;
    }
    std::set<std::pair<int, std::uint64_t>> order;
    for (const auto& [uid, job] : firsts) order.emplace(held[uid], job);
    return order.empty() ? std::nullopt : std::optional(order.begin()->second);
  }

  /// Whoever is told to stop gives way to a more urgent job of the same user.
  int foreign_victims() {
    int breaches = 0;
    for (int step = 0; step < kSteps / 3; ++step) {
      Asked asked = any_user();
      asked.priority = static_cast<int>(below(3));
      add(asked);
      for (const auto id : stopping()) {
        const std::string reason = show(number(id.job), kAdmin).tasks(0).reason();
        const Asked& cause = jobs_.at(std::stoull(reason.substr(reason.find("job ") + 4)));
        const Asked& victim = jobs_.at(number(id.job));
        breaches += cause.uid == victim.uid && cause.priority > victim.priority ? 0 : 1;
      }
      end_stopped();
      if (below(2) == 0) end_any();
    }
    return breaches;
  }

  [[nodiscard]] bool has_idle_gpu(const std::string& node) const {
    std::int64_t cpu = nodes.at(node).cpu();
    std::set<std::string> taken;
    for (const auto& [id, container] : containers) {
      if (container.node != node) continue;
      cpu -= container.launch.assignment().cpu();
      for (const auto* device : core::openable_devices(container.launch.assignment()))
        taken.insert(device->id());
    }
    return cpu >= kWhole && std::ssize(taken) < nodes.at(node).devices_size();
  }

  /// Whether it runs, or a peer of it does.
  [[nodiscard]] bool holds_room(core::ContainerId id) const {
    const auto is_it = [&](const pb::Assignment& peer) { return core::id_of(peer) == id; };
    return std::ranges::any_of(of(number(id.job)), [&](core::ContainerId running) {
      return running == id ||
             std::ranges::any_of(containers.at(running).launch.assignment().peers(), is_it);
    });
  }

  /// Whether the reservation has no known end, as docs/sharing.md puts it for this job.
  [[nodiscard]] bool has_to_lend(const pb::Reservation& reservation, const Asked& to) const {
    const auto is_endless = [&](const pb::ContainerRef& ref) {
      return holds_room(core::id_of(ref)) && !jobs_.at(ref.job()).limited &&
             (to.limited || jobs_.at(ref.job()).uid != to.uid);
    };
    return jobs_.at(reservation.job()).uid != to.uid &&
           (std::ranges::any_of(reservation.blockers(), is_endless) ||
            (to.limited && std::ranges::any_of(reservation.borrowers(), is_endless)));
  }

  std::string any_large_shape() {
    static const std::array<std::string, 4> kShapes{
        "cpu: 0.01", "gpu: 4, cpu: 6", "gpu: 2, cpu: 3, tasks: 2, gang: true", "gpu: 2, cpu: 2"};
    return kShapes.at(below(kShapes.size()));
  }

  /// Only a reservation that need not lend to the job excuses that.
  int small_jobs_beside_idle_gpus(
      const std::function<bool(const pb::Reservation&, const Asked&)>& must_lend) {
    int breaches = 0;
    const auto reservations = store.records("live/reservation/");
    for (const auto& [job, waiting] : jobs_) {
      if (waiting.started || !waiting.small) continue;
      for (const auto& [name, status] : nodes) {
        const auto keeps_it_off = [&, &node = name, &to = waiting](const pb::Record& record) {
          return std::ranges::count(record.reservation().slots(), node, &pb::Slot::node) > 0 &&
                 !must_lend(record.reservation(), to);
        };
        breaches += has_idle_gpu(name) && std::ranges::none_of(reservations, keeps_it_off) ? 1 : 0;
      }
    }
    return breaches;
  }

  int waits_beside_idle_gpus() {
    int breaches = 0;
    for (int step = 0; step < kSteps; ++step) {
      Asked asked = any_user();
      asked.limited = below(2) == 0;
      asked.small = below(2) == 0;
      below(2) == 0 ? end_any() : void(add(asked, asked.small ? "gpu: 1" : any_large_shape()));
      if (below(40) == 0) crash();
      note_starts();
      breaches += small_jobs_beside_idle_gpus(std::bind_front(&Rivals::has_to_lend, this));
    }
    return breaches;
  }

  /// Whatever runs and whoever has reserved, nothing ends. After some hours, no small job waits
  /// beside an idle GPU unless its own user has reserved there.
  int idle_gpus_in_the_end(Duration pause) {
    for (int step = 0; step < kSteps / 5; ++step) {
      Asked asked = any_user();
      asked.small = below(2) == 0;
      below(3) == 0 ? end_any() : void(add(asked, asked.small ? "gpu: 1" : any_large_shape()));
      wait(pause / 100);
      note_starts();
    }
    // A reservation that is made when another begins to lend has its own patience.
    for (int round = 0; round < 4; ++round) wait(pause);
    note_starts();
    return small_jobs_beside_idle_gpus([&](const pb::Reservation& reservation, const Asked& to) {
      return jobs_.at(reservation.job()).uid != to.uid;
    });
  }

  /// Small jobs of up to five steps keep coming, and a large one has to start in spite of them.
  bool large_job_starves(Duration step, const std::function<void()>& each_step) {
    constexpr int kLargeComesAt = 10;
    std::map<core::ContainerId, std::size_t> steps_left;
    std::uint64_t large = 0;
    for (int round = 0; round < kLargeComesAt + 30; ++round) {
      if (round == kLargeComesAt) {
        large = add({.uid = kFirstUid + kUsers},
                    below(2) == 0 ? "gpu: 4" : "gpu: 4, tasks: 2, gang: true");
      }
      for (int i = 0; i < 4; ++i) {
        Asked asked = any_user();
        asked.limited = below(3) == 0 && step == 1min;
        add(asked);
      }
      for (const auto& [id, container] : std::map(containers)) {
        if (number(id.job) == large) return false;
        if (steps_left.try_emplace(id, 1 + below(4)).first->second-- == 0) end(id);
      }
      wait(step);
      each_step();
    }
    return true;
  }

  /// The sum over the seeds.
  int count(const std::function<int()>& property, std::uint64_t seeds = seed_count() / 4) {
    int breaches = 0;
    for (std::uint64_t seed = 0; seed < seeds; ++seed) {
      begin(seed);
      breaches += property();
    }
    return breaches;
  }

  bool all_as_one_user_ = false;

 private:
  std::mt19937_64 random_ = seeded(0);
  std::map<std::uint64_t, Asked> jobs_;
};

TEST_F(Rivals, APriorityPassesNoOtherUserUnlessItIsGranted) {
  const auto property = [&] { return starts_out_of_turn(); };
  EXPECT_EQ(count(property), 0);
  configure("queues: {default: {max_priority: 2}}");
  EXPECT_GT(count(property, 2), 0);
}

TEST_F(Rivals, APriorityPreemptsNoOtherUserUnlessItIsGranted) {
  const auto property = [&] { return foreign_victims(); };
  configure("preemption: true");
  EXPECT_EQ(count(property), 0);
  configure("preemption: {by_priority: true}");
  EXPECT_GT(count(property, 2), 0);
}

TEST_F(Rivals, AReservationWithNoKnownEndIdlesNoGpu) {
  const auto property = [&] { return waits_beside_idle_gpus(); };
  EXPECT_EQ(count(property), 0);
  all_as_one_user_ = true;
  EXPECT_GT(count(property, 2), 0) << "a scheduler that lends to nobody is caught";
}

TEST_F(Rivals, JobsThatNeverEndIdleNoGpuForEver) {
  EXPECT_EQ(count([&] { return idle_gpus_in_the_end(3h); }, seed_count()), 0);
  EXPECT_GT(count([&] { return idle_gpus_in_the_end(1min); }, seed_count()), 0)
      << "until its patience is over, a reservation does keep devices idle";
}

TEST_F(Rivals, ALargeJobDoesNotStarve) {
  const auto starved = [&](Duration step, const std::function<void()>& each_step,
                           std::uint64_t seeds) {
    return count([&] { return large_job_starves(step, each_step) ? 1 : 0; }, seeds);
  };
  const auto crash_at_times = [&] {
    if (below(5) == 0) crash();
  };
  EXPECT_EQ(starved(1min, crash_at_times, seed_count() / 4), 0);
  EXPECT_EQ(starved(5h, crash_at_times, seed_count() / 4), 0) << "jobs that outstay its patience";

  const auto take_borrowers_for_blockers = [&] {
    core::Writes writes;
    for (auto& record : store.records("live/reservation/")) {
      pb::Reservation& reservation = *record.mutable_reservation();
      reservation.mutable_blockers()->MergeFrom(reservation.borrowers());
      reservation.clear_borrowers();
      core::put(writes) = std::move(record);
    }
    store.commit(writes);
    crash();
  };
  EXPECT_GT(starved(1min, take_borrowers_for_blockers, 3), 0) << "lending without end is caught";
}

}  // namespace
}  // namespace berth::test
