#include "core/constraint.hpp"
#include "tests/core/sharing_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;
using testing::EndsWith;

class Queues : public SharingFixture {
 protected:
  /// Lets every task of the jobs end, several times over, so that the shares settle.
  void churn(int rounds) {
    for (int i = 0; i < rounds; ++i) {
      for (const auto& [id, container] : std::map(containers)) end(id);
    }
  }
};

TEST_F(Queues, UsersAreServedByTheirDominantResource) {
  pb::NodeStatus node = machine(0);
  node.set_cpu(9 * kWhole);
  node.set_memory_bytes(core::kMiB * 1024 * 18);
  add_node("a", node);
  const auto memory_bound = run("{cpu: 1, memory: 4G, tasks: 1000}", kAlice);
  const auto cpu_bound = run("{cpu: 3, memory: 1G, tasks: 1000}", kBob);
  churn(5);
  EXPECT_THAT(of(memory_bound), SizeIs(3));
  EXPECT_THAT(of(cpu_bound), SizeIs(2));
}

TEST_F(Queues, IdleRoomIsBorrowedUpToTheCeilingAndFlowsBack) {
  configure(
      "queues: {big: {guarantee: {gpu: 75%}}, small: {guarantee: {gpu: 2}, ceiling: {gpu: 6}}}");
  add_node("a", 8);
  const auto small = run("{queue: small, gpu: 1, tasks: 1000}");
  EXPECT_THAT(of(small), SizeIs(6));
  EXPECT_EQ(why(small), "the ceiling of queue small is 6 gpu, 6 of that in use, and it needs 1");
  const auto big = run("{queue: big, gpu: 1, tasks: 1000}");
  EXPECT_THAT(stopping(), IsEmpty()) << "preemption is off";
  crash();
  churn(3);
  EXPECT_THAT(of(big), SizeIs(6));
  EXPECT_THAT(of(small), SizeIs(2));
}

TEST_F(Queues, WhatIsBorrowedIsSplitByWeightWhateverTheJobsSizes) {
  configure("queues: {x: {weight: 3}, y: {}}");
  add_node("a", 8);
  add_node("b", 8);
  const auto pairs = run("{queue: y, gpu: 2, tasks: 1000}");
  const auto singles = run("{queue: x, gpu: 1, tasks: 1000}");
  churn(10);
  EXPECT_NEAR(of(singles).size(), 12, 1);
  EXPECT_NEAR(of(pairs).size(), 2, 1);
}

TEST_F(Queues, AccessListsPrioritiesAndUserLimitsHold) {
  configure("queues: {private: {users: [1001], max_priority: 5}, open: {user_limit: {gpu: 2}}}");
  add_node("a", 8);
  EXPECT_THAT(refusal("queue: private"), HasSubstr("is not open to uid 1000"));
  EXPECT_THAT(refusal("queue: other"), HasSubstr("there is no queue other"));
  EXPECT_THAT(refusal("priority: 6", kBob), HasSubstr("above the max_priority of queue private"));
  EXPECT_THAT(refusal("gpu: 3"),
              HasSubstr("it can never start: the limit for uid 1000 in queue open is 2 gpu"));
  const auto own = run("{gpu: 1, tasks: 5}");
  EXPECT_EQ(show(own).spec().queue(), "open");
  EXPECT_THAT(of(own), SizeIs(2));
  EXPECT_THAT(of(run("{gpu: 1, tasks: 5, queue: open}", kBob)), SizeIs(2));

  configure("queues: {open: {user_limit: {gpu: 4}}}");
  EXPECT_THAT(of(own), SizeIs(4));
}

TEST_F(Queues, SmallJobsCannotKeepALargeOneUnderItsCeiling) {
  configure("queues: {q: {ceiling: {gpu: 4}}}");
  add_node("a", 8);
  const auto first = run("{gpu: 1, tasks: 2}");
  const auto large = run("gpu: 4");
  const auto small = run("gpu: 1");
  EXPECT_EQ(why(small),
            "job 2 goes first, and waits for gpu within a limit of 4 that both count against");
  EXPECT_THAT(of(run("cpu: 1")), SizeIs(1));
  end_all(first);
  EXPECT_THAT(of(large), SizeIs(1));
}

