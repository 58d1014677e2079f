#include "tests/core/scheduler/sharing_fixture.hpp"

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
  node.set_memory_bytes(kMiB * 1024 * 18);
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

TEST_F(Queues, AGroupsMembersAreAdmitted) {
  configure("queues: {lab: {groups: [ml]}}");
  add_node("a", 0);
  EXPECT_THAT(refusal("queue: lab", {.uid = 1000, .groups = {"staff"}}), HasSubstr("is not open"));
  EXPECT_THAT(of(run("queue: lab", {.uid = 1000, .groups = {"ml", "staff"}})), SizeIs(1));
}

TEST_F(Queues, ARemovedQueueKeepsItsLimitsAndItsShelter) {
  configure("queues: {old: {ceiling: {gpu: 3}, user_limit: {gpu: 2}, preemptible: false}}");
  add_node("a", 8);
  const auto first = run("{gpu: 1, tasks: 9}");
  const auto second = run("{gpu: 1, tasks: 9}", kBob);
  for (const char* later : {"{}", "{preemption: true, queues: {new: {guarantee: 100%}}}"}) {
    configure(later);
    EXPECT_THAT(of(first), SizeIs(2));
    EXPECT_THAT(of(second), SizeIs(1));
  }
  run("gpu: 8");
  EXPECT_THAT(stopping(), IsEmpty());
  EXPECT_THAT(refusal("queue: old"), HasSubstr("there is no queue old"));
}

TEST_F(Queues, AJobThatItsOwnUserHoldsBackKeepsNoOtherUnderTheCeiling) {
  configure("queues: {q: {ceiling: {gpu: 4}}}");
  add_node("a", 8);
  run("gpu: 0.1");
  run("gpu: 4");
  EXPECT_THAT(of(run("{gpu: 1, tasks: 3}", kBob)), SizeIs(3));
}

/// Carol holds the only GPU.
class Priorities : public SharingFixture {
 protected:
  Priorities() {
    add_node("a", 1);
    run("gpu: 1", {.uid = 1002});
  }

  std::vector<std::uint64_t> order_of_starts() {
    std::vector<std::uint64_t> jobs;
    while (true) {
      end(containers.begin()->first);
      if (containers.empty()) return jobs;
      jobs.push_back(number(containers.begin()->first.job));
    }
  }
};

TEST_F(Priorities, TheyOrderOnesOwnJobsAndPassNobodyElse) {
  const auto plain = run("gpu: 1");
  const auto other = run("gpu: 1", kBob);
  const auto urgent = run("{gpu: 1, cpu: 2, priority: 5}");
  const auto later = run("gpu: 1", kBob);
  crash();
  EXPECT_THAT(why(plain),
              EndsWith("this job waits behind job 4, to which its user gave a higher priority"));
  EXPECT_THAT(order_of_starts(), ElementsAre(other, urgent, plain, later));
}

TEST_F(Priorities, AnAdminPassesAndAnybodyMayGiveWay) {
  const auto modest = run("{gpu: 1, priority: -1}");
  const auto plain = run("{gpu: 1, priority: 9}", kBob);
  const auto admins = run("{gpu: 1, priority: 1}", {.uid = 1003, .admin = true});
  crash();
  EXPECT_THAT(order_of_starts(), ElementsAre(admins, plain, modest));
}

TEST_F(Priorities, AGrantHoldsForTheJobsThatWait) {
  const auto plain = run("gpu: 1", kBob);
  const auto urgent = run("{gpu: 1, priority: 5}");
  configure("queues: {default: {max_priority: 5}}");
  EXPECT_THAT(why(plain), EndsWith("it has priority 5, against 0"));
  configure("{}");
  EXPECT_THAT(order_of_starts(), ElementsAre(plain, urgent));
}

/// Alice's large job is reserved behind her own job, which has no time limit.
class Lending : public SharingFixture {
 protected:
  void reserve(const std::string& blocker = "cpu: 0.01") {
    pb::NodeStatus node = machine(4);
    node.set_cpu(8 * kWhole);
    add_node("a", node);
    sliver = run(blocker);
    large = run("{cpu: 8, gpu: 4}");
    ASSERT_THAT(why(large), EndsWith("reserved on a"));
  }

  std::uint64_t sliver = 0;
  std::uint64_t large = 0;
};

TEST_F(Lending, OthersUseTheRoomUntilTheBlockersHaveGone) {
  reserve();
  const auto brief = run("{gpu: 1, time_limit: 5s}", kBob);
  const auto endless = run("gpu: 1", kBob);
  EXPECT_THAT(containers, SizeIs(3));
  end_all(sliver);
  crash();
  const auto too_late = run("gpu: 1", kBob);
  EXPECT_THAT(why(too_late), EndsWith("takes only jobs with a time limit under a week"));
  const auto last = run("{gpu: 1, time_limit: 1h}", kBob);
  EXPECT_THAT(of(last), SizeIs(1));
  end_all(endless);
  EXPECT_THAT(of(run("{gpu: 1, time_limit: 2h}", kBob)), IsEmpty());
  end_all(brief);
  end_all(last);
  EXPECT_THAT(of(large), SizeIs(1));
  EXPECT_THAT(stopping(), IsEmpty());
}

TEST_F(Lending, BorrowersDoNotStarveAThirdUsersLargeJob) {
  reserve();
  const auto singles = run("{gpu: 1, tasks: 99}", kBob);
  const auto triple = run("gpu: 3", {.uid = 1002});
  end_all(singles);
  EXPECT_THAT(of(triple), SizeIs(1));
  cancel(singles, kBob);
  obey();
  end_stopped();
  end_all(triple);
  end_all(sliver);
  EXPECT_THAT(of(large), SizeIs(1));
}

