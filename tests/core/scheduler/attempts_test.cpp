// Where and whether a task runs again, and what its attempts leave.

#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;
using testing::Not;
using Result = pb::ContainerResult;

class Attempts : public SharingFixture {
 protected:
  static Result refusal_by_node(bool at_fault) {
    Result result = ended_as(Result::REFUSED);
    result.set_node_at_fault(at_fault);
    return result;
  }

  /// The next launch on "a" is refused before it starts.
  void refuse_next(bool at_fault) { finish("a", only(launches("a")), refusal_by_node(at_fault)); }
};

TEST_F(Attempts, ARetryPrefersANodeOnWhichItHasNotFailed) {
  for (const char* name : {"a", "b", "c"}) add_node(name, 1);
  const auto job = run("{gpu: 1, retries: 3}");
  std::set<std::string> tried;
  for (int i = 0; i < 3; ++i) {
    tried.insert(only(places(job)));
    end(only(of(job)), exited(1));
  }
  EXPECT_THAT(tried, SizeIs(3));
  EXPECT_THAT(of(job), SizeIs(1)) << "with no other left, any node will do";
}

TEST_F(Attempts, ARetryDoesNotWaitForAnotherNode) {
  for (const char* name : {"a", "b"}) add_node(name, 1);
  run("gpu: 1");
  const auto job = run("{gpu: 1, retries: 1}");
  const auto first = places(job);
  end(only(of(job)), exited(1));
  EXPECT_EQ(places(job), first);
}

TEST_F(Attempts, AGangAvoidsOnlyTheNodeOfTheMemberThatFailed) {
  for (const char* name : {"a", "b", "c"}) add_node(name, 1);
  const auto job = run("{gang: true, tasks: 2, gpu: 1, retries: 1}");
  const std::string bad = places(job).at(0);
  end(of(job).at(0), exited(1));
  end_stopped();
  EXPECT_THAT(places(job), AllOf(SizeIs(2), Not(Contains(bad))));
}

TEST_F(Attempts, ANodesOwnFailuresCostNoRetryHoweverMany) {
  join({"a"});
  const auto job = submit(gpu_job(kWhole, 1, 1));
  for (int i = 0; i < 50; ++i) refuse_next(true);
  finish("a", only(launches("a")), exited(1));
  finish("a", only(launches("a")));
  EXPECT_EQ(state(job), pb::SUCCEEDED);
}

TEST_F(Attempts, OtherRefusalsAreBounded) {
  join({"a"});
  const auto job = submit(gpu_job(kWhole));
  for (int i = 0; i < 21; ++i) refuse_next(false);
  EXPECT_EQ(state(job), pb::FAILED);
}

TEST_F(Attempts, WhatHadToBeKilledIsInTheReasons) {
  add_node("a", 0);
  Result result = exited(0);
  result.set_killed("2 processes were killed");
  const auto array = run("tasks: 2");
  end(container("1.0.1.1"), result);
  end_all(array);
  EXPECT_EQ(state(array), pb::SUCCEEDED);
  EXPECT_EQ(show(array).tasks(1).reason(), "2 processes were killed");
  EXPECT_EQ(why(array), "task 1: 2 processes were killed");

  const auto cancelled = run("{}");
  cancel(cancelled);
  result.set_outcome(Result::STOPPED);
  end(only(of(cancelled)), result);
  EXPECT_EQ(why(cancelled), "cancelled by its owner; 2 processes were killed");
  EXPECT_EQ(show(cancelled).tasks(0).reason(), why(cancelled));

  const auto failed = run("tasks: 2");
  result.MergeFrom(exited(3));
  end(of(failed).at(0), result);
  end_all(failed);
  EXPECT_EQ(why(failed), "task 0: exited with 3; 2 processes were killed");
}

TEST_F(Attempts, ALaunchThatNoFrameCanCarryFailsItsAttempt) {
  add_node("a", 0);
  const auto job = run("hold: true");
  // No such job is accepted any more, but an earlier release may have stored one.
  core::Writes writes;
  pb::Record& record = core::put(writes) = only(store.records("job/"));
  record.mutable_job()->mutable_spec()->mutable_groups(0)->add_command(std::string(17 * kMiB, 'x'));
  store.commit(writes);
  crash();
  pb::Envelope request;
  request.mutable_release()->set_job(job);
  ask(request);
  EXPECT_THAT(orders("a"), IsEmpty());
  EXPECT_EQ(state(job), pb::FAILED);
  EXPECT_THAT(why(job), HasSubstr("too large to send to a node"));
  EXPECT_THAT(of(run("{}")), SizeIs(1));
}

class Input : public Attempts {
 protected:
  Input() {
    pb::NodeStatus status = machine(1);
    add_node("a", status);
  }

  /// Starts job 1, and sends it some input.
  void run_with_input(std::uint32_t retries, bool repeatable) {
    pb::JobSpec spec = gpu_job(kWhole, 1, retries);
    spec.mutable_console();
    submit(spec);
    obey();
    pb::Envelope request;
    *request.mutable_send_input()->mutable_container() = to_ref(container("1.0.0.1"));
    request.mutable_send_input()->set_bytes("line\n");
    request.mutable_send_input()->set_repeatable(repeatable);
    deliver(connect(kAlice), request);
  }
};

