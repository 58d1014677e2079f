// Which tasks the scheduler makes peers, and what becomes of a device whose task ends before them.

#include "core/model/peers.hpp"

#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;

constexpr const char* kPair = "{gang: true, array: 0-1, gpu: 1}";

class Peers : public SharingFixture {
 protected:
  /// For each container, the ids of the devices that it may open.
  [[nodiscard]] std::vector<std::set<std::string>> reach(std::uint64_t job) const {
    std::vector<std::set<std::string>> all;
    for (const auto id : of(job)) {
      auto& ids = all.emplace_back();
      for (const auto* device : core::openable_devices(containers.at(id).launch.assignment()))
        ids.insert(device->id());
    }
    return all;
  }

  double gpu_seconds() {
    pb::Envelope request;
    request.mutable_list_usage();
    return ask(request, kAdmin).usage_list().entries(0).seconds().at("gpu");
  }
};

TEST_F(Peers, AGangsTasksMayOpenItsDevicesOnTheirNodeAndNoOthers) {
  add_node("a", 5);
  add_node("b", 2);
  const auto gang = run("{gang: true, array: 0-2, gpu: 2}");
  std::map<std::string, std::set<std::string>> by_node;
  for (const auto id : of(gang)) {
    for (const auto& device : containers.at(id).launch.assignment().devices())
      by_node[containers.at(id).node].insert(device.id());
  }
  ASSERT_THAT(by_node["a"], SizeIs(4));
  for (std::size_t i = 0; i < 3; ++i)
    EXPECT_EQ(reach(gang).at(i), by_node[containers.at(of(gang).at(i)).node]);
}

TEST_F(Peers, TheTasksOfAnArrayAreNoPeers) {
  add_node("a", 2);
  EXPECT_THAT(reach(run("{array: 0-1, gpu: 1}")), ElementsAre(SizeIs(1), SizeIs(1)));
}

TEST_F(Peers, AServerMayOpenTheDevicesAndAnObserverMayNot) {
  add_node("a", 1);
  pb::JobSpec spec = gpu_job(kWhole);
  spec.set_gang(true);
  spec.mutable_groups(0)->set_name("main");
  for (const auto duty : {pb::GroupSpec::SERVER, pb::GroupSpec::OBSERVER}) {
    auto& helper = *spec.add_groups();
    helper.set_name(fmt::format("helper{}", spec.groups_size()));
    helper.set_count(1);
    helper.set_duty(duty);
    helper.add_command("/bin/help");
  }
  const auto job = submit(spec);
  obey();
  EXPECT_THAT(reach(job), ElementsAre(SizeIs(1), SizeIs(1), IsEmpty()));
}

TEST_F(Peers, TheListDoesNotGrowWithTheTasksThatShareADevice) {
  add_node("a", 2);
  const auto gang = run("{gang: true, array: 0-19, gpu: 0.1}");
  ASSERT_THAT(reach(gang), AllOf(SizeIs(20), testing::Each(SizeIs(2))));
  for (const auto id : of(gang)) EXPECT_EQ(containers.at(id).launch.assignment().peers_size(), 1);
}

TEST_F(Peers, AnEndedTasksDeviceIsFreeOnlyOnceItsPeersHaveEnded) {
  add_node("a", 2);
  const auto gang = run(kPair);
  const auto next = run("gpu: 1", kBob);
  end(of(gang).front());
  EXPECT_THAT(of(next), IsEmpty());
  crash();
  EXPECT_THAT(of(next), IsEmpty());
  end_all(gang);
  EXPECT_THAT(of(next), SizeIs(1));
}

TEST_F(Peers, AllElseOfAnEndedTaskIsFreeAtOnce) {
  add_node("a", 2);
  const auto gang = run("{gang: true, array: 0-1, gpu: 1, cpu: 32}");
  const auto next = run("cpu: 32", kBob);
  end(of(gang).front());
  EXPECT_THAT(of(next), SizeIs(1));
}

TEST_F(Peers, AFailureStopsTheGangAtOnceAndItsRetryHasNewPeers) {
  add_node("a", 2);
  const auto gang = run("{gang: true, array: 0-1, gpu: 1, retries: 1}");
  end(of(gang).front(), exited(1));
  EXPECT_EQ(stopping(), of(gang));
  end_stopped();
  ASSERT_THAT(of(gang), SizeIs(2));
  const pb::Assignment& first = containers.at(of(gang).front()).launch.assignment();
  EXPECT_EQ(core::id_of(first.peers(0)), container("1.0.1.2"));
}

