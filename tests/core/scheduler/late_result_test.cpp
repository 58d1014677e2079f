#include "core/repair/restore.hpp"
#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;
using testing::Not;
using Event = pb::JobEvent;

/// Node "a" has two GPUs.
class LateResults : public SharingFixture {
 protected:
  LateResults() { add_node("a", 2); }

  void fall_silent(const std::vector<std::string>& names = {"a"}) {
    for (const auto& name : names) {
      leave(name);
      online.erase(name);
    }
    wait(11min);
  }

  /// With its containers, of which those in `results` have ended meanwhile.
  void come_back(const std::map<std::string, pb::ContainerResult>& results = {},
                 const std::string& name = "a") {
    Reports reports;
    for (const auto& [id, held] : std::map(containers)) {
      if (held.node != name) continue;
      pb::ContainerReport& report = reports.emplace_back(running(held.launch.assignment()));
      if (results.contains(to_string(id))) *report.mutable_result() = results.at(to_string(id));
    }
    join({name, nodes.at(name), reports});
    online.insert(name);
  }

  std::vector<Event::Kind> events(std::uint64_t job) {
    pb::Envelope request;
    request.mutable_read_events()->set_job(job);
    const pb::Envelope reply = ask(request);
    std::vector<Event::Kind> kinds;
    for (const auto& event : reply.event_list().events()) {
      kinds.push_back(event.kind());
      EXPECT_EQ(event.sequence(), kinds.size());
    }
    return kinds;
  }

  double gpu_seconds() {
    pb::Envelope request;
    request.mutable_list_usage();
    return ask(request).usage_list().entries(0).seconds().at("gpu");
  }

  void restore_backup() {
    core::Writes writes;
    for (auto& record : must(core::plan_restore(store.records(), {}, now.wall_ms)).records)
      core::put(writes) = std::move(record);
    store = {};
    store.commit(writes);
    restart();
  }

  void remove_node(bool force) {
    pb::Envelope request;
    request.mutable_remove_node()->set_name("a");
    request.mutable_remove_node()->set_force(force);
    ASSERT_TRUE(ask(request, kAdmin).has_node_list());
  }
};

TEST_F(LateResults, AContainerWhoseNodeHasForgottenItsDevicesIsAdopted) {
  const auto job = run("gpu: 1");
  fall_silent();
  ASSERT_EQ(state(job), pb::LOST);
  containers.begin()->second.launch.mutable_assignment()->clear_devices();
  come_back();
  EXPECT_EQ(state(job), pb::RUNNING);
}

TEST_F(LateResults, AJobThatEndedAsLostGetsItsTrueResult) {
  const auto job = run("gpu: 1");
  fall_silent();
  ASSERT_EQ(state(job), pb::LOST);
  EXPECT_TRUE(show(job).tasks(0).attempts(0).result().given_up());
  restart();

  pb::ContainerResult result = exited(42);
  result.set_files_kept(3);
  result.set_output_bytes(17);
  come_back({{"1.0.0.1", result}});
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1"));
  const pb::JobView view = show(job);
  EXPECT_EQ(view.status().state(), pb::FAILED);
  EXPECT_EQ(view.status().exit_code(), 42);
  EXPECT_EQ(view.status().reason(), "exited with 42");
  EXPECT_EQ(view.status().attempts_with_files(), 1U);
  EXPECT_EQ(view.tasks(0).attempts(0).result().output_bytes(), 17U);
  EXPECT_THAT(events(job), ElementsAre(Event::SUBMITTED, Event::TASK_ASSIGNED, Event::TASK_STARTED,
                                       Event::TASK_ENDED, Event::ENDED, Event::TASK_RETURNED,
                                       Event::TASK_ENDED, Event::ENDED));
  EXPECT_EQ(only(store.records(state::kHistoryPrefix)).history_entry().position(), 2U);
  EXPECT_EQ(only(store.records(state::kOutcomePrefix)).job_outcome().state(), pb::FAILED);
  EXPECT_THAT(only(store.records("live/node/")).node().given_up(), IsEmpty());
}

TEST_F(LateResults, WhatStillRunsIsAdoptedAndChargedOnce) {
  const auto job = run("gpu: 2");
  fall_silent();
  const auto next = run("gpu: 1");
  wait(9min);
  come_back();
  EXPECT_THAT(orders("a"), IsEmpty());
  EXPECT_EQ(state(job), pb::RUNNING);
  EXPECT_EQ(show(job).status().ended_at(), 0);
  EXPECT_THAT(store.records("done/"), IsEmpty());
  EXPECT_THAT(store.records(state::kOutcomePrefix), IsEmpty());
  EXPECT_DOUBLE_EQ(gpu_seconds(), 2 * 20 * 60);
  crash();
  EXPECT_DOUBLE_EQ(gpu_seconds(), 2 * 20 * 60);
  end_all(job);
  EXPECT_EQ(state(job), pb::SUCCEEDED);
  EXPECT_THAT(of(next), SizeIs(1));
}

