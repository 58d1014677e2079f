#include "core/spec/stages.hpp"
#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;
using testing::Each;
using testing::UnorderedElementsAre;

std::string per_executor(const std::string& yaml) {
  const pb::JobSpec spec = must(parse_job(yaml));
  const auto [count, limited_by] =
      core::tasks_per_executor(spec.executors(0).resources(), spec.groups(0).resources());
  return fmt::format("{} by {}", count, limited_by);
}

std::vector<std::string> notices_of(const std::string& yaml) {
  return core::executor_notices(must(parse_job(yaml)));
}

TEST(TaskAmounts, AShareGivesTheFloorOfItsInverse) {
  for (const auto& [share, tasks] : std::map<std::string, int>{{"0.1", 10},
                                                               {"0.11", 9},
                                                               {"0.125", 8},
                                                               {"0.14", 7},
                                                               {"0.16", 6},
                                                               {"0.2", 5},
                                                               {"0.25", 4},
                                                               {"0.33", 3},
                                                               {"0.5", 2},
                                                               {"0.0107", 93},
                                                               {"0.4", 2}}) {
    EXPECT_EQ(per_executor("{executors: {gpu: 1, cpu: 100}, gpu: " + share + "}"),
              fmt::format("{} by gpu", tasks));
  }
  EXPECT_THAT(notices_of("{executors: {gpu: 1}, gpu: 0.3}"),
              ElementsAre("0.333 gpu: 3 tasks per device"));
  EXPECT_EQ(per_executor("{executors: {gpu: 12, cpu: 100}, gpu: 4}"), "3 by gpu");
}

TEST(TaskAmounts, BadOnesAreRefusedWithTheRule) {
  for (const std::string share : {"0.51", "0.7", "0.9"}) {
    EXPECT_THAT(error_of(parse_job("{executors: {gpu: 1}, gpu: " + share + "}")),
                HasSubstr("or at most 0.5 of one"));
    EXPECT_TRUE(parse_job("gpu: " + share));
  }
  for (const std::string share : {"1.25", "1.5", "2.5"}) {
    EXPECT_THAT(error_of(parse_job("{executors: {gpu: 4}, gpu: " + share + "}")),
                HasSubstr("above 1 only whole numbers"));
  }
  EXPECT_THAT(error_of(parse_job("executors: {gpu: 0.25}")), HasSubstr("holds whole devices"));
  EXPECT_THAT(error_of(parse_job("executors: {gpu: 0.5}")), HasSubstr("holds whole devices"));
  EXPECT_THAT(error_of(parse_job("executors: {gpu: 1.5}")), HasSubstr("only whole numbers"));
  EXPECT_EQ(error_of(parse_job("{executors: {cpu: 2}, gpu: 1}")),
            "a task needs 1 gpu, and its executor has none");
  EXPECT_EQ(error_of(parse_job("{executors: {gpu: 1}, gpu: 2}")),
            "a task needs 2 gpu, and its executor has 1");
  EXPECT_EQ(error_of(parse_job("{executors: {cpu: 2}, stages: {x: {cpu: 3}}}")),
            "stage x: a task needs 3 cpu, and its executor has 2");
}

TEST(TaskAmounts, LeftOutMeansOneAndZeroMeansNoneAlsoWhenNormalizedAgain) {
  const pb::JobSpec spec =
      must(parse_job("{executors: {gpu: 2, fpga: 2, memory: 8G}, stages: {a: {}, b: {gpu: 0}, c: "
                     "{gpu: 0, fpga: 0}}}"));
  EXPECT_EQ(core::describe(spec.groups(0).resources()), "1 fpga, 1 gpu, 1 cpu, 4G memory");
  EXPECT_EQ(core::describe(spec.groups(1).resources()), "1 fpga, 1 cpu, 4G memory");
  EXPECT_EQ(core::describe(spec.groups(2).resources()), "1 cpu, 4G memory");
  EXPECT_EQ(must(core::normalize(spec)).DebugString(), spec.DebugString());
}

