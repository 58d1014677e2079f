// A scheduler that starts from a backup, and what its nodes then tell it.

#include "core/repair/restore.hpp"

#include "tests/core/scheduler/scheduler_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;

class Restored : public SchedulerFixture {
 protected:
  void SetUp() override {
    join({"a", machine(2)});
    join({"b", machine(2)});
  }

  core::RestorePlan restore(
      std::vector<pb::Record> records,
      core::WithoutStatus without_status = core::WithoutStatus::may_have_ended) {
    auto plan = must(core::plan_restore(std::move(records), {}, now.wall_ms, without_status));
    core::Writes writes;
    for (const auto& record : plan.records) core::put(writes) = record;
    store = {};
    store.commit(writes);
    restart();
    return plan;
  }

  /// The store's records, less those for which `is_lost` holds.
  template <class Predicate>
  std::vector<pb::Record> remains(Predicate is_lost) const {
    auto records = store.records();
    std::erase_if(records, is_lost);
    return records;
  }

  void release(std::uint64_t job) {
    pb::Envelope request;
    request.mutable_release()->set_job(job);
    request.mutable_release()->set_force(true);
    ASSERT_TRUE(ask(request, kAdmin).has_job_view());
  }

  static pb::ContainerReport of_array(std::string_view id, std::uint32_t count) {
    auto report = running(assignment(id, {"gpu0"}));
    report.mutable_outline()->add_groups()->set_count(count);
    return report;
  }

  static std::vector<pb::State> task_states(const pb::JobView& job) {
    std::vector<pb::State> states;
    for (const auto& task : job.tasks()) states.push_back(task.state());
    return states;
  }
};

TEST_F(Restored, AnArrayKeepsWhatRunsAndStartsOnlyTheRestAtTheRelease) {
  leave("a");
  leave("b");
  const auto job = submit(gpu_job(kWhole, 4));
  restore(store.records());
  join({"a", machine(2), {running(assignment("1.0.2.1", {"gpu1"}))}});
  EXPECT_THAT(orders("a"), IsEmpty());
  EXPECT_THAT(task_states(show(job)),
              ElementsAre(pb::PENDING, pb::PENDING, pb::RUNNING, pb::PENDING));

  restart();
  join({"a", machine(4), {running(assignment("1.0.2.1", {"gpu1"}))}});
  EXPECT_THAT(orders("a"), IsEmpty());
  release(job);
  EXPECT_THAT(orders("a"),
              ElementsAre("launch 1.0.0.1 gpu0", "launch 1.0.1.1 gpu2", "launch 1.0.3.1 gpu3"));
}

TEST_F(Restored, AnAdoptedStageOutlivesTheRerunOfAnEarlierOne) {
  leave("a");
  leave("b");
  auto spec = gpu_job(kWhole);
  spec.mutable_groups(0)->set_name("first");
  pb::GroupSpec& second = *spec.add_groups() = spec.groups(0);
  second.set_name("second");
  second.add_after("first");
  const auto job = submit(spec);
  restore(store.records());
  join({"a", machine(2), {running(assignment("1.1.0.1", {"gpu1"}))}});
  release(job);
  finish("a", only(launches("a")), exited(1));
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1"));
  EXPECT_THAT(task_states(show(job)), ElementsAre(pb::FAILED, pb::RUNNING));
}

TEST_F(Restored, AnAssignmentThatNoNodeReportsIsNotLaunchedAgain) {
  const auto job = submit(gpu_job(kWhole));
  restore(store.records());
  join({"a", machine(2)});
  EXPECT_THAT(orders("a"), IsEmpty());
  EXPECT_THAT(why(job), StartsWith("held: "));
  pb::Envelope by_owner;
  by_owner.mutable_release()->set_job(job);
  EXPECT_THAT(ask(by_owner).failure().message(), HasSubstr("only an admin"));
  release(job);
  EXPECT_THAT(orders("a"), ElementsAre("launch 1.0.0.2 gpu0"));
}

TEST_F(Restored, ANodeThatNeverReturnsLeavesItsJobsHeldNotRetried) {
  const auto job = submit(gpu_job(kWhole, 1, 3));
  restore(store.records());
  pass(11min);
  join({"b", machine(2)});
  EXPECT_THAT(orders("b"), IsEmpty());
  EXPECT_TRUE(show(job).status().held());
}

