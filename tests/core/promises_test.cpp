#include "core/check/promises.hpp"

#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using core::Incident;
using core::JobId;
using core::Period;
using Kind = Incident::Kind;
using Result = pb::ContainerResult;

/// Begins with a history in which all is well: job 1 has gpu0 from 100 to 200, and job 2 has it
/// from 200 to 300. Both are on node-1, and may be retried once.
class Promises : public testing::Test {
 protected:
  Promises() {
    seen_.lost_after = Duration(50);
    seen_.scheduler_records.reserve(16);  // The tests keep references.
    seen_.runs.reserve(16);
    add_record().mutable_cluster()->set_last_job_id(2);
    for (const std::int64_t job : {1, 2}) {
      const std::string request = fmt::format("request-{}", job);
      seen_.acknowledged.push_back({request, static_cast<JobId>(job), 10 * job});
      auto& record = *add_record().mutable_job();
      record.set_id(job);
      record.mutable_spec()->set_name(request);
      record.mutable_spec()->set_retries(1);
      auto& task = *add_record().mutable_task();
      task.set_job(job);
      task.set_state(pb::SUCCEEDED);
      add_attempt(fmt::format("{}.0.0.1", job), "node-1", {100 * job, 100 * (job + 1)});
    }
  }

  pb::Record& add_record() { return seen_.scheduler_records.emplace_back(); }
  pb::Task& task(std::uint64_t job) { return *seen_.scheduler_records.at(2 * job).mutable_task(); }
  core::Run& first_run() { return seen_.runs.at(0); }

  /// One that succeeds, and is stored so.
  void add_attempt(const std::string& name, const std::string& node, Period alive) {
    const auto id = container(name);
    auto& attempt = *task(number(id.job)).add_attempts();
    attempt.set_node(node);
    attempt.set_assigned_at(alive.from);
    *attempt.mutable_assignment() = assignment(name, {"gpu0"});
    *attempt.mutable_result() = exited(0);
    seen_.runs.push_back({id,
                          fmt::format("request-{}", number(id.job)),
                          node,
                          alive,
                          {{"gpu0", kWhole}},
                          {{alive, {"gpu0"}}},
                          0});
  }

  /// Of job 1's first attempt.
  void store_result(Result result, std::int64_t at = 200) {
    result.set_ended_at(at);
    *task(1).mutable_attempts(0)->mutable_result() = std::move(result);
  }

  void fail_first_run() {
    first_run().exit_code = 3;
    store_result(exited(3));
  }

  void kill_first_run() {
    first_run().exit_code.reset();
    store_result(ended_as(Result::STOPPED));
  }

  void forget_job_2() { seen_.scheduler_records.resize(3); }

  /// On node-1, or to job 1 and its first container.
  void happen(Kind kind, Period when) {
    seen_.incidents.push_back({kind, when, "node-1", container("1.0.0.1"), JobId{1}});
  }

  [[nodiscard]] std::string verdict() const {
    std::string text;
    for (const auto& breach : find_breaches(seen_)) {
      text += (text.empty() ? "" : "; ") + to_string(breach);
    }
    return text;
  }

  core::Observations seen_;
};

TEST_F(Promises, ADeviceMayPassOnAtTheInstantItsOwnerEnds) {
  EXPECT_EQ(verdict(), "");
}

TEST_F(Promises, TwoRunsHoldOneDevice) {
  first_run().alive.to = 201;
  EXPECT_EQ(verdict(),
            "promise 1: gpu0 on node-1 was held 2 times over when 2.0.0.1 joined 1.0.0.1");
  happen(Kind::node_store_lost, {150, 150});
  EXPECT_THAT(verdict(), StartsWith("promise 5: gpu0 on node-1 was held 2 times over"));
}

/// Job 1 is a gang of two. Its second task has gpu1, and runs beside the first.
class GangPromises : public Promises {
 protected:
  GangPromises() {
    pb::JobSpec& spec = *seen_.scheduler_records.at(1).mutable_job()->mutable_spec();
    spec.set_gang(true);
    spec.add_groups()->set_count(2);
    add_attempt("1.0.1.1", "node-1", {100, 200});
    *task(1).mutable_attempts(1)->mutable_assignment() = assignment("1.0.1.1", {"gpu1"});
    second().shares = first_run().peers_shares = {{"gpu1", kWhole}};
    second().peers_shares = {{"gpu0", kWhole}};
    for (core::Run* run : {&first_run(), &second()}) {
      run->in_gang = true;
      run->access.at(0).opened = {"gpu0", "gpu1"};
    }
  }