class Reserving : public SharingFixture {};

/// Failure case 10.
TEST_F(Reserving, ALargeJobStartsOnceThoseBeforeItHaveEndedWhileSmallOnesKeepComing) {
  add_node("a", 4);
  const auto before = run("{gpu: 1, tasks: 2, time_limit: 1h}", kBob);
  const auto large = run("gpu: 4");
  EXPECT_THAT(why(large), EndsWith("the most free on any node is 2 gpu; reserved on a"));
  EXPECT_EQ(show(large).status().expected_at(), now.wall_ms + core::Duration(1h + 10s).count());

  const auto endless = run("gpu: 1", kBob);
  const auto too_long = run("{gpu: 1, time_limit: 61m}", kBob);
  EXPECT_THAT(
      why(endless),
      EndsWith(
          "the free room is reserved for job 2, and takes only jobs with a time limit under 1h"));
  EXPECT_THAT(of(run("cpu: 1", kBob)), SizeIs(1))
      << "what the large job does not need stays in use";
  int backfilled = 0;
  for (int minute = 0; minute < 60; minute += 10) {
    const auto small = run("{gpu: 1, time_limit: 15m}", kBob);
    backfilled += static_cast<int>(of(small).size());
    wait(10min);
    crash();
    end_all(small);
  }
  EXPECT_EQ(backfilled, 5);
  EXPECT_THAT(of(endless), IsEmpty());
  EXPECT_THAT(of(too_long), IsEmpty());
  end_all(before);
  EXPECT_THAT(of(large), SizeIs(1));
  EXPECT_THAT(store.records("live/reservation/"), IsEmpty());
}

TEST_F(Reserving, NothingBackfillsBehindJobsWithNoTimeLimit) {
  add_node("a", 2);
  run("gpu: 1");
  const auto large = run("gpu: 2");
  const auto small = run("{gpu: 1, time_limit: 1s}");
  EXPECT_THAT(of(small), IsEmpty());
  EXPECT_EQ(show(large).status().expected_at(), 0);
  cancel(large);
  obey();
  EXPECT_THAT(of(small), SizeIs(1));
}

TEST_F(Reserving, TheSoonestNodeIsReservedAndAnotherTakenIfItComesFirst) {
  add_node("a", 2);
  add_node("b", 2);
  const auto slow = run("{gpu: 2, time_limit: 9h, constraint: node = a}");
  run("{gpu: 1, time_limit: 1h}");
  const auto large = run("gpu: 2");
  EXPECT_THAT(why(large), EndsWith("reserved on b"));
  const auto small = run("gpu: 1");
  end_all(slow);
  EXPECT_THAT(places(large), ElementsAre("a gpu0 gpu1"));
  EXPECT_THAT(places(small), ElementsAre("b gpu1"));
}

TEST_F(Reserving, SharesCannotStarveAWholeDevice) {
  add_node("a", 1);
  const auto first = run("gpu: 0.5");
  const auto whole = run("gpu: 1");
  EXPECT_THAT(of(run("gpu: 0.5")), IsEmpty());
  end_all(first);
  EXPECT_THAT(of(whole), SizeIs(1));
}

TEST_F(Reserving, AHigherPriorityTakesTheRoomAndAFaultMovesIt) {
  add_node("a", 2);
  add_node("b", 2);
  run("{gpu: 1, tasks: 2, apart: node}");
  const auto large = run("gpu: 2");
  ASSERT_THAT(why(large), EndsWith("reserved on a"));
  nodes["a"].mutable_devices(1)->set_healthy(false);
  rejoin("a");
  EXPECT_THAT(why(large), EndsWith("reserved on b"));
  EXPECT_THAT(places(run("{gpu: 1, priority: 1}")), ElementsAre("b gpu1"));
}

TEST_F(Reserving, AHigherPriorityGoesFirstWhenTheReservedRoomIsFree) {
  add_node("a", 4);
  add_node("b", 1);
  run("{gpu: 1, constraint: node = b}");
  const auto holder = run("gpu: 4");
  const auto large = run("gpu: 4");
  ASSERT_THAT(why(large), HasSubstr("reserved on a"));
  const auto urgent = run("{gpu: 3, priority: 1}");
  end_all(holder);
  EXPECT_THAT(of(urgent), SizeIs(1));
  EXPECT_THAT(of(large), IsEmpty());
}