TEST_F(Lending, ABorrowerThatStaysLetsOthersIn) {
  reserve();
  wait(1h);
  const auto notebook = run("gpu: 1", kBob);
  end_all(sliver);
  const auto next = run("gpu: 1", {.uid = 1002});
  wait(59min);
  crash();
  EXPECT_THAT(of(next), IsEmpty());
  wait(1min);
  EXPECT_THAT(of(next), SizeIs(1));

  end_all(notebook);
  const auto last = run("gpu: 1", kBob);
  wait(119min);
  EXPECT_THAT(of(last), IsEmpty()) << "a later borrower gets more time";
  end_all(next);
  EXPECT_THAT(of(large), SizeIs(1));
  EXPECT_THAT(stopping(), IsEmpty());
}

TEST_F(Lending, AUsersOwnNotebookKeepsItOffForTenMinutes) {
  add_node("a", 4);
  run("gpu: 1", kBob);
  run("gpu: 4");
  const auto next = run("gpu: 1", kBob);
  wait(9min);
  EXPECT_THAT(of(next), IsEmpty());
  wait(1min);
  EXPECT_THAT(of(next), SizeIs(1));
}

TEST_F(Lending, ItsOwnUsersLongTimeLimitIsNoKnownEnd) {
  reserve("{cpu: 0.01, time_limit: 160h}");
  EXPECT_THAT(of(run("gpu: 1", kBob)), SizeIs(1));
}

TEST_F(Lending, ATimeLimitOfYearsIsNoKnownEnd) {
  reserve("{cpu: 0.01, time_limit: 300d}");
  EXPECT_THAT(of(run("gpu: 1", kBob)), SizeIs(1));
}

TEST_F(Lending, ItsPartOfACeilingIsLentAndTheCeilingHolds) {
  configure("queues: {q: {ceiling: {gpu: 4}}}");
  reserve();
  add_node("b", 1);
  const auto elsewhere = run("{gpu: 1, constraint: node = b}", kBob);
  ASSERT_THAT(of(elsewhere), SizeIs(1));
  end_all(sliver);
  EXPECT_THAT(why(large), HasSubstr("the ceiling of queue q is 4 gpu, 1 of that in use"));
  EXPECT_THAT(of(run("gpu: 1", kBob)), IsEmpty());
  end_all(elsewhere);
  EXPECT_THAT(of(large), SizeIs(1));
}

class Reserving : public SharingFixture {};

TEST_F(Reserving, ALargeJobStartsOnceThoseBeforeItHaveEndedWhileSmallOnesKeepComing) {
  add_node("a", 4);
  const auto before = run("{gpu: 1, tasks: 2, time_limit: 1h}", kBob);
  const auto large = run("gpu: 4");
  EXPECT_THAT(why(large), EndsWith("the most free on any node is 2 gpu; reserved on a"));
  EXPECT_EQ(show(large).status().expected_at(), now.wall_ms + Duration(1h + 10s).count());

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

TEST_F(Reserving, TheUserWithTheMostReservationsGivesOneUp) {
  configure("max_reservations: 2");
  for (const char* name : {"a", "b", "c"}) add_node(name, 2);
  const core::Caller carol{.uid = 1002};
  run("{gpu: 1, tasks: 3, apart: node, time_limit: 1h}", carol);
  const auto first = run("gpu: 2");
  const auto second = run("gpu: 2");
  const auto passing = run("{gpu: 1, constraint: node != c}", carol);
  ASSERT_THAT(store.records("live/reservation/"), SizeIs(2));
  ASSERT_THAT(of(passing), IsEmpty());
  const auto of_bob = run("{gpu: 2, constraint: node = c}", kBob);
  EXPECT_THAT(of(run("{gpu: 1, constraint: node = c}", carol)), IsEmpty());
  EXPECT_THAT(why(of_bob), EndsWith("reserved on c"));
  EXPECT_THAT(why(first), HasSubstr("reserved on"));
  EXPECT_THAT(why(second), Not(HasSubstr("reserved on")));
}

TEST_F(Reserving, AUserDoesNotBorrowFromItsOwnReservation) {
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

/// A start in place of a reservation moves the higher priorities of its queue to another standing.
TEST_F(Reserving, RoomIsSharedBetweenQueuesAlsoWhenTheirPrioritiesTradeReservations) {
  configure("queues: {x: {guarantee: {gpu: 50%}}, y: {guarantee: {gpu: 50%}}}");
  add_node("a", 3);
  add_node("b", 1);
  add_node("c", 1);
  const auto pair = run("{queue: y, gpu: 2, tasks: 2}");
  const auto slivers = run("{queue: y, gpu: 0.3, tasks: 2}");
  const auto shares = run("{queue: x, gpu: 0.7, tasks: 2}");
  run("{queue: x, gpu: 0.7, priority: 1}");
  end(of(shares).front());
  const auto of_y = run("{queue: y, gpu: 1, priority: 1, tasks: 3}");
  const auto of_x = run("{queue: x, gpu: 1, priority: 1}");
  run("{queue: x, gpu: 0.7}");
  end(of(slivers).back());
  run("{queue: y, gpu: 0.3, priority: 1, tasks: 2}");
  end(only(of(pair)));
  EXPECT_THAT(of(of_y), SizeIs(1));
  EXPECT_THAT(of(of_x), SizeIs(1));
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

}  // namespace
}  // namespace berth::test