  core::Run& second() { return seen_.runs.at(2); }
};

TEST_F(GangPromises, EachTaskOpensAllOfTheGangsDevices) {
  EXPECT_EQ(verdict(), "");
  second().access.at(0).opened = {"gpu1"};
  EXPECT_EQ(verdict(), "promise 4: 1.0.1.1 could not open its own gpu0 for 100 ms");
  second().peers_shares.clear();
  EXPECT_EQ(verdict(),
            "promise 4: 1.0.1.1 was given [gpu1], and its gang's devices there are [gpu0, gpu1]");
}

TEST_F(GangPromises, ADeviceIsNotFreeWhileAPeerRuns) {
  second().alive.to = 201;
  EXPECT_EQ(verdict(),
            "promise 1: gpu0 on node-1 was held 2 times over when 2.0.0.1 joined 1.0.1.1");
}

TEST_F(GangPromises, ADeviceIsNotCleanedUpWhileAPeerRuns) {
  first_run().alive.to = 150;
  seen_.clean_ups.push_back({first_run().id, "node-1", "gpu0", 200});
  EXPECT_EQ(verdict(), "");
  seen_.clean_ups.back().at = 160;
  EXPECT_EQ(verdict(), "promise 1: gpu0 was cleaned up after 1.0.0.1 while 1.0.1.1 could open it");
}

TEST_F(Promises, ATaskOutsideAGangHasNoPeers) {
  first_run().peers_shares = {{"gpu1", kWhole}};
  first_run().access.at(0).opened.insert("gpu1");
  EXPECT_THAT(verdict(), StartsWith("promise 4: 1.0.0.1 was given [gpu0, gpu1]"));
}

TEST_F(Promises, SharesMayFillADeviceButNotExceedIt) {
  first_run().alive.to = 250;
  const auto share = [&](std::uint64_t job, std::int64_t amount) {
    seen_.runs.at(job - 1).shares["gpu0"] = amount;
    task(job).mutable_attempts(0)->mutable_assignment()->mutable_devices(0)->set_share(amount);
  };
  share(1, 3000);
  share(2, 7000);
  EXPECT_EQ(verdict(), "");
  share(2, 7001);
  EXPECT_THAT(verdict(), StartsWith("promise 1: gpu0 on node-1 was held 1.0001 times over"));
}

TEST_F(Promises, AStoreHoldsADeviceTwice) {
  std::vector<pb::Record> records(2);
  *records[0].mutable_container()->mutable_assignment() = assignment("1.0.0.1", {"gpu0"});
  *records[1].mutable_container()->mutable_assignment() = assignment("2.0.0.1", {"gpu0"});
  seen_.other_stores.push_back({"node-1's store", records});
  EXPECT_THAT(verdict(), StartsWith("promise 1: in node-1's store, device gpu0"));
  seen_.other_stores.clear();
  for (const int job : {1, 2}) task(job).mutable_attempts(0)->clear_result();
  EXPECT_THAT(verdict(), HasSubstr("promise 1: in the scheduler's store, device gpu0 on node-1"));
}

TEST_F(Promises, OnlyARestoreMayForgetAJobAndOnlyOneAfterTheBackup) {
  forget_job_2();
  EXPECT_EQ(verdict(),
            "promise 2: job 2 was acknowledged and is not in the store; "
            "promise 2: 2.0.0.1 ran, and the scheduler has no record of it");
  happen(Kind::restore, {21, 400});
  EXPECT_EQ(verdict(), "promise 2: job 2 was acknowledged and is not in the store");
  happen(Kind::restore, {15, 400});
  EXPECT_EQ(verdict(), "");
}

TEST_F(Promises, WhatRunsAtARestoreIsAdopted) {
  forget_job_2();
  happen(Kind::restore, {15, 250});
  EXPECT_EQ(verdict(), "promise 5: 2.0.0.1 ran, and the scheduler has no record of it");
}

TEST_F(Promises, AnIdMeansTwoJobsEvenAfterARestore) {
  happen(Kind::restore, {15, 400});
  seen_.acknowledged.push_back({"request-3", JobId{2}, 500});
  EXPECT_EQ(verdict(), "promise 2: job 2 means request-2 and request-3");
}