TEST_F(Reserving, AReservationDoesNotSetItsJobBack) {
  add_node("a", 4);
  add_node("b", 4);
  run("{gpu: 3, time_limit: 1h}");
  const auto brief = run("{gpu: 4, time_limit: 2h}");
  const auto older = run("gpu: 4", kBob);
  run("gpu: 4", {.uid = 1002});
  end_all(brief);
  EXPECT_THAT(of(older), SizeIs(1));
}

class Preempting : public SharingFixture {};

/// Failure case 15.
TEST_F(Preempting, OnlyWhatIsNeededGoesOnceAndTheRoomGoesToWhoAskedForIt) {
  configure("preemption: {grace: 5s}");
  add_node("a", 4);
  run("gpu: 2");
  const auto singles = run("{gpu: 1, tasks: 9}");
  EXPECT_TRUE(show(queue_anyway("{gpu: 5, priority: 9}")).status().never());
  wait(1s);
  EXPECT_THAT(stopping(), IsEmpty());

  const auto urgent = run("{gpu: 1, priority: 5}", kBob);
  ASSERT_THAT(stopping(), ElementsAre(container("2.0.1.1")));
  EXPECT_THAT(why(urgent), EndsWith("it is preempting job 2 on a"));
  EXPECT_EQ(show(singles).tasks(1).reason(), "preempted for job 4, which has priority 5");
  EXPECT_EQ(show(singles).tasks(1).attempts(0).eviction().order().grace_ms(), 5000);
  wait(1min);
  crash();
  wait(1min);
  ASSERT_THAT(stopping(), SizeIs(1));
  end_stopped();
  EXPECT_THAT(of(urgent), SizeIs(1));
  end_all(urgent);
  EXPECT_THAT(of(singles), Contains(container("2.0.1.2")))
      << "it is requeued, although it has no retries";
}

TEST_F(Preempting, AGuaranteeIsTakenBackWithTheFewestVictimsAndNoMore) {
  configure(
      "{preemption: true, queues: {owner: {guarantee: {gpu: 4}}, guest: {guarantee: {gpu: 2}}}}");
  add_node("a", 8);
  run("{queue: guest, gpu: 1, tasks: 2}");
  const auto four = run("{queue: guest, gpu: 4}");
  run("{queue: guest, gpu: 1, tasks: 2}");
  run("{queue: owner, gpu: 5}");
  wait(1s);
  EXPECT_THAT(stopping(), IsEmpty()) << "it is beyond the guarantee";
  cancel(4);

  const auto claim = run("{queue: owner, gang: true, gpu: 1, tasks: 4}");
  EXPECT_EQ(stopping(), of(four));
  end_stopped();
  EXPECT_THAT(of(claim), SizeIs(4));
  run("{queue: owner, gpu: 1}");
  wait(1s);
  EXPECT_THAT(stopping(), IsEmpty());
}

TEST_F(Preempting, AnArrayTakesItsWholeGuaranteeAtOnceButNotTheVictimsOwn) {
  configure(
      "{preemption: true, queues: {owner: {guarantee: {gpu: 7}}, guest: {guarantee: {gpu: 3}}}}");
  add_node("a", 8);
  run("{queue: guest, gpu: 1, tasks: 8}");
  const auto claim = run("{queue: owner, gpu: 1, tasks: 100}");
  wait(1s);
  EXPECT_THAT(stopping(), SizeIs(5));
  end_stopped();
  wait(1s);
  EXPECT_THAT(of(claim), SizeIs(5));
  EXPECT_THAT(stopping(), IsEmpty());
}

TEST_F(Preempting, NothingIsStoppedUnlessThatMakesTheJobFit) {
  configure(
      "{preemption: true, queues: {owner: {guarantee: {gpu: 4}}, guest: {}, safe: {preemptible: "
      "false}}}");
  add_node("a", 4);
  run("{queue: guest, gpu: 3}");
  run("{queue: safe, gpu: 1}");
  run("{queue: owner, gpu: 4}");
  wait(1s);
  EXPECT_THAT(stopping(), IsEmpty());
}