TEST(TaskAmounts, TheLimitingResourceIsNamedAndWasteIsWarnedOf) {
  EXPECT_EQ(per_executor("{executors: {gpu: 4, cpu: 1}, gpu: 2}"), "1 by cpu");
  EXPECT_THAT(notices_of("{executors: {gpu: 4, cpu: 1}, gpu: 2}"),
              ElementsAre("warning: cpu limits an executor to 1 task at a time, while its 4 gpu "
                          "could serve 2 at 2 each; the rest is wasted"));
  EXPECT_EQ(per_executor("executors: {gpu: 2, cpu: 1}"), "1 by cpu");
  EXPECT_EQ(per_executor("executors: {gpu: 2, cpu: 2}"), "2 by cpu");
  EXPECT_THAT(notices_of("executors: {gpu: 2, cpu: 2}"), IsEmpty());
  EXPECT_EQ(must(parse_job("executors: {gpu: 2}")).executors(0).resources().cpu(), 2 * kWhole);
  EXPECT_EQ(per_executor("{executors: {gpu: 2, cpu: 2}, gpu: 2}"), "1 by gpu");
  EXPECT_THAT(notices_of("{executors: {gpu: 2, cpu: 2}, gpu: 2}"),
              ElementsAre(HasSubstr("gpu limits an executor to 1 task")));
  EXPECT_THAT(notices_of("{executors: {gpu: 2}, gpu: 0}"),
              ElementsAre(HasSubstr("its tasks use no gpu")));
}

TEST(StageRules, AreChecked) {
  EXPECT_THAT(error_of(parse_job("stages: {a: {after: b}, b: {after: a}, c: {}}")),
              HasSubstr("circle, so a, b could never"));
  EXPECT_THAT(error_of(parse_job("stages: {load: {}, b: {after: laod}}")),
              HasSubstr("the nearest is load"));
  EXPECT_THAT(error_of(parse_job("{gang: true, stages: {a: {}, b: {after: a}}}")),
              HasSubstr("with 'barrier'"));
  EXPECT_THAT(error_of(parse_job("{gpu: 1, stages: {a: {}}}")),
              HasSubstr("give them to each stage"));
  EXPECT_THAT(error_of(parse_job("{gang: true, tasks: 4097}")), HasSubstr("at most 4096"));
  EXPECT_THAT(error_of(parse_job(
                  "{executors: {count: 2, gpu: 1}, stages: {a: {tasks: 3, barrier: true}}}")),
              HasSubstr("runs its 3 tasks at once, and its executors have room for 2"));
}

class Executors : public SharingFixture {
 protected:
  int held_by(std::uint64_t job) { return show(job).executors_size(); }
};

TEST_F(Executors, TasksTakeTheirSlots) {
  add_node("a", 4);
  const auto by_cpu = run("{executors: {gpu: 4, cpu: 2}, tasks: 3}");
  EXPECT_THAT(places(by_cpu), ElementsAre("a gpu0", "a gpu1"));
  EXPECT_EQ(why(by_cpu), "1 more wait for room in its executors, of which it has 1");
  const auto thirds = run("{executors: {gpu: 1, cpu: 4}, gpu: 0.33, tasks: 5}");
  EXPECT_THAT(of(thirds), IsEmpty()) << "an executor's idle GPUs are its own";
  EXPECT_EQ(state(thirds), pb::PENDING);
  while (!of(by_cpu).empty()) end_all(by_cpu);
  EXPECT_EQ(state(by_cpu), pb::SUCCEEDED);
  EXPECT_THAT(places(thirds), AllOf(SizeIs(3), Each("a gpu0")));
}