TEST_F(Restored, TheLatestAttemptWinsWhicheverNodeReportsFirst) {
  submit(gpu_job(kWhole, 1, 3));
  const Hello earlier{"a", machine(2), {running(only(launches("a")))}};
  const Hello later{"b", machine(2), {running(assignment("1.0.0.3", {"gpu0"}))}};
  const auto backup = store.records();
  for (const auto& order : {std::array{earlier, later}, std::array{later, earlier}}) {
    restore(backup);
    for (const auto& hello : order) join(hello);
    EXPECT_THAT(orders("a"), ElementsAre("stop 1.0.0.1 signal 9 grace 0"));
    EXPECT_THAT(orders("b"), IsEmpty());
    finish("b", later.containers[0].assignment(), exited(0));
    EXPECT_EQ(state(1), pb::SUCCEEDED);
  }
}

TEST_F(Restored, AForgottenArrayIsGatheredFromItsNodesAndNeverStarted) {
  restore(store.records());
  const auto first = of_array("7.0.0.1", 3);
  const auto third = of_array("7.0.2.1", 3);
  join({"a", machine(2), {first}});
  finish("a", first.assignment());
  join({"b", machine(2), {third}});
  finish("b", third.assignment());
  EXPECT_THAT(why(7), HasSubstr("declares those lost"));

  release(7);
  EXPECT_THAT(launches("a"), IsEmpty());
  EXPECT_THAT(launches("b"), IsEmpty());
  EXPECT_EQ(state(7), pb::LOST);
  EXPECT_THAT(task_states(show(7)), ElementsAre(pb::SUCCEEDED, pb::LOST, pb::SUCCEEDED));
}

TEST_F(Restored, AJobIsAdoptedOnceAndNeverOverAFinishedOrANewOne) {
  submit(gpu_job(kWhole));
  finish("a", only(launches("a")));
  const auto plan = restore(store.records());
  auto forgotten = of_array("2.0.0.1", 1);
  *forgotten.mutable_result() = exited(4);
  join({"a", machine(2), {forgotten}});
  const auto fresh = submit(gpu_job(2 * kWhole));
  EXPECT_EQ(fresh, plan.first_new_id);
  const auto queued = submit(gpu_job(2 * kWhole));
  join({"b",
        machine(3),
        {running(assignment("1.0.0.2", {"gpu0"})), running(assignment("2.0.0.2", {"gpu1"})),
         ended(assignment(fmt::format("{}.0.0.1", queued), {}), exited(0))}});
  EXPECT_EQ(state(1), pb::SUCCEEDED);
  EXPECT_EQ(show(2).status().exit_code(), 4);
  EXPECT_EQ(state(queued), pb::PENDING);
}

TEST_F(Restored, ANodeThatReportsLateHasWhatWasCancelledOrStartedAgainStopped) {
  leave("a");
  leave("b");
  const auto cancelled = submit(gpu_job(kWhole));
  const auto released = submit(gpu_job(kWhole));
  restore(store.records());
  join({"a", machine(2)});
  EXPECT_THAT(why(released), HasSubstr("b has not reported since the restore"));
  pb::Envelope unforced;
  unforced.mutable_release()->set_job(released);
  EXPECT_THAT(ask(unforced, kAdmin).failure().message(), HasSubstr("--force"));
  cancel(cancelled);
  release(released);
  EXPECT_THAT(orders("a"), ElementsAre("launch 2.0.0.1 gpu0"));

  join({"b",
        machine(2),
        {running(assignment("1.0.0.1", {"gpu0"})), running(assignment("2.0.0.1", {"gpu1"}))}});
  EXPECT_THAT(orders("b"),
              ElementsAre("stop 1.0.0.1 signal 9 grace 0", "stop 2.0.0.1 signal 9 grace 0"));
  EXPECT_THAT(orders("a"), IsEmpty());
}

TEST_F(Restored, AnAdminCanCancelAContainerThatHasNoJob) {
  join({"a", machine(2), {running(assignment("99.0.0.1", {"gpu0"}))}});
  cancel(99, kBob);
  EXPECT_THAT(orders("a"), IsEmpty());
  cancel(99, kAdmin);
  EXPECT_THAT(orders("a"), ElementsAre("stop 99.0.0.1 signal 9 grace 0"));
}