TEST_F(Preempting, GangsAndExecutorsGoWhole) {
  configure("preemption: true");
  add_node("a", 2);
  add_node("b", 2);
  const auto gang = run("{gang: true, gpu: 2, tasks: 2}");
  const auto first = run("{gpu: 1, priority: 1}");
  EXPECT_EQ(stopping(), of(gang));
  end_stopped();
  cancel(gang);
  end_all(first);

  const auto staged = run("{executors: {count: 2, gpu: 2}, tasks: 9}");
  const auto second = run("{gpu: 1, priority: 1}");
  EXPECT_THAT(stopping(), SizeIs(2));
  end_stopped();
  EXPECT_THAT(of(second), SizeIs(1));
  EXPECT_THAT(of(staged), SizeIs(2));
  end_all(second);
  EXPECT_THAT(of(staged), SizeIs(4));
}

TEST_F(Preempting, ALargeJobsReservationLeavesItsQueueTheGuarantee) {
  configure("{preemption: true, queues: {owner: {guarantee: {gpu: 3}}, guest: {}}}");
  add_node("a", 4);
  add_node("b", 4);
  run("{queue: guest, gpu: 1, tasks: 8}");
  ASSERT_THAT(why(run("{queue: owner, gpu: 4}")), HasSubstr("reserved on"));
  run("{queue: owner, gpu: 1}", kBob);
  EXPECT_THAT(stopping(), SizeIs(1));
}

TEST_F(Preempting, VictimsThatAreStillLeavingCountAlsoAfterTheirClaimHasGone) {
  configure(
      "{preemption: true, queues: {owner: {guarantee: {gpu: 4}}, x: {guarantee: {gpu: 2}}, y: "
      "{}}}");
  add_node("a", 4);
  add_node("b", 4);
  run("{queue: x, gpu: 1, tasks: 4, constraint: node = a}");
  run("{queue: y, gpu: 1, tasks: 4}");
  cancel(run("{queue: owner, gpu: 2, constraint: node = a}"));
  crash();
  run("{queue: owner, gpu: 4}");
  EXPECT_EQ(std::ranges::count(stopping(), core::JobId{1}, &core::ContainerId::job), 2);
  EXPECT_THAT(stopping(), SizeIs(6));
}

TEST_F(Preempting, OnlyForExecutorsThatHaveTasksToRun) {
  configure("preemption: true");
  add_node("a", 4);
  run("{gpu: 1, tasks: 4}");
  run("{executors: {count: 4, gpu: 1}, gpu: 0.5, tasks: 3, priority: 1}");
  wait(1s);
  EXPECT_THAT(stopping(), SizeIs(2));
}

TEST_F(Preempting, HopelessClaimsDoNotKeepOthersFromIt) {
  const std::string queues =
      "queues: {owner: {guarantee: {gpu: 1}}, guest: {}, safe: {preemptible: false}}";
  configure(queues);
  add_node("a", 1);
  add_node("b", 1);
  run("{queue: safe, gpu: 1, constraint: node = a}");
  run("{queue: guest, gpu: 1}");
  for (int i = 1; i <= 130; ++i)
    run(fmt::format("{{queue: owner, gpu: 1, constraint: node = a, time_limit: {}m}}", i));
  run("{queue: owner, gpu: 1}");
  configure(queues + "\npreemption: true");
  for (int i = 0; i < 3; ++i) wait(1s);
  EXPECT_THAT(stopping(), SizeIs(1));
}

TEST_F(Preempting, AGangOfManySmallTasksTakesOneVictimForEach) {
  configure(
      "{preemption: true, queues: {owner: {guarantee: {cpu: 60}}, guest: {guarantee: {cpu: 14}}}}");
  add_node("a", 0);
  run("{queue: guest, cpu: 0.5, tasks: 128}");
  const auto too_large = run("{queue: owner, cpu: 0.5, tasks: 101, gang: true}");
  EXPECT_THAT(stopping(), IsEmpty());
  cancel(too_large);
  run("{queue: owner, cpu: 0.5, tasks: 100, gang: true}");
  EXPECT_THAT(stopping(), SizeIs(100));
}