TEST_F(Executors, OneThatWasReservedIsFilledBeforeItsJobIsGivenAnother) {
  add_node("a", 2);
  add_node("b", 4);
  run("gpu: 2");
  const auto before = run("executors: {count: 2, gpu: 2}");
  const auto job = run("{executors: {count: 2, gpu: 2}, tasks: 2}");
  end_all(before);
  EXPECT_THAT(of(job), SizeIs(2));
  EXPECT_EQ(held_by(job), 1);
  EXPECT_THAT(of(run("gpu: 1")), SizeIs(1));
}

TEST_F(Executors, TwoOfFourGpusGiveFourSlotsOfTwo) {
  add_node("a", 4);
  add_node("b", 4);
  const auto job = run("{executors: {count: 2, gpu: 4, cpu: 4}, gpu: 2, cpu: 2, tasks: 9}");
  EXPECT_THAT(places(job),
              UnorderedElementsAre("a gpu0 gpu1", "a gpu2 gpu3", "b gpu0 gpu1", "b gpu2 gpu3"));
}

TEST_F(Executors, OutsideThemUnequalSharesFillOneDevice) {
  add_node("a", 4);
  EXPECT_THAT(of(run("{gpu: 0.7, tasks: 4}")), SizeIs(4));
  const auto too_large = run("{gpu: 0.4, tasks: 4, priority: -1}");
  EXPECT_THAT(of(too_large), IsEmpty());
  EXPECT_THAT(of(run("{gpu: 0.3, tasks: 4}")), SizeIs(4));
}

TEST_F(Executors, ACpuStageHoldsNoGpuAndAllOfItSurvivesRestarts) {
  add_node("a", 2);
  const auto job = run(R"(
executors: {gpu: 2}
stages:
  - {name: load, tasks: 2, executors: {cpu: 2}}
  - {name: train, after: load, tasks: 3}
  - {name: score, after: train}
  - {name: report, after: score, executors: {cpu: 1}}
)");
  EXPECT_THAT(places(job), ElementsAre("a", "a"));
  EXPECT_EQ(why(job), "train: waits for stage load");
  const auto other = run("gpu: 2", kBob);
  ASSERT_THAT(of(other), SizeIs(1));
  end_all(job);
  EXPECT_THAT(why(job), StartsWith("needs an executor of 2 gpu, 2 cpu"));
  crash();
  end_all(other);
  EXPECT_THAT(places(job), ElementsAre("a gpu0", "a gpu1"));
  EXPECT_THAT(containers.begin()->second.launch.environment(), Contains("BERTH_STAGE=train"));

  const auto waiting = run("gpu: 1", kBob);
  end_all(job);
  crash();
  end_all(job);
  ASSERT_THAT(of(job), ElementsAre(container("1.2.0.1")));
  EXPECT_THAT(of(waiting), IsEmpty()) << "the executor passes from one stage to the next";
  end_all(job);
  EXPECT_THAT(places(job), ElementsAre("a"));
  EXPECT_THAT(of(waiting), SizeIs(1));
  end_all(job);
  EXPECT_EQ(state(job), pb::SUCCEEDED);
  EXPECT_THAT(store.records("live/executor/"), IsEmpty());
}

TEST_F(Executors, ABarrierStartsWholeOrNotAtAll) {
  add_node("a", 3);
  const auto first = run("gpu: 1", kBob);
  const auto job =
      run("{executors: {count: 3, gpu: 1}, stages: {sync: {tasks: 3, barrier: true}}}");
  EXPECT_THAT(of(job), IsEmpty());
  EXPECT_EQ(held_by(job), 0);
  end_all(first);
  EXPECT_THAT(of(job), SizeIs(3));
  EXPECT_THAT(refusal("{executors: {count: 4, gpu: 1}, stages: {sync: {tasks: 4, barrier: true}}}"),
              HasSubstr("room for 3 of the 4"));
}