TEST_F(Promises, OneSubmissionBecomesTwoJobs) {
  seen_.acknowledged.push_back({"request-1", JobId{2}, 30});
  EXPECT_THAT(verdict(), HasSubstr("promise 2: request-1 became job 1 and job 2"));
}

TEST_F(Promises, ARunIsNotAsStored) {
  first_run().stored_first = false;
  EXPECT_EQ(verdict(), "promise 2: 1.0.0.1 started before node-1 had stored it");
  first_run().stored_first = true;
  first_run().node = "node-2";
  EXPECT_EQ(verdict(), "promise 2: 1.0.0.1 ran on another node or other devices than are stored");
}

TEST_F(Promises, AJobNeverEnds) {
  add_record().mutable_job_status()->set_id(2);
  EXPECT_THAT(verdict(), HasSubstr("promise 3: job 2 never ended"));
}

TEST_F(Promises, AKillNeedsACancelOrAReboot) {
  kill_first_run();
  happen(Kind::reboot, {90, 90});
  EXPECT_EQ(verdict(), "promise 3: 1.0.0.1 was killed");
  for (const Kind kind : {Kind::cancel, Kind::reboot}) {
    seen_.incidents.clear();
    happen(kind, {200, 200});
    EXPECT_EQ(verdict(), "");
  }
}

TEST_F(Promises, DoubtKills) {
  kill_first_run();
  for (const Kind kind : {Kind::node_store_lost, Kind::restore}) {
    seen_.incidents.clear();
    happen(kind, {150, 150});
    EXPECT_EQ(verdict(), "promise 5: 1.0.0.1 was killed");
  }
}

TEST_F(Promises, AResultIsWrongOrMadeUp) {
  const std::string wrong = "promise 3: the stored result of 1.0.0.1 is not how it ended";
  for (const auto& result : {exited(1), ended_as(Result::STOPPED), ended_as(Result::REFUSED)}) {
    store_result(result);
    EXPECT_EQ(verdict(), wrong);
  }
  store_result(exited(0));
  seen_.runs.erase(seen_.runs.begin());
  EXPECT_EQ(verdict(), wrong);
}

TEST_F(Promises, AnExitCodeIsLostOnlyWithItsShimOrToARetryInALongSilence) {
  store_result(ended_as(Result::UNKNOWN), 180);
  happen(Kind::silence, {140, 400});
  EXPECT_THAT(verdict(), StartsWith("promise 3: the exit code of 1.0.0.1 was lost"));
  happen(Kind::silence, {120, 400});
  EXPECT_THAT(verdict(), StartsWith("promise 3: the exit code of 1.0.0.1 was lost"))
      << "with no retry, the late result counts";
  add_attempt("1.0.0.2", "node-2", {401, 500});
  EXPECT_THAT(verdict(), HasSubstr("the exit code of 1.0.0.1 was lost")) << "its node was back";
  task(1).mutable_attempts(1)->set_assigned_at(390);
  EXPECT_EQ(verdict(), "");
  seen_.incidents.clear();
  happen(Kind::shim_killed, {150, 150});
  EXPECT_EQ(verdict(), "");
}

TEST_F(Promises, TheSchedulersPauseIsNobodysSilence) {
  seen_.lost_after = Duration(5000);
  store_result(ended_as(Result::UNKNOWN), 9000);
  add_attempt("1.0.0.2", "node-2", {9000, 9100});
  happen(Kind::silence, {120, 10000});
  EXPECT_EQ(verdict(), "");
  happen(Kind::pause, {500, 8900});
  EXPECT_THAT(verdict(), HasSubstr("the exit code of 1.0.0.1 was lost"));
}

TEST_F(Promises, ANodesFailureFailsNoTaskAndCostsNoRetry) {
  seen_.runs.erase(seen_.runs.begin());
  store_result(ended_as(Result::START_FAILED));
  EXPECT_THAT(verdict(), StartsWith("promise 3: 1.0.0.1 was charged with its node's failure"));

  store_result(ended_as(Result::REFUSED));
  task(1).set_state(pb::FAILED);
  pb::JobStatus& status = *add_record().mutable_job_status();
  status.set_id(1);
  status.set_state(pb::FAILED);
  status.set_failed(1);
  EXPECT_EQ(verdict(), "promise 3: the task of 1.0.0.1 failed because its node refused it");
  add_attempt("1.0.0.2", "node-2", {200, 300});
  EXPECT_EQ(verdict(), "promise 3: the task of 1.0.0.2 failed with a retry left");
}