class Ordering : public SharingFixture {
 protected:
  pb::Envelope set_held(std::uint64_t job, bool held, const core::Caller& caller = kAlice) {
    pb::Envelope request;
    held ? request.mutable_hold_job()->set_job(job) : request.mutable_release()->set_job(job);
    auto reply = ask(request, caller);
    obey();
    return reply;
  }
};

TEST_F(Ordering, JobsWaitForOthersAlsoThroughARestart) {
  add_node("a", 0);
  const auto good = run("{}");
  const auto bad = run("{}");
  const auto after_good = run("after_ok: 1");
  const auto after_both = run("after_ok: [1, 2]");
  const auto last = run("after_ok: 4");
  const auto cleanup = run("after_any: [2, 5]");
  EXPECT_EQ(why(after_both), "waits for jobs 1, 2 to end");
  end_all(good);
  EXPECT_THAT(of(after_good), SizeIs(1));
  crash();
  end(only(of(bad)), exited(1));
  EXPECT_EQ(why(after_both), "cancelled, because it comes after job 2, which failed");
  EXPECT_EQ(state(last), pb::CANCELLED);
  EXPECT_THAT(of(cleanup), SizeIs(1));

  EXPECT_THAT(of(run("{after_ok: 1, after_any: 2}")), SizeIs(1));
  EXPECT_EQ(state(run("after_ok: 2")), pb::CANCELLED);
  EXPECT_THAT(refusal("after_any: 99"), HasSubstr("job 99, and there is no such job"));
}

TEST_F(Ordering, AHoldLastsUntilWhoeverMayLiftsIt) {
  add_node("a", 0);
  const auto job = run("{hold: true, array: 0-9%2}");
  crash();
  EXPECT_EQ(why(job), "held by uid 1000; 'berth release 1' lets it go on");
  EXPECT_EQ(set_held(job, false, kBob).failure().code(), pb::Failure::DENIED);
  set_held(job, false);
  EXPECT_THAT(of(job), SizeIs(2));
  EXPECT_EQ(why(job), "8 more wait, since max_running is 2");

  EXPECT_EQ(set_held(job, true, kBob).failure().code(), pb::Failure::DENIED);
  set_held(job, true, kAdmin);
  set_held(job, true);
  end_all(job);
  EXPECT_THAT(set_held(job, false).failure().message(), HasSubstr("only an admin"));
  EXPECT_THAT(of(job), IsEmpty());
  set_held(job, false, kAdmin);
  EXPECT_THAT(of(job), SizeIs(2));
}

TEST_F(Ordering, UsageAddsUpWhatWasHeldAndSurvivesARestart) {
  add_node("a", 4);
  const auto halves = run("{gpu: 0.5, tasks: 3}");
  run("executors: {gpu: 2}", kBob);
  wait(2h);
  end_all(halves);
  crash();
  wait(1h);
  pb::Envelope request;
  request.mutable_list_usage();
  const pb::UsageList usage = ask(request).usage_list();
  ASSERT_EQ(usage.entries_size(), 2);
  EXPECT_EQ(usage.entries(0).seconds().at("gpu"), 3 * 3600);
  EXPECT_EQ(usage.entries(1).user(), "uid 1001");
  EXPECT_EQ(usage.entries(1).seconds().at("gpu"), 6 * 3600);
}