TEST_F(LateResults, ATaskThatWaitsForARetryIsNotRunAgain) {
  const auto job = run("{gpu: 1, tasks: 2, retries: 1}");
  fall_silent();
  holds_lookups = true;
  come_back({{"1.0.0.1", exited(0)}});
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1"));
  EXPECT_EQ(show(job).status().succeeded(), 1U);
  end(container("1.0.1.1"), exited(1));
  EXPECT_THAT(of(job), Contains(container("1.0.1.2"))) << "the silence has cost no retry";
}

TEST_F(LateResults, NothingIsAcknowledgedOrKilledBeforeTheDecisionNorLostInACrash) {
  const auto job = run("{gpu: 1, tasks: 2}");
  fall_silent();
  holds_lookups = true;
  come_back({{"1.0.0.1", exited(0)}});
  finish("a", containers.at(container("1.0.1.1")).launch.assignment(), exited(5));
  EXPECT_THAT(orders("a"), IsEmpty());

  late_lookups.clear();
  restart();
  come_back({{"1.0.0.1", exited(0)}});
  finish("a", containers.at(container("1.0.1.1")).launch.assignment(), exited(5));
  deliver_lookup();
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1", "stored 1.0.1.1"));
  EXPECT_EQ(why(job), "task 1: exited with 5");
}

TEST_F(LateResults, AFailedReadDecidesNothing) {
  const auto job = run("gpu: 1");
  fall_silent();
  holds_lookups = true;
  come_back();
  std::get<core::AttemptsFound>(late_lookups.at(0)).found = fail("bad sector");
  deliver_lookup();
  EXPECT_THAT(orders("a"), IsEmpty());
  holds_lookups = false;
  wait(10s);
  EXPECT_EQ(state(job), pb::RUNNING);
}

TEST_F(LateResults, AJobThatIsAboutToLeaveTheHistoryIsNotReopened) {
  const auto job = run("gpu: 1");
  fall_silent();
  holds_lookups = true;
  come_back();
  auto& found = std::get<core::AttemptsFound>(late_lookups.at(0)).found;
  core::StoredAttempts stored = must(must(found));
  stored.place = core::HistoryPlace{.position = 1, .forgotten_at = 2};
  found = stored;
  cancel(run("hold: true"));
  deliver_lookup();
  EXPECT_THAT(orders("a"), ElementsAre("stop 1.0.0.1 signal 9 grace 0"));
  EXPECT_EQ(state(job), pb::LOST);
}

TEST_F(LateResults, AnotherFailureTakesOverTheOutcomeAlsoIfItComesDuringTheRead) {
  const auto job = run("{gpu: 2, tasks: 3}");
  add_node("b", 4);
  fall_silent();
  EXPECT_EQ(show(job).status().lost(), 1U);
  holds_lookups = true;
  come_back({{"1.0.0.1", exited(0)}});
  end(container("1.0.2.1"), exited(7), false);
  holds_lookups = false;
  deliver_lookup();
  end(container("1.0.1.1"));
  EXPECT_EQ(why(job), "task 2: exited with 7");
  EXPECT_EQ(show(job).status().exit_code(), 7);
  EXPECT_EQ(show(job).status().succeeded(), 2U);
}

TEST_F(LateResults, AJobThatEndsDuringTheReadIsReadAgain) {
  const auto job = run("{gpu: 2, tasks: 2}");
  add_node("b", 2);
  fall_silent();
  holds_lookups = true;
  come_back({{"1.0.0.1", exited(0)}});
  end(container("1.0.1.1"), exited(0), false);
  ASSERT_EQ(state(job), pb::LOST);
  holds_lookups = false;
  deliver_lookup();
  EXPECT_EQ(state(job), pb::SUCCEEDED);
}

TEST_F(LateResults, StagesThatWereAbandonedForItRunAfterAll) {
  const auto job =
      run("stages: [{name: one, gpu: 1}, {name: two, after: one, tasks: 2}, {name: three, after: "
          "two}]");
  fall_silent();
  ASSERT_EQ(show(job).status().cancelled(), 3U);
  come_back({{"1.0.0.1", exited(0)}});
  containers.clear();
  obey();
  EXPECT_THAT(of(job), SizeIs(2));
  end_all(job);
  end_all(job);
  EXPECT_EQ(state(job), pb::SUCCEEDED);
  EXPECT_EQ(show(job).status().succeeded(), 4U);
}