TEST_F(Promises, AnAttemptStartsTwiceUnlessReleased) {
  seen_.runs.push_back(first_run());
  seen_.runs.back().alive = {500, 600};
  happen(Kind::restore, {50, 400});
  EXPECT_EQ(verdict(), "promise 3: 1.0.0.1 started twice");
  happen(Kind::release, {450, 450});
  EXPECT_EQ(verdict(), "");
}

TEST_F(Promises, AttemptsOverlapOnlyOnceTheFirstIsGivenUp) {
  fail_first_run();
  add_attempt("1.0.0.2", "node-2", {190, 290});
  EXPECT_EQ(verdict(), "promise 3: 1.0.0.2 started while 1.0.0.1 ran");
  store_result(ended_as(Result::UNKNOWN), 180);
  happen(Kind::silence, {120, 400});
  EXPECT_EQ(verdict(), "");
}

TEST_F(Promises, ATaskRunsAgainOnlyAfterAFailureAndWithARetryLeft) {
  add_attempt("1.0.0.2", "node-2", {200, 300});
  EXPECT_EQ(verdict(), "promise 3: 1.0.0.2 started after 1.0.0.1 had succeeded");
  fail_first_run();
  EXPECT_EQ(verdict(), "");
  seen_.scheduler_records.at(1).mutable_job()->mutable_spec()->set_retries(0);
  EXPECT_EQ(verdict(), "promise 3: 1.0.0.2 started with no retry left");
}

TEST_F(Promises, ARestoreMayWipeOutAPreemptionThatCameBeforeTheResult) {
  seen_.preemption = true;
  seen_.scheduler_records.at(1).mutable_job()->mutable_spec()->set_retries(0);
  fail_first_run();
  add_attempt("1.0.0.2", "node-2", {300, 400});
  happen(Kind::restore, {301, 350});
  EXPECT_EQ(verdict(), "promise 3: 1.0.0.2 started with no retry left");
  happen(Kind::restore, {250, 350});
  EXPECT_EQ(verdict(), "");
}

TEST_F(Promises, TheRetryOfAnAdoptedAttemptMayRepeatAForgottenOne) {
  fail_first_run();
  first_run().alive.to = 500;
  first_run().shares.clear();
  first_run().access.clear();
  task(1).mutable_attempts(0)->mutable_assignment()->clear_devices();
  add_attempt("1.0.0.2", "node-2", {600, 700});
  seen_.runs.push_back(seen_.runs.back());
  seen_.runs.back().alive = {300, 350};
  happen(Kind::restore, {320, 340});
  EXPECT_THAT(verdict(), HasSubstr("1.0.0.2 started twice"));
  happen(Kind::restore, {250, 400});
  EXPECT_EQ(verdict(), "");
}

TEST_F(Promises, AMemberOfAGangThatHasFailedNeedNotBeAdopted) {
  seen_.runs.at(1).in_gang = true;
  task(2).clear_attempts();
  happen(Kind::restore, {150, 250});
  EXPECT_EQ(verdict(), "promise 5: 2.0.0.1 ran, and the scheduler has no record of it");
  auto& status = *add_record().mutable_job_status();
  status.set_id(2);
  status.set_state(pb::FAILED);
  status.add_groups()->set_abandoned("stopped because of task 1 of its gang");
  EXPECT_THAT(verdict(), Not(HasSubstr("promise 5")));
}

TEST_F(Promises, RulesAreWrongOnlyUntilTheirRepairIsDue) {
  first_run().access.push_back({{150, 160}, {}});
  EXPECT_EQ(verdict(), "promise 4: 1.0.0.1 could not open its own gpu0 for 10 ms");
  first_run().access.back().opened = {"gpu0", "gpu1"};
  happen(Kind::rules_tampered, {150, 159});
  happen(Kind::devices_unseen, {0, 400});
  EXPECT_EQ(verdict(), "promise 4: 1.0.0.1 could open the foreign gpu1 for 10 ms");
  happen(Kind::rules_tampered, {150, 160});
  EXPECT_EQ(verdict(), "");
}

}  // namespace
}  // namespace berth::test
