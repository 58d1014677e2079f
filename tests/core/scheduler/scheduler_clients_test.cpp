#include "tests/core/scheduler/scheduler_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;

using Placing = SchedulerFixture;
using Submitting = SchedulerFixture;
using Retrying = SchedulerFixture;
using Cancelling = SchedulerFixture;
using Explaining = SchedulerFixture;
using Asking = SchedulerFixture;

pb::Envelope output_request(std::string_view id, bool follow = false) {
  pb::Envelope request;
  request.set_request_id(77);
  *request.mutable_read_output()->mutable_container() = core::to_ref(container(id));
  request.mutable_read_output()->set_follow(follow);
  return request;
}

TEST_F(Placing, AJobGoesFromPendingToItsExitCode) {
  join({"a", machine(2)});
  ASSERT_EQ(submit(gpu_job(2 * kWhole)), 1U);
  const auto held = only(launches("a"));
  EXPECT_EQ(held.devices_size(), 2);
  EXPECT_EQ(held.user().uid(), kAlice.uid);
  EXPECT_EQ(state(1), pb::PENDING);
  EXPECT_EQ(why(1), "starting on a");

  start("a", held);
  EXPECT_EQ(state(1), pb::RUNNING);
  EXPECT_EQ(show(1).tasks(0).attempts(0).process().pid(), 4242);

  finish("a", held, exited(42));
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1"));
  EXPECT_EQ(state(1), pb::FAILED);
  EXPECT_EQ(show(1).status().exit_code(), 42);
}

TEST_F(Placing, FreedRoomGoesToTheOldestJobWithoutATick) {
  join({"a"});
  submit(gpu_job(kWhole));
  const auto first = only(launches("a"));
  EXPECT_TRUE(ask(submission(gpu_job(7000))).submitted().waiting());
  submit(gpu_job(6000), kBob);
  EXPECT_THAT(orders("a"), IsEmpty());
  finish("a", first);
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1", "launch 2.0.0.1 gpu0"));
}

TEST_F(Placing, TheTightestNodeIsTaken) {
  join({"big", machine(8)});
  join({"small", machine(2)});
  submit(gpu_job(2 * kWhole));
  submit(gpu_job(8 * kWhole));
  EXPECT_THAT(orders("small"), ElementsAre("launch 1.0.0.1 gpu0 gpu1"));
  EXPECT_EQ(only(launches("big")).devices_size(), 8);
}