TEST_F(LateResults, AStageStaysAbandonedForAnotherFailure) {
  const auto job = run("stages: [{name: one, tasks: 2}, {name: two, after: one}]");
  end(container("1.0.1.1"), exited(3));
  fall_silent();
  come_back({{"1.0.0.1", exited(0)}});
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1"));
  EXPECT_EQ(state(job), pb::FAILED);
  EXPECT_EQ(why(job), "task 1 of one: exited with 3");
  EXPECT_EQ(show(job).status().cancelled(), 1U);
}

TEST_F(LateResults, ATaskGoesOnWithoutItsExecutorAndKeepsItsDevice) {
  const auto job = run("{executors: {count: 1, gpu: 2}, stages: [{name: one, gpu: 2}]}");
  fall_silent();
  const auto next = run("gpu: 1");
  come_back();
  obey();
  EXPECT_EQ(state(job), pb::RUNNING);
  EXPECT_THAT(of(next), IsEmpty());
  EXPECT_DOUBLE_EQ(gpu_seconds(), 2 * 11 * 60);
  end_all(job);
  EXPECT_EQ(state(job), pb::SUCCEEDED);
  EXPECT_THAT(of(next), SizeIs(1));
}

TEST_F(LateResults, AGangOfWhichNobodyWasStoppedGoesOn) {
  add_node("b", 2);
  for (const int retries : {0, 1}) {
    const auto job = run(fmt::format("{{gang: true, gpu: 1, tasks: 4, retries: {}}}", retries));
    end(of(job).at(0));
    fall_silent({"a", "b"});
    come_back();
    EXPECT_EQ(show(job).status().running(), 3U) << "those on b are waited for again";
    EXPECT_EQ(show(job).status().groups(0).restarts(), 0U);
    come_back({}, "b");
    obey();
    EXPECT_THAT(stopping(), IsEmpty());
    EXPECT_THAT(of(job), SizeIs(3));
    end_all(job);
    EXPECT_EQ(state(job), pb::SUCCEEDED);
    EXPECT_EQ(show(job).status().succeeded(), 4U);
  }
}

TEST_F(LateResults, AGangGoesOnAlthoughADeviceOfASilentMemberIsUnhealthy) {
  add_node("b", 2);
  const auto job = run("{gang: true, gpu: 2, tasks: 2}");
  nodes.at("b").mutable_devices(0)->set_healthy(false);
  rejoin("b");
  fall_silent({"a", "b"});
  come_back();
  come_back({}, "b");
  end_all(job);
  EXPECT_EQ(state(job), pb::SUCCEEDED);
}

TEST_F(LateResults, AMemberThatRanAgainAloneAfterARestoreCounts) {
  const auto job = run("{gang: true, gpu: 1, tasks: 2}");
  restore_backup();
  containers.erase(container("1.0.0.1"));
  come_back({{"1.0.1.1", exited(0)}});
  containers.clear();
  pb::Envelope release;
  release.mutable_release()->set_job(job);
  ask(release, kAdmin);
  obey();
  ASSERT_THAT(of(job), ElementsAre(container("1.0.0.2")));
  fall_silent();
  come_back({{"1.0.0.2", exited(0)}});
  EXPECT_EQ(state(job), pb::SUCCEEDED);
}

TEST_F(LateResults, AGangIsJudgedOnlyOnceItIsKnownWhetherItsStopArrived) {
  add_node("b", 2);
  for (const bool arrives : {false, true}) {
    const auto job = run("{gang: true, gpu: 2, tasks: 2}");
    leave("a");
    online.erase("a");
    wait(2min);
    leave("b");
    online.erase("b");
    wait(9min);
    come_back();
    EXPECT_THAT(orders("a"), IsEmpty());
    if (!arrives) wait(2min);
    come_back({}, "b");
    if (arrives) {
      EXPECT_THAT(only(orders("a")), HasSubstr("signal 9"));
    } else {
      end_all(job);
      EXPECT_EQ(state(job), pb::SUCCEEDED);
    }
  }
}

TEST_F(LateResults, AMemberWhoseNodeStaysAwayIsGivenUpAgain) {
  add_node("b", 2);
  const auto job = run("{gang: true, gpu: 2, tasks: 2}");
  fall_silent({"a", "b"});
  come_back();
  wait(9min);
  EXPECT_THAT(stopping(), IsEmpty());
  wait(2min);
  end_stopped();
  EXPECT_EQ(state(job), pb::LOST);
}

TEST_F(LateResults, AGangOfWhichOneWasStoppedStaysLost) {
  add_node("b", 2);
  const auto job = run("{gang: true, gpu: 2, tasks: 2}");
  fall_silent();
  end_stopped();
  come_back();
  EXPECT_THAT(only(orders("a")), HasSubstr("signal 9"));
  EXPECT_EQ(state(job), pb::LOST);
}