TEST_F(Peers, ARefusedTasksDeviceIsKeptToo) {
  add_node("a", 2);
  const auto gang = run(kPair);
  const auto next = run("gpu: 1", kBob);
  end(of(gang).front(), ended_as(pb::ContainerResult::REFUSED));
  EXPECT_THAT(of(next), IsEmpty());
}

TEST_F(Peers, AKeptDeviceCountsAgainstTheLimitsAndInTheHours) {
  configure("queues: {default: {ceiling: {gpu: 2}}}");
  add_node("a", 4);
  const auto gang = run(kPair);
  const auto next = run("gpu: 1");
  wait(4s);
  end(of(gang).front());
  wait(4s);
  crash();
  EXPECT_THAT(of(next), IsEmpty());
  wait(2s);
  end_all(gang);
  EXPECT_THAT(of(next), SizeIs(1));
  EXPECT_DOUBLE_EQ(gpu_seconds(), 20);
}

TEST_F(Peers, PreemptionFreesAKeptDeviceByStoppingItsPeers) {
  configure("preemption: {by_priority: true}");
  add_node("a", 2);
  const auto gang = run(kPair);
  end(of(gang).front());
  const auto urgent = run("{gpu: 2, priority: 5}");
  EXPECT_EQ(stopping(), of(gang));
  end_stopped();
  EXPECT_THAT(of(urgent), SizeIs(1));
}

TEST_F(Peers, AStageWithABarrierKeepsItsDevicesInsideTheExecutor) {
  add_node("a", 2);
  pb::JobSpec spec = gpu_job(kWhole, 2);
  pb::GroupSpec& stage = *spec.mutable_groups(0);
  stage.set_name("together");
  stage.set_executors(1);
  pb::GroupSpec other = stage;
  other.set_name("other");
  stage.set_barrier(true);
  *spec.add_groups() = other;
  auto& executors = *spec.add_executors();
  executors.set_count(2);
  *executors.mutable_resources() = other.resources();
  const auto job = submit(spec);
  obey();
  ASSERT_THAT(reach(job), ElementsAre(SizeIs(2), SizeIs(2)));
  end(container("1.0.0.1"));
  EXPECT_THAT(of(job), ElementsAre(container("1.0.1.1")));
  end(container("1.0.1.1"));
  EXPECT_THAT(of(job), ElementsAre(container("1.1.0.1"), container("1.1.1.1")));
}

TEST_F(Peers, ATaskThatWasGivenUpAndReturnsKeepsItsPeersDeviceAndIsChargedOnce) {
  add_node("a", 2);
  const auto gang = run(kPair);
  end(of(gang).front());
  leave("a");
  online.clear();
  const Duration silence = settings.lost_after + 1s;
  pass(silence);
  ASSERT_EQ(state(gang), pb::LOST);
  const auto next = run("gpu: 1");
  rejoin("a");
  EXPECT_EQ(state(gang), pb::RUNNING);
  EXPECT_THAT(of(next), IsEmpty());
  end_all(gang);
  EXPECT_EQ(state(gang), pb::SUCCEEDED);
  EXPECT_DOUBLE_EQ(gpu_seconds(), 2 * std::chrono::duration<double>(silence).count());
}

TEST_F(Peers, ARepairTakesAKeptDeviceFromAPeerThatCannotBeKilled) {
  add_node("a", 2);
  const auto gang = run(kPair);
  const auto next = run("gpu: 1", kBob);
  end(of(gang).front());
  auto report = running(containers.at(only(of(gang))).launch.assignment());
  report.add_released(only(core::peer_devices(report.assignment())));
  say("a", reporting(report));
  obey();
  EXPECT_THAT(of(next), SizeIs(1));
}

TEST_F(Peers, AContainerThatIsNotKnownHereKeepsItsPeersDeviceToo) {
  pb::Assignment stray = assignment("9.0.0.1", {"gpu0"});
  *stray.add_peers() = assignment("9.0.1.1", {"gpu1"});
  join({"a", machine(2), {running(stray)}});
  submit(gpu_job(kWhole));
  EXPECT_THAT(launches("a"), IsEmpty());
  finish("a", stray);
  EXPECT_THAT(launches("a"), SizeIs(1));
}

}  // namespace
}  // namespace berth::test