TEST_F(Placing, AShareGoesToTheFullestCardWithRoom) {
  join({"a", machine(3)});
  for (const int share : {5000, 7000, 3000, 5000, 10'000}) submit(gpu_job(share));
  EXPECT_THAT(orders("a"),
              ElementsAre("launch 1.0.0.1 gpu0", "launch 2.0.0.1 gpu1", "launch 3.0.0.1 gpu1",
                          "launch 4.0.0.1 gpu0", "launch 5.0.0.1 gpu2"));
}

TEST_F(Placing, EightySmallSharesStartFivePerCard) {
  join({"a", machine(8)});
  join({"b", machine(8)});
  for (int i = 0; i < 81; ++i) submit(gpu_job(1800));
  for (const char* node : {"a", "b"}) {
    std::map<std::string, int> per_card;
    for (const auto& held : launches(node)) ++per_card[held.devices(0).id()];
    EXPECT_THAT(per_card, AllOf(SizeIs(8), testing::Each(testing::Pair(testing::_, 5))));
  }
  EXPECT_EQ(why(81), "needs 0.18 gpu, 1 cpu; the most free on any node is 0.1 gpu");
}

TEST_F(Placing, LeftoversOfDifferentCardsAreNeverAdded) {
  join({"a",
        machine(2),
        {running(assignment("90.0.0.1", {"gpu0"}, 5000)),
         running(assignment("91.0.0.1", {"gpu1"}, 5000))}});
  join({"b", machine(2)});
  submit(gpu_job(8000));
  EXPECT_THAT(orders("a"), IsEmpty());
  EXPECT_THAT(orders("b"), ElementsAre("launch 1.0.0.1 gpu0"));
}

TEST_F(Placing, ACardIsExactlyWholeAfterMuchChurn) {
  join({"a"});
  auto random = seeded(7);
  const std::vector<std::int64_t> shares{1000, 3000, 7000};
  std::vector<pb::Assignment> held;
  int released = 0;
  const auto release_one = [&] {
    std::swap(held[random() % held.size()], held.back());
    finish("a", held.back());
    held.pop_back();
    ++released;
    std::ranges::copy(launches("a"), std::back_inserter(held));
  };
  for (int i = 0; i < 6000; ++i) {
    submit(gpu_job(shares[random() % shares.size()]));
    std::ranges::copy(launches("a"), std::back_inserter(held));
    if (i % 500 == 250) {
      restart();
      join({"a"});
      held = launches("a");
    }
    if (i >= 5) release_one();
  }
  while (!held.empty()) release_one();
  EXPECT_EQ(released, 6000);
  submit(gpu_job(kWhole));
  submit(gpu_job(1));
  EXPECT_THAT(orders("a"), ElementsAre("launch 6001.0.0.1 gpu0"));
}

TEST_F(Placing, CpuAndMemoryAreReservedToo) {
  join({"a"});
  auto spec = gpu_job(0, 3);
  spec.mutable_groups(0)->mutable_resources()->set_memory_bytes(kMiB * 1024 * 30);
  submit(spec);
  EXPECT_THAT(launches("a"), SizeIs(2));
  EXPECT_EQ(why(1), "needs 1 cpu, 30G memory; the most free on any node is 4G memory");
  submit(gpu_job(0, 100));
  EXPECT_THAT(launches("a"), SizeIs(62));
}

TEST_F(Placing, AMillionTasksTakeAFewRecords) {
  join({"a", machine(2)});
  submit(gpu_job(kWhole, 1'000'000));
  const auto held = launches("a");
  EXPECT_THAT(store.records(), SizeIs(7));  // Cluster, node, job, status, events and two tasks.
  restart();
  join({"a", machine(2), {running(held.at(0)), ended(held.at(1), exited(0))}});
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.1.1", "launch 1.0.2.1 gpu1"));
  EXPECT_EQ(cancel(1).job_view().status().cancelled(), 999'997U);
  EXPECT_LT(store.records().size(), 16U);
}

TEST_F(Placing, AnArrayHasTheOutcomeOfItsFirstFailedIndex) {
  join({"a", machine(3)});
  auto spec = gpu_job(kWhole, 3);
  spec.mutable_groups(0)->set_first_index(10);
  submit(spec);
  const auto held = launches("a");
  finish("a", held.at(2), exited(9));
  finish("a", held.at(1), exited(5));
  EXPECT_EQ(state(1), pb::RUNNING);
  finish("a", held.at(0));
  EXPECT_EQ(state(1), pb::FAILED);
  EXPECT_EQ(show(1).status().exit_code(), 5);
  EXPECT_EQ(why(1), "task 11: exited with 5");
}

TEST_F(Submitting, WhatCanNeverFitIsRefusedWithTheLargestThatWould) {
  join({"a", machine(2)});
  join({"b", machine(8)});
  leave("b");
  const auto refusal = ask(submission(gpu_job(9 * kWhole))).failure();
  EXPECT_EQ(refusal.code(), pb::Failure::NEVER_FITS);
  EXPECT_EQ(refusal.message(),
            "no node could ever hold 9 gpu, 1 cpu; the largest request that would fit is 8 gpu, 1 "
            "cpu");
  restart();
  EXPECT_EQ(submit(gpu_job(8 * kWhole)), 1U);
}

TEST_F(Submitting, QueuedAnywayItStartsWhenABigNodeJoins) {
  join({"a"});
  auto request = submission(gpu_job(2 * kWhole));
  request.mutable_submit()->set_queue_anyway(true);
  EXPECT_TRUE(ask(request).submitted().waiting());
  EXPECT_THAT(why(1), StartsWith("no node could ever hold"));
  join({"b", machine(2)});
  EXPECT_THAT(orders("b"), ElementsAre("launch 1.0.0.1 gpu0 gpu1"));
}

TEST_F(Submitting, RootAndOtherUsersNeedANodeThatAdmitsThem) {
  auto alices = machine(1);
  alices.set_only_uid(kAlice.uid);
  join({"a", alices});
  EXPECT_THAT(ask(submission(gpu_job(kWhole)), kBob).failure().message(), HasSubstr("uid 1000"));
  join({"b", machine(2)});
  EXPECT_THAT(ask(submission(gpu_job(kWhole)), kAdmin).failure().message(),
              HasSubstr("allow_root_jobs"));
  submit(gpu_job(kWhole), kBob);
  EXPECT_THAT(launches("b"), SizeIs(1));
}

TEST_F(Submitting, ARequestKeyMakesOneJobPerUserAcrossARestart) {
  join({"a"});
  auto request = submission(gpu_job(kWhole));
  request.mutable_submit()->set_request_key("key");
  EXPECT_EQ(ask(request).submitted().job(), 1U);
  finish("a", only(launches("a")));
  restart();
  pass(14min);
  EXPECT_EQ(ask(request).submitted().job(), 1U);
  EXPECT_EQ(ask(request, kBob).submitted().job(), 2U);
  pass(16min);
  EXPECT_THAT(store.records("live/request/"), IsEmpty());
  EXPECT_EQ(ask(request).submitted().job(), 3U);
}

TEST_F(Submitting, BadRequestsAreAnsweredAndStoreNothing) {
  EXPECT_EQ(ask(submission(gpu_job(12'500))).failure().code(), pb::Failure::INVALID);
  EXPECT_EQ(ask(submission(gpu_job(0))).failure().message(), "no node has joined the cluster");
  EXPECT_THAT(ask({}).failure().message(), HasSubstr("does not know the request"));
  auto future = submission(gpu_job(0));
  future.set_protocol(2);
  EXPECT_THAT(ask(future).failure().message(), HasSubstr("speaks protocol 2"));
  EXPECT_EQ(cancel(5).failure().code(), pb::Failure::NOT_FOUND);
  EXPECT_THAT(store.records(), SizeIs(1));
}

TEST_F(Retrying, AFailedTaskGetsExactlyItsRetries) {
  join({"a"});
  submit(gpu_job(kWhole, 1, 2));
  for (const int code : {1, 2, 3}) finish("a", only(launches("a")), exited(code));
  EXPECT_THAT(launches("a"), IsEmpty());
  EXPECT_EQ(show(1).tasks(0).attempts_size(), 3);
  EXPECT_EQ(show(1).status().exit_code(), 3);
}

TEST_F(Retrying, AWaitingRetrySurvivesARestart) {
  join({"a"});
  submit(gpu_job(kWhole, 1, 1));
  leave("a");
  pass(11min);
  restart();
  join({"b"});
  const auto second = only(launches("b"));
  EXPECT_EQ(second.container().attempt(), 2U);
  finish("b", second);
  EXPECT_EQ(state(1), pb::SUCCEEDED);
  EXPECT_EQ(why(1), "");
}

TEST_F(Retrying, ARefusalCostsNoRetryButCannotGoOnForEver) {
  join({"a"});
  submit(gpu_job(kWhole));
  for (int i = 0; i < 21; ++i) {
    finish("a", only(launches("a")), ended_as(pb::ContainerResult::REFUSED));
  }
  EXPECT_EQ(state(1), pb::FAILED);
}

TEST_F(Cancelling, AWaitingJobEndsAtOnceAndNeverStarts) {
  join({"a"});
  submit(gpu_job(kWhole));
  const auto held = only(launches("a"));
  submit(gpu_job(kWhole));
  EXPECT_EQ(cancel(2).job_view().status().state(), pb::CANCELLED);
  EXPECT_EQ(show(2).tasks(0).state(), pb::CANCELLED);
  finish("a", held);
  EXPECT_THAT(launches("a"), IsEmpty());
}

TEST_F(Cancelling, ARunningJobKeepsItsDeviceUntilItStopsAndIsNotRetried) {
  join({"a"});
  submit(gpu_job(kWhole, 1, 3));
  const auto held = only(launches("a"));
  start("a", held);
  submit(gpu_job(kWhole));
  cancel(1);
  EXPECT_THAT(orders("a"), ElementsAre("stop 1.0.0.1 signal 15 grace 10000"));
  EXPECT_EQ(why(1), "cancelled by its owner; waiting for it to stop");
  finish("a", held, ended_as(pb::ContainerResult::STOPPED));
  EXPECT_THAT(orders("a"), ElementsAre("stored 1.0.0.1", "launch 2.0.0.1 gpu0"));
  EXPECT_EQ(state(1), pb::CANCELLED);
}

TEST_F(Cancelling, ALaterOrderNeverSoftensAnEarlierOne) {
  join({"a"});
  submit(gpu_job(kWhole));
  start("a", only(launches("a")));
  for (const auto manner : {pb::Cancel::INTERRUPT, pb::Cancel::KILL, pb::Cancel::TERMINATE}) {
    cancel(1, kAlice, manner);
  }
  EXPECT_THAT(orders("a"),
              ElementsAre("stop 1.0.0.1 signal 2 grace -1", "stop 1.0.0.1 signal 15 grace 0",
                          "stop 1.0.0.1 signal 15 grace 0"));
}

TEST_F(Cancelling, AFinishedJobKeepsItsResult) {
  join({"a"});
  submit(gpu_job(kWhole));
  finish("a", only(launches("a")));
  EXPECT_EQ(cancel(1).job_view().status().state(), pb::SUCCEEDED);
}

TEST_F(Asking, OnlyTheOwnerAndAnAdminControlAJob) {
  join({"a"});
  auto spec = gpu_job(kWhole);
  spec.add_environment("TOKEN=secret");
  submit(spec);
  start("a", only(launches("a")));
  EXPECT_THAT(show(1).spec().environment(), ElementsAre("TOKEN=secret"));
  EXPECT_THAT(show(1, kAdmin).spec().environment(), ElementsAre("TOKEN=secret"));
  EXPECT_THAT(show(1, kBob).spec().environment(), IsEmpty());
  EXPECT_EQ(ask(output_request("1.0.0.1"), kBob).failure().code(), pb::Failure::DENIED);
  EXPECT_EQ(cancel(1, kBob).failure().code(), pb::Failure::DENIED);
  EXPECT_THAT(orders("a"), IsEmpty());
  cancel(1, kAdmin);
  EXPECT_THAT(why(1), StartsWith("cancelled by an admin"));
}

TEST_F(Asking, ListingsArePagedNewestFirstWithoutEnvironments) {
  join({"a"});
  auto spec = gpu_job(kWhole);
  spec.add_environment("TOKEN=secret");
  for (int i = 0; i < 3; ++i) submit(spec);
  pb::Envelope request;
  request.mutable_list_jobs()->set_limit(2);
  const auto first = ask(request).job_list();
  ASSERT_EQ(first.jobs_size(), 2);
  EXPECT_EQ(first.jobs(0).status().id(), 3U);
  EXPECT_THAT(first.jobs(0).spec().environment(), IsEmpty());
  EXPECT_TRUE(first.more());
  request.mutable_list_jobs()->set_before(2);
  const auto second = ask(request).job_list();
  ASSERT_EQ(second.jobs_size(), 1);
  EXPECT_EQ(second.jobs(0).status().id(), 1U);
  EXPECT_FALSE(second.more());
}

TEST_F(Asking, AWaitIsAnsweredAtTheEndUnlessItsClientHasGone) {
  join({"a"});
  submit(gpu_job(kWhole));
  const auto held = only(launches("a"));
  const auto patient = connect(kAlice);
  const auto gone = connect(kAlice);
  deliver(patient, waiting_for(1));
  deliver(gone, waiting_for(1));
  start("a", held);
  scheduler.on_disconnected(gone, now);
  EXPECT_THAT(received(patient), IsEmpty());
  finish("a", held, exited(3));
  EXPECT_EQ(only(received(patient)).job_view().status().exit_code(), 3);
  EXPECT_THAT(received(gone), IsEmpty());
}

TEST_F(Asking, OutputIsRelayedFromTheNodeOnceTheAttemptExists) {
  join({"a"});
  submit(gpu_job(kWhole, 2));
  const auto first = only(launches("a"));
  const auto client = connect(kAlice);
  deliver(client, output_request("1.0.1.1", true));
  EXPECT_THAT(orders("a"), IsEmpty());
  finish("a", first);

  pb::Envelope answer = received(link("a").connection()).back();
  ASSERT_TRUE(answer.has_read_output());
  answer.mutable_output()->set_stdout_bytes("hello");
  say("a", answer);
  const auto reply = only(received(client));
  EXPECT_EQ(reply.request_id(), 77U);
  EXPECT_EQ(reply.output().stdout_bytes(), "hello");

  deliver(client, output_request("1.0.1.1", true));
  leave("a");
  EXPECT_EQ(only(received(client)).failure().code(), pb::Failure::UNAVAILABLE);
  pass(11min);
  EXPECT_EQ(ask(output_request("1.0.1.1")).failure().code(), pb::Failure::OUTPUT_GONE);
  EXPECT_TRUE(ask(output_request("1.0.1.2", true)).output().no_such_attempt());
}

TEST_F(Explaining, AnUnhealthyCardIsNamedAndUsedOnceItRecovers) {
  auto status = machine(2);
  status.mutable_devices(1)->set_healthy(false);
  status.mutable_devices(1)->set_reason("it is too hot");
  join({"a", status});
  submit(gpu_job(2 * kWhole));
  EXPECT_EQ(why(1),
            "needs 2 gpu, 1 cpu; the most free on any node is 1 gpu; gpu1 on a is unhealthy: it is "
            "too hot");
  pb::Envelope recovered;
  *recovered.mutable_node_status() = machine(2);
  say("a", recovered);
  EXPECT_THAT(orders("a"), ElementsAre("launch 1.0.0.1 gpu0 gpu1"));
}

TEST_F(Explaining, ClosedNodesAreNamed) {
  auto starting = machine(0);
  starting.set_discovering(true);
  join({"a", starting});
  submit(gpu_job(kWhole));
  EXPECT_EQ(why(1),
            "needs 1 gpu, 1 cpu; a is still looking for its devices, or checking its health");
  leave("a");
  EXPECT_EQ(why(1), "needs 1 gpu, 1 cpu; a is offline");
}

TEST_F(Asking, ANumberOutOfBoundsIsRefused) {
  join({"a"});
  const auto job = submit(gpu_job(kWhole));
  pb::Envelope read = output_request("1.0.0.1");
  read.mutable_read_output()->set_stderr_offset(UINT64_MAX);
  EXPECT_EQ(ask(read).failure().code(), pb::Failure::INVALID);
  EXPECT_EQ(cancel(job, kAlice, static_cast<pb::Cancel::Manner>(9)).failure().code(),
            pb::Failure::INVALID);
  EXPECT_FALSE(show(job).status().has_stop());
}

TEST_F(Submitting, InheritedNamesAreKeptOnlyWhereTheyMatter) {
  join({"a"});
  const auto kept_with = [&](const std::string& image) {
    pb::Envelope request = submission(gpu_job(kWhole));
    request.mutable_submit()->set_queue_anyway(true);
    pb::JobSpec& spec = *request.mutable_submit()->mutable_spec();
    spec.mutable_groups(0)->set_image(image);
    for (const std::string name : {"EDITOR", "HOME"}) {
      spec.add_environment(name + "=/a");
      spec.add_inherited(name);
    }
    const pb::JobSpec stored = show(ask(request).submitted().job()).spec();
    EXPECT_THAT(stored.environment(), SizeIs(2));
    return stored.inherited();
  };
  EXPECT_THAT(kept_with(""), ElementsAre("HOME"));
  EXPECT_THAT(kept_with("debian"), ElementsAre("EDITOR", "HOME"));
}

TEST_F(Cancelling, TheHistoryEntryHasTheOwnerAndTheSize) {
  join({"a", machine(2)});
  pb::JobSpec spec = gpu_job(kWhole);
  spec.set_hold(true);
  spec.add_environment("A=" + std::string(5000, 'a'));
  cancel(submit(spec));
  const auto entry = only(store.records(state::kHistoryPrefix)).history_entry();
  EXPECT_EQ(entry.user(), "uid 1000");
  EXPECT_GT(entry.bytes(), 5000U);
}

}  // namespace
}  // namespace berth::test