TEST_F(Executors, AFailedStageTakesItsSuccessorsAlongAndNoOther) {
  add_node("a", 0);
  const auto job = run("stages: {a: {}, b: {after: a, tasks: 2}, c: {after: b}, d: {}}");
  end(container("1.0.0.1"), exited(7));
  EXPECT_EQ(state(job), pb::RUNNING);
  crash();
  end(container("1.3.0.1"));
  const pb::JobView view = show(job);
  EXPECT_EQ(view.status().state(), pb::FAILED);
  EXPECT_EQ(view.status().exit_code(), 7);
  EXPECT_EQ(view.status().reason(), "task 0 of a: exited with 7");
  EXPECT_EQ(view.status().cancelled(), 3U);
  EXPECT_EQ(view.tasks(3).reason(), "not run, because stage b did not succeed");
  EXPECT_EQ(view.tasks(3).end().cause(), pb::End::DEPENDENCY_FAILED);
}

TEST_F(Executors, OneOnALostOrDrainedNodeIsReplaced) {
  add_node("a", 1);
  const auto job = run("{executors: {gpu: 1}, tasks: 3, retries: 1}");
  add_node("b", 1);
  pb::Envelope drain;
  drain.mutable_drain()->set_node("a");
  ask(drain, kAdmin);
  end_all(job);
  EXPECT_THAT(places(job), ElementsAre("b gpu0"));

  add_node("c", 1);
  online.erase("b");
  containers.clear();
  wait(11min);
  EXPECT_THAT(of(job), ElementsAre(container("1.0.1.2")));
  EXPECT_THAT(places(job), ElementsAre("c gpu0"));
  EXPECT_EQ(held_by(job), 1);
}

TEST_F(Executors, ACardThatCannotBeSharedRunsOneTaskAtATime) {
  pb::NodeStatus status = machine(1);
  status.mutable_devices(0)->set_whole_only(true);
  add_node("a", status);
  const auto job = run("{executors: {count: 1, gpu: 1}, tasks: 2, gpu: 0.5}");
  for (int task = 0; task < 2; ++task) {
    EXPECT_EQ(containers.at(only(of(job))).launch.assignment().devices(0).share(), kWhole);
    end_all(job);
  }
  EXPECT_EQ(state(job), pb::SUCCEEDED);
}

TEST_F(Executors, AShareThatWaitsKeepsNoWholeRequestFromACardThatCannotBeShared) {
  add_node("a", 1);
  pb::NodeStatus status = machine(1);
  status.mutable_devices(0)->set_whole_only(true);
  add_node("b", status);
  EXPECT_THAT(places(run("{gpu: 0.5, tasks: 3}")), ElementsAre("a gpu0", "a gpu0"));
  EXPECT_THAT(places(run("gpu: 1")), ElementsAre("b gpu0"));
}

class Gangs : public SharingFixture {};

TEST_F(Gangs, AFailedMemberRestartsAllWithinTheRetries) {
  add_node("a", 3);
  const auto job = run("{gang: true, gpu: 1, tasks: 3, retries: 1}");
  end(container("1.0.0.1"));
  crash();
  end(container("1.0.1.1"), exited(3));
  EXPECT_THAT(stopping(), ElementsAre(container("1.0.2.1")));
  EXPECT_EQ(why(job), "its gang starts again once all of it has stopped");
  crash();
  end_stopped();
  EXPECT_THAT(of(job),
              ElementsAre(container("1.0.0.2"), container("1.0.1.2"), container("1.0.2.2")));

  end(container("1.0.2.2"), exited(4));
  end_stopped();
  EXPECT_EQ(state(job), pb::FAILED);
  EXPECT_EQ(show(job).status().exit_code(), 4);
  EXPECT_EQ(show(job).tasks(0).reason(), "stopped because of task 2 of its gang: exited with 4");
  EXPECT_EQ(show(job).tasks(0).end().cause(), pb::End::STOPPED_WITH_GANG);
}