TEST_F(Input, WhatCanBeSentAgainAllowsARetry) {
  run_with_input(1, true);
  end(only(of(1)), exited(1));
  EXPECT_THAT(of(1), SizeIs(1));
  EXPECT_TRUE(show(1).status().had_input());
}

TEST_F(Input, WhatIsSpentAllowsNoneAlsoAfterARestart) {
  run_with_input(1, false);
  crash();
  end(only(of(1)), exited(1));
  EXPECT_EQ(state(1), pb::FAILED);
  EXPECT_EQ(why(1),
            "exited with 1; it is not run again, because its standard input cannot be read a "
            "second time");
}

TEST_F(Input, APreemptedJobWhoseInputIsSpentFails) {
  configure("preemption: true");
  run_with_input(0, false);
  run("{gpu: 1, priority: 5}");
  Result stopped = exited(0);
  stopped.set_outcome(Result::STOPPED);
  end(only(stopping()), stopped);
  EXPECT_EQ(state(1), pb::FAILED);
  EXPECT_EQ(show(1).status().exit_code(), 143);
  EXPECT_THAT(why(1), AllOf(StartsWith("preempted for job 2"), HasSubstr("it is not run again")));
}

class Digests : public Attempts {
 protected:
  /// Job 1 has three tasks in one image, of which two run.
  Digests() {
    pb::NodeStatus status = machine(2);
    status.set_runs_images(true);
    add_node("a", status);
    run("{gpu: 1, tasks: 3, image: 'registry.test/app:latest'}");
  }

  void report(const std::string& id, const std::string& digest, std::optional<Result> result = {}) {
    auto report = running(containers.at(container(id)).launch.assignment());
    report.set_image_digest(digest);
    if (result) {
      *report.mutable_result() = *result;
      containers.erase(container(id));
    }
    say("a", reporting(report));
    obey();
  }

  std::string digest_for(const std::string& id) {
    return containers.at(container(id)).launch.image_digest();
  }
};

TEST_F(Digests, TheFirstHoldsForTheJobAndAnAttemptWithAnotherRunsAgain) {
  report("1.0.0.1", "sha256:old");
  crash();
  report("1.0.1.1", "sha256:new");
  ASSERT_THAT(stopping(), ElementsAre(container("1.0.1.1")));
  end_stopped();
  EXPECT_EQ(digest_for("1.0.1.2"), "sha256:old");
  end(container("1.0.0.1"));
  EXPECT_EQ(digest_for("1.0.2.1"), "sha256:old");
}

TEST_F(Digests, ASuccessInAnotherImageDoesNotCount) {
  report("1.0.0.1", "sha256:old");
  report("1.0.1.1", "sha256:new", exited(0));
  EXPECT_EQ(show(1).status().succeeded(), 0U);
  EXPECT_EQ(digest_for("1.0.1.2"), "sha256:old");
}

TEST_F(Attempts, AJobStopsWaitingForAReaderThatHasBeenAwayForHalfAMinute) {
  add_node("a", 1);
  pb::JobSpec spec = gpu_job(kWhole);
  spec.set_attached(true);
  pb::Envelope request = waiting_for(submit(spec));
  obey();
  const auto detaches_after = [&](Duration time) {
    now.uptime += time;
    say("a", reporting(running(containers.begin()->second.launch.assignment())));
    pass({});
    return std::ranges::count(received(link("a").connection()), true, &pb::Envelope::has_detach);
  };
  deliver(connect(kAlice), request);
  request.mutable_show_job()->set_attached(true);
  deliver(connect(kBob), request);
  const auto reader = connect(kAlice);
  deliver(reader, request);
  EXPECT_EQ(detaches_after(1min), 0);
  scheduler.on_disconnected(reader, now);
  EXPECT_EQ(detaches_after(29s), 0);
  EXPECT_EQ(detaches_after(1s), 1) << "neither a mere waiter nor another user is its reader";
}

TEST_F(Attempts, FilesAreAskedOfTheNodeOnlyWhereThereMayBeSome) {
  add_node("a", 0);
  run("tasks: 3");
  Result result = exited(0);
  result.set_files_kept(2);
  end(container("1.0.0.1"), result);
  end(container("1.0.1.1"));
  const auto files_of = [](const char* id) {
    pb::Envelope request;
    *request.mutable_read_files()->mutable_container() = to_ref(container(id));
    return request;
  };
  EXPECT_TRUE(ask(files_of("1.0.1.1")).has_files());
  EXPECT_EQ(ask(files_of("1.0.2.1")).failure().code(), pb::Failure::NOT_FOUND);
  EXPECT_EQ(ask(files_of("1.0.0.1"), kBob).failure().code(), pb::Failure::DENIED);

  const auto client = connect(kAlice);
  deliver(client, files_of("1.0.0.1"));
  pb::Envelope relayed = only(received(link("a").connection()));
  ASSERT_TRUE(relayed.has_read_files());
  relayed.mutable_files()->add_pieces()->set_path("result.txt");
  say("a", relayed);
  EXPECT_EQ(only(received(client)).files().pieces(0).path(), "result.txt");
  leave("a");
  EXPECT_EQ(ask(files_of("1.0.0.1")).failure().message(), "the files are on a, which is offline");
}

}  // namespace
}  // namespace berth::test