/// Failure case 16.
TEST_F(Ordering, EachJobHasItsOwnTrueReason) {
  configure("queues: {default: {}, capped: {ceiling: {gpu: 1}}}");
  for (const char* name : {"a", "b", "c"}) add_node(name, 4);
  run("{gpu: 2, tasks: 3, apart: node, time_limit: 1h}");
  const auto scattered = run("gpu: 4");
  EXPECT_EQ(why(scattered),
            "needs 4 gpu, 1 cpu on one node; 6 gpu are free, at most 2 on any node; reserved on a");
  const auto urgent = run("{gpu: 3, priority: 7}");
  const auto behind = run("gpu: 3");
  EXPECT_THAT(why(behind), EndsWith(fmt::format(
                               "; job {} goes first, since it has priority 7, against 0", urgent)));
  for (const auto job : {scattered, urgent, behind}) cancel(job);

  EXPECT_EQ(why(run("{queue: capped, gpu: 1, tasks: 2}")),
            "the ceiling of queue capped is 1 gpu, 1 of that in use, and it needs 1");
  pb::NodeStatus sick = machine(1);
  sick.mutable_devices(0)->set_model("H100");
  sick.mutable_devices(0)->set_healthy(false);
  sick.mutable_devices(0)->set_reason("Xid 79");
  add_node("d", sick);
  const auto unhealthy = run("{gpu: 1, gpu_model: H100}");
  EXPECT_THAT(why(unhealthy), EndsWith("gpu0 on d is unhealthy: Xid 79"));
  EXPECT_FALSE(show(unhealthy).status().never());
  for (const auto& [yaml, words] : std::map<std::string, std::string>{
           {"{gpu: 1, gpu_model: B200}", "the cluster has H100"},
           {"{gpu: 2, queue: capped}",
            "it can never start: the ceiling of queue capped is 1 gpu, and it needs 2"},
           {"stages: {x: {}, y: {after: x, gpu: 9}}", "y: no node could ever hold 9 gpu"},
           {"{apart: node, roles: {worker: {replicas: 4}, ps: {cpu: 2}}}",
            "1 task of 2 cpu and 4 tasks of 1 cpu at once, apart by node; that takes 5 values of "
            "node, and 4 have room"},
           {"constraint: rack = r9", "none meets that constraint"},
           {"{gpu: 4, tasks: 4, gang: true}",
            "there is room for 3 of the 4, even with nothing else running"}}) {
    const auto job = queue_anyway(yaml);
    EXPECT_THAT(why(job), HasSubstr(words));
    EXPECT_TRUE(show(job).status().never()) << yaml;
    EXPECT_THAT(why(run(fmt::format("after_any: {}", job))), EndsWith("which can never end"));
  }
}

class ResourceTypes : public SharingFixture {};

TEST_F(ResourceTypes, CountedOnesHaveUnitsBoundsAndTotals) {
  configure("resources: {scratch: {unit: Gi, minimum: 10, maximum: 1Ti}, licence: {total: 3}}");
  pb::NodeStatus node = machine(0);
  node.add_counted()->set_name("scratch");
  node.mutable_counted(0)->set_text("100");
  add_node("a", node);
  add_node("b", 0);
  const auto large = run("{resources: {scratch: 40960Mi}, tasks: 3}");
  EXPECT_THAT(places(large), ElementsAre("a", "a"));
  EXPECT_EQ(why(large), "needs 1 cpu, 40Gi scratch; the most free on any node is 20Gi scratch");
  EXPECT_THAT(ask(submission(must(parse_job("resources: {scratch: 0.5}")))).submitted().notices(),
              ElementsAre("0.5 scratch is raised to the minimum, 10Gi"));
  EXPECT_THAT(refusal("resources: {scratch: 2Ti}"), HasSubstr("above the maximum of 1024Gi"));
  EXPECT_THAT(refusal("resources: {scratch: 200}"), HasSubstr("could never hold"));
  EXPECT_THAT(refusal("resources: {scrap: 1}"), HasSubstr("configuration has licence, scratch"));
  EXPECT_THAT(refusal("resources: {licence: 0.5}"), HasSubstr("not a whole number"));

  const auto licensed = run("{resources: {licence: 1}, tasks: 5}");
  crash();
  EXPECT_THAT(of(licensed), SizeIs(3));
  EXPECT_EQ(why(licensed), "the cluster's total is 3 licence, 3 of that in use, and it needs 1");
}

TEST_F(ResourceTypes, AProfileSuppliesWhatTheJobLeavesOut) {
  configure("profiles: {large: {gpu: 4, cpu: 16, memory: 8G}}");
  add_node("a", 8);
  const auto shape = [&](const std::string& yaml) {
    return core::describe(show(run(yaml)).spec().groups(0).resources());
  };
  EXPECT_EQ(shape("profile: large"), "4 gpu, 16 cpu, 8G memory");
  EXPECT_EQ(shape("{profile: large, cpu: 1, gpu: 0}"), "1 cpu, 8G memory");
  EXPECT_EQ(shape("{executors: {profile: large}}"), "1 gpu, 1 cpu, 2G memory");
  EXPECT_THAT(refusal("profile: huge"), HasSubstr("configuration has large"));
}