TEST_F(LateResults, ACancelledJobStaysCancelled) {
  const auto job = run("{gpu: 1, retries: 1}");
  fall_silent();
  cancel(job);
  come_back();
  EXPECT_THAT(orders("a"), ElementsAre("stop 1.0.0.1 signal 9 grace 0"));
  EXPECT_EQ(state(job), pb::CANCELLED);
}

TEST_F(LateResults, CancellingALostJobRulesOutItsReturnAlsoThroughARestart) {
  const auto job = run("gpu: 1");
  const auto others = run("gpu: 1");
  const auto next = run("after_ok: [1]");
  fall_silent();
  EXPECT_EQ(cancel(others, kBob).failure().code(), pb::Failure::DENIED);
  EXPECT_TRUE(cancel(job).job_view().status().has_stop());
  EXPECT_EQ(state(next), pb::CANCELLED);
  restart();
  come_back();
  EXPECT_THAT(orders("a"), ElementsAre("stop 1.0.0.1 signal 9 grace 0"));
  EXPECT_EQ(state(job), pb::LOST);
  EXPECT_EQ(show(job).tasks(0).attempts_size(), 1);
  EXPECT_EQ(state(others), pb::RUNNING);
}

TEST_F(LateResults, ARetryThatHasEndedStands) {
  const auto job = run("{gpu: 1, retries: 1}");
  add_node("b", 1);
  fall_silent();
  end(container("1.0.0.2"), exited(9));
  come_back({{"1.0.0.1", exited(0)}});
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1"));
  EXPECT_EQ(show(job).status().exit_code(), 9);
  EXPECT_THAT(events(job), Not(Contains(Event::TASK_RETURNED)));
}

TEST_F(LateResults, WhatAnAdminHasWrittenOffStaysLost) {
  const auto job = run("gpu: 1");
  leave("a");
  remove_node(true);
  EXPECT_FALSE(show(job).tasks(0).attempts(0).result().given_up());
  for (int i = 0; i < 2; ++i) {
    come_back();
    EXPECT_THAT(orders("a"), ElementsAre("stop 1.0.0.1 signal 9 grace 0"));
    restart();
  }
  EXPECT_EQ(state(job), pb::LOST);
}

TEST_F(LateResults, AfterARestoreItCountsAndLaterStagesAreHeld) {
  const auto job = run("stages: [{name: one}, {name: two, after: one}]");
  const auto single = run("{}");
  fall_silent();
  restore_backup();
  EXPECT_THAT(store.records(state::kOutcomePrefix), SizeIs(2));
  come_back({{"1.0.0.1", exited(0)}, {"2.0.0.1", exited(0)}});
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1", "stored 2.0.0.1"));
  EXPECT_TRUE(show(job).status().held());
  EXPECT_EQ(state(single), pb::SUCCEEDED);
}

TEST_F(LateResults, ARestoreTakesAJobThatGoesOnForUnfinished) {
  const auto job = run("{}");
  fall_silent();
  come_back();
  restore_backup();
  EXPECT_THAT(store.records(state::kOutcomePrefix), IsEmpty());
  rejoin("a");
  end_all(job);
  EXPECT_EQ(state(job), pb::SUCCEEDED);
}

/// Job 1 is lost with "a". Job 2 needs its success, and job 3 only its end.
class LateDependency : public LateResults {
 protected:
  LateDependency() {
    run("gpu: 1");
    add_node("b", 0);
    run("after_ok: 1");
    run("after_any: 1");
    fall_silent();
  }
};

TEST_F(LateDependency, WhoNeedsItsSuccessWaitsForItsNode) {
  EXPECT_THAT(of(3), SizeIs(1));
  const auto later = run("after_ok: 1");
  EXPECT_THAT(of(run("after_any: 1")), SizeIs(1));
  restart();
  rejoin("b");
  ASSERT_EQ(state(2), pb::PENDING);
  EXPECT_THAT(why(2), StartsWith("waits for job 1, which was lost with a"));
  come_back({{"1.0.0.1", exited(0)}});
  obey();
  EXPECT_THAT(of(2), SizeIs(1));
  EXPECT_THAT(of(later), SizeIs(1));
}

TEST_F(LateDependency, ItIsCancelledIfTheNodeHasNoTraceOfTheJob) {
  join({"a", machine(2)});
  EXPECT_EQ(why(2), "cancelled, because it comes after job 1, which was lost");
}

TEST_F(LateDependency, ItIsCancelledIfTheNodeIsRemoved) {
  remove_node(false);
  EXPECT_EQ(state(2), pb::CANCELLED);
}

TEST_F(LateDependency, ItIsCancelledAfterADay) {
  wait(23h);
  EXPECT_EQ(state(2), pb::PENDING);
  wait(1h);
  EXPECT_EQ(state(2), pb::CANCELLED);
}

}  // namespace
}  // namespace berth::test