TEST_F(Gangs, ARefusalByOneNodeCostsNoRetry) {
  add_node("a", 2);
  const auto job = run("{gang: true, gpu: 1, tasks: 2}");
  end(container("1.0.0.1"), ended_as(pb::ContainerResult::REFUSED));
  end_stopped();
  ASSERT_THAT(of(job), SizeIs(2));
  end_all(job);
  EXPECT_EQ(state(job), pb::SUCCEEDED);
  EXPECT_THAT(store.records("live/task/"), IsEmpty());
}

TEST_F(Gangs, OfSeveralShapesAreFittedWhereOneAtATimeWouldFail) {
  add_node("a", 4);
  add_node("b", 3);
  EXPECT_THAT(
      of(run("{gang: true, stages: {chief: {gpu: 3}, worker: {gpu: 2, tasks: 2}, board: {}}}")),
      SizeIs(4));
}

TEST_F(Gangs, AllRunWholeThroughRestartsInTheMiddleOfPlacements) {
  add_node("a", 8);
  add_node("b", 8);
  auto random = seeded(9);
  std::map<std::uint64_t, std::size_t> sizes;
  for (int i = 0; i < 62; ++i) {
    const std::size_t size = i == 20 || i == 21 ? 9 + (i % 2) : 1 + (random() % 8);
    sizes[run(fmt::format("{{gang: true, gpu: 1, tasks: {}}}", size))] = size;
  }
  while (!containers.empty()) {
    for (const auto& [job, size] : sizes) EXPECT_THAT(of(job).size(), testing::AnyOf(0, size));
    const auto job =
        std::next(containers.begin(), static_cast<int>(random() % containers.size()))->first.job;
    const bool crashes = random() % 3 == 0;
    for (const auto id : of(number(job))) end(id, exited(0), !crashes);
    if (crashes) crash();
  }
  for (const auto& [job, size] : sizes) EXPECT_EQ(state(job), pb::SUCCEEDED) << job;
}

TEST_F(Gangs, KeepTogetherAndApart) {
  add_node("a", 2, {"rack=r1"});
  add_node("b", 2, {"rack=r2"});
  add_node("c", 2, {"rack=r2"});
  add_node("d", 2);
  const auto nodes_of = [&](std::uint64_t job) {
    std::multiset<char> names;
    for (const auto& place : places(job)) names.insert(place.front());
    return std::string(names.begin(), names.end());
  };
  const auto trial = [&](const std::string& yaml) {
    const auto job = run(yaml);
    std::string names = nodes_of(job);
    cancel(job);
    obey();
    end_stopped();
    return names;
  };
  EXPECT_EQ(trial("{gang: true, gpu: 1, tasks: 4, together: rack}"), "bbcc");
  EXPECT_EQ(trial("{gang: true, gpu: 1, tasks: 4, apart: node}"), "abcd");
  EXPECT_EQ(trial("{gang: true, gpu: 1, tasks: 2, together: rack, apart: node}"), "bc");
  EXPECT_THAT(trial("{gpu: 1, tasks: 3, together: node}"), testing::AnyOf("aa", "bb", "cc", "dd"));
  EXPECT_THAT(trial("{gpu: 1, tasks: 3, apart: rack}"), testing::AnyOf("ab", "ac"));
  EXPECT_EQ(trial("{executors: {count: 4, gpu: 1, apart: node}, tasks: 9}"), "abcd");
  EXPECT_THAT(refusal("{gang: true, gpu: 1, tasks: 3, together: node}"),
              HasSubstr("room for 2 of the 3"));
  EXPECT_THAT(refusal("{gpu: 1, tasks: 3, apart: zone}"),
              HasSubstr("none that suits it has the attribute"));

  const auto spread = run("{tasks: 3, apart: rack}");
  EXPECT_THAT(why(spread), HasSubstr("every rack that suits it has one already"));
  end(of(spread).front());
  EXPECT_THAT(of(spread), SizeIs(2));
}

}  // namespace
}  // namespace berth::test