TEST_F(ResourceTypes, LabelsAreStoredAndWinOverTheNodesOwn) {
  add_node("a", 1, {"rack=r1"});
  nodes["a"].mutable_devices(0)->set_model("Tesla T4");
  rejoin("a");
  EXPECT_THAT(of(run("constraint: gpu.model = 'Tesla T4' and rack = r1")), SizeIs(1));
  const auto job = queue_anyway("{constraint: rack = r2, tasks: 2, max_running: 1}");
  pb::Envelope request;
  request.mutable_label()->set_node("a");
  request.mutable_label()->add_set()->set_key("rack");
  request.mutable_label()->mutable_set(0)->set_value("r2");
  EXPECT_EQ(ask(request).failure().code(), pb::Failure::DENIED);
  ask(request, kAdmin);
  crash();
  end_all(job);
  EXPECT_THAT(of(job), ElementsAre(container("2.0.1.1")));
}

TEST(Constraints, AreReadAsPeopleWriteThem) {
  pb::NodeStatus node;
  for (const auto& [key, value] :
       {std::pair("rack", "r1"), {"os", "debian 12"}, {"tag", "x"}, {"tag", "y"}}) {
    node.add_attributes()->set_key(key);
    node.mutable_attributes()->rbegin()->set_value(value);
  }
  for (const char* text :
       {"rack=r1", " rack == r1 ", "zone != z", "rack in (r0,r1)", "rack NOT IN (r2)",
        "os = \"debian 12\"", "tag = x and tag = y", "rack = r1 or rack = r2 and zone = z",
        "(rack=r2 or tag=y) AND zone!=z"}) {
    EXPECT_TRUE(must(core::Constraint::parse(text)).holds_on(node)) << text;
  }
  for (const char* text :
       {"rack=R1", "zone = z", "tag != x", "(rack = r1 or rack = r2) and zone = z"}) {
    EXPECT_FALSE(must(core::Constraint::parse(text)).holds_on(node)) << text;
  }
  for (const auto& [text, words] :
       std::map<std::string, std::string>{{"rack", "it ends where '=', '!='"},
                                          {"rack > 1", "at '> 1'"},
                                          {"a = 1 && b = 2", "expected 'and' or 'or' at '&& b"},
                                          {"a in (1,", "a value"},
                                          {"a = 'x", "closed quotation"},
                                          {"(a = 1", "')'"},
                                          {std::string(4000, '('), "levels of brackets"}}) {
    EXPECT_THAT(error_of(core::Constraint::parse(text)), HasSubstr(words));
  }
}

TEST(SharingConfig, ABadOneNamesItsLineAndCause) {
  for (const auto& [yaml, words] : std::map<std::string, std::string>{
           {"queues:\n  a:\n    guarantee: {gpus: 1}", "scheduler.yaml:3: "},
           {"queues: {a: {guarantee: {gpus: 1}}}", "the nearest valid key is 'gpu'"},
           {"queues: {a: {guarantee: 4}}", "as in {gpu: 4}"},
           {"queues: {a: {guarantee: {gpu: 4}, ceiling: {gpu: 2}}}",
            "guarantee of gpu is above its ceiling"},
           {"queues: {a: {guarantee: 60%}, b: {guarantee: {gpu: 50%}}}",
            "guarantees of gpu add up to 110%"},
           {"{default_queue: b, queues: {a: {}}}", "has no queue b"},
           {"resources: {x: {minimum: 2, maximum: 1}}", "minimum is above"},
           {"resources: {x: {unit: furlong}}", "is not one of k, M"},
           {"resources: {gpu: {}}", "Berth's own"},
           {"profiles: {p: {resources: {x: 1}}}", "no counted resource 'x'"},
           {"preemption: perhaps", "perhaps"}}) {
    EXPECT_THAT(error_of(parse_scheduler_config(yaml)), HasSubstr(words)) << yaml;
  }
  const auto late = must(parse_scheduler_config(
      "queues: {a: {ceiling: {x: 2}}}\nresources: {x: {total: 4, unit: k}}"));
  EXPECT_EQ(late.sharing.queues.at(0).ceiling.at("x").amount, 2000);
}

}  // namespace
}  // namespace berth::test