TEST_F(Restored, NewIdsSkipWhatTenThousandASecondCouldHaveUsed) {
  submit(gpu_job(kWhole));
  now.wall_ms += 3'600'000;
  EXPECT_EQ(restore(store.records()).first_new_id, 2 + core::kIdsSkipped + 36'000'000);
}

TEST_F(Restored, AJobInTheHistoryHasEndedThoughAnEarlierStatusIsAllThatIsLeft) {
  const auto job = submit(gpu_job(kWhole));
  auto records = store.records();
  finish("a", only(launches("a")));
  std::ranges::copy(store.records(state::kHistoryPrefix), std::back_inserter(records));
  EXPECT_THAT(restore(records).quarantined, IsEmpty());
  EXPECT_EQ(state(job), pb::LOST);
  EXPECT_THAT(show(job).status().reason(), HasSubstr("it had ended"));
}

TEST_F(Restored, AJobsEventsGiveBackItsOutcomeAndItsTasks) {
  const auto job = submit(gpu_job(kWhole / 2, 2));
  for (const auto& held : launches("a")) finish("a", held, exited(3));
  for (const auto& held : launches("b")) finish("b", held, exited(3));
  const auto plan = restore(remains([](const pb::Record& record) {
    return record.has_job_status() || record.has_task() || record.has_history_entry();
  }));
  EXPECT_THAT(plan.quarantined, IsEmpty());
  EXPECT_EQ(show(job).status().exit_code(), 3);
  EXPECT_THAT(task_states(show(job)), ElementsAre(pb::FAILED, pb::FAILED));
}

TEST_F(Restored, ATaskThatItsEventsShowAsEndedDoesNotRunAgain) {
  leave("b");
  const auto job = submit(gpu_job(2 * kWhole, 2));
  finish("a", only(launches("a")));
  restore(remains([](const pb::Record& record) { return record.has_task(); }));
  join({"a", machine(2)});
  release(job);
  EXPECT_EQ(only(launches("a")).container().index(), 1U);
  EXPECT_EQ(show(job).tasks(0).state(), pb::SUCCEEDED);
}

TEST_F(Restored, AJobWithoutAStatusIsHeldOnlyIfItCannotHaveEnded) {
  const auto job = submit(gpu_job(kWhole));
  const auto records = remains(
      [](const pb::Record& record) { return record.has_job_status() || record.has_task(); });
  EXPECT_THAT(restore(records, core::WithoutStatus::unfinished).quarantined, ElementsAre(job));
  EXPECT_THAT(restore(records).quarantined, IsEmpty());
  EXPECT_EQ(state(job), pb::LOST);
}

TEST_F(Restored, TheOutcomesOfForgottenJobsAreKept) {
  auto records = store.records();
  pb::Record outcome;
  outcome.mutable_job_outcome()->set_job(5);
  outcome.mutable_job_outcome()->set_state(pb::SUCCEEDED);
  records.push_back(outcome);
  restore(records);
  EXPECT_TRUE(store.has(outcome));
}

/// Damage can take any record, and can bring back any earlier version of one.
TEST_F(Restored, AnyRemainsOfAStoreMakeOneThatStartsAndIsConsistent) {
  std::vector<pb::Record> versions;
  for (std::uint32_t i = 0; i < 12; ++i) {
    const auto job = submit(gpu_job(kWhole / 10, 1 + (i % 3), i % 2));
    for (const auto& held : launches("a")) {
      std::ranges::copy(store.records(), std::back_inserter(versions));
      start("a", held);
      if (held.container().index() != 2) finish("a", held, exited(static_cast<int>(i % 4)));
    }
    if (i % 5 == 0) cancel(job);
  }
  for (std::uint64_t seed = 1; seed <= 60; ++seed) {
    SCOPED_TRACE(seed);
    auto random = seeded(seed);
    std::map<std::string, pb::Record> left;
    for (const auto& record : versions) {
      if (record.has_cluster() || random() % (2 + seed) == 0) left[state::key_of(record)] = record;
    }
    std::vector<pb::Record> records;
    records.reserve(left.size());
    for (const auto& [key, record] : left) records.push_back(record);
    restore(records, static_cast<core::WithoutStatus>(seed % 2 == 0));
    join({"a", machine(2)});
    join({"b", machine(2)});
    EXPECT_THAT(launches("a"), IsEmpty());
    EXPECT_THAT(core::find_violations(store.records()), IsEmpty());
  }
}

}  // namespace
}  // namespace berth::test
