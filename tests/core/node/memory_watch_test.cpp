// How a node keeps a task to its share of a GPU's memory.

#include "core/model/peers.hpp"
#include "tests/core/node/driven_node.hpp"

namespace berth::test {
namespace {

using namespace core;

constexpr const char* kFirst = "1.0.0.1";
constexpr const char* kPeer = "1.0.1.1";
constexpr const char* kOther = "2.0.0.1";
constexpr std::int64_t kGiB = 1024 * kMiB;

pb::Assignment with_share(std::string_view id, const std::string& device, std::int64_t share) {
  pb::Assignment held = assignment(id, {device});
  held.mutable_devices(0)->set_share(share);
  return held;
}

pb::Assignment half(std::string_view id, const std::string& device = "gpu0") {
  return with_share(id, device, kWhole / 2);
}

/// A node with two GPUs of 40G.
class GpuShares : public DrivenNode {
 protected:
  GpuShares() { settings.machine.set_isolation("cgroup-v2"); }

  NodeStep start(const std::vector<Evidence>& evidence = {}) {
    NodeStep first = restart(evidence);
    connect();
    std::vector cards{gpu("gpu0", 0), gpu("gpu1", 1)};
    for (auto& card : cards) {
      card.set_memory_mib(40 * 1024);
      card.set_memory_limit(offered_limit);
    }
    apply(node->on_discovery(discovery(cards)));
    return first;
  }

  NodeStep started(std::string_view id) { return apply(node->on_started(container(id), {})); }

  NodeStep run(const pb::Assignment& held) {
    EXPECT_THAT(actions_of<StartContainer>(launch(held)), SizeIs(1));
    return apply(node->on_started(id_of(held), {}));
  }

  /// One round, in which the containers are found with so many GiB on gpu0 and nothing on gpu1.
  NodeStep measure(const std::map<std::string, std::int64_t>& gib, const std::string& doubt = "",
                   const std::string& error = "") {
    NodeStep on_gpu0;
    for (auto& [work] : actions_of<WorkOnDevice>(apply(node->on_measurement_due()))) {
      if (work.device().id() != "gpu0") {
        apply(node->on_work_done(work));
        continue;
      }
      for (auto& use : *work.mutable_uses()) {
        if (const auto found = gib.find(to_string(id_of(use.container()))); found != gib.end())
          use.set_bytes(found->second * kGiB);
      }
      work.set_doubt(doubt);
      work.set_error(error);
      on_gpu0 = apply(node->on_work_done(work));
    }
    return on_gpu0;
  }

  static bool stops_nobody(const NodeStep& step) { return actions_of<StopContainer>(step).empty(); }

  static pb::ContainerResult stopped_with(int code) {
    pb::ContainerResult result = ended_as(pb::ContainerResult::STOPPED);
    result.set_exit_code(code);
    return result;
  }

  pb::MemoryLimit offered_limit = pb::MEMORY_LIMIT_WATCHED;
};

TEST_F(GpuShares, TwoMeasurementsInARowStopTheOffenderAlone) {
  start();
  EXPECT_THAT(actions_of<MeasureLater>(run(half(kFirst))), SizeIs(1));
  EXPECT_THAT(actions_of<MeasureLater>(run(half(kOther))), IsEmpty());
  for (const std::int64_t gib : {20, 20, 31, 19, 31})
    EXPECT_TRUE(stops_nobody(measure({{kFirst, gib}, {kOther, 9}}))) << gib;
  const auto order = only(actions_of<StopContainer>(measure({{kFirst, 31}, {kOther, 9}})));
  EXPECT_EQ(order.id, container(kFirst));
  EXPECT_EQ(order.order.grace_ms(), 2000);
  EXPECT_TRUE(stops_nobody(stop(kFirst)));

  const auto result = result_in(end(kFirst, stopped_with(0)));
  EXPECT_EQ(result.reason(), "out of GPU memory: 31G of its 20G");
  EXPECT_EQ(result.end().cause(), pb::End::OUT_OF_MEMORY);
  EXPECT_EQ(result.exit_code(), 137);
}

TEST_F(GpuShares, WholeCardsAreNotWatchedAndTheWatchEndsWithTheLastShare) {
  start();
  EXPECT_THAT(actions_of<MeasureLater>(run(assignment(kOther, {"gpu1"}))), IsEmpty());
  run(half(kFirst));
  end(kFirst);
  EXPECT_THAT(apply(node->on_measurement_due()).actions, IsEmpty());
}

TEST_F(GpuShares, TheStopAndItsFiguresSurviveRestarts) {
  start();
  run(half(kFirst));
  measure({{kFirst, 31}});
  measure({{kFirst, 32}});
  EXPECT_THAT(actions_of<StopContainer>(start({running(half(kFirst))})), SizeIs(1));
  restart({{.id = container(kFirst), .exit = stopped_with(143)}});
  const auto result = connect().containers(0).result();
  EXPECT_EQ(result.reason(), "out of GPU memory: 32G of its 20G");
  EXPECT_EQ(result.exit_code(), 137);
}

TEST_F(GpuShares, AJobThatEndsBeforeTheStopKeepsItsResult) {
  start();
  run(half(kFirst));
  measure({{kFirst, 31}});
  measure({{kFirst, 31}});
  EXPECT_EQ(result_in(end(kFirst)).exit_code(), 0);
}

TEST_F(GpuShares, DoubtOnlyWarnsAndAFailedMeasurementBreaksARow) {
  start();
  run(half(kFirst));
  measure({{kFirst, 31}});
  EXPECT_TRUE(stops_nobody(measure({{kFirst, 31}}, "", "it hangs")));
  EXPECT_TRUE(stops_nobody(measure({{kFirst, 31}})));
  EXPECT_THAT(status.warnings(), IsEmpty());
  for (int round = 0; round < 3; ++round)
    EXPECT_TRUE(stops_nobody(measure({}, "pid 7 is unknown")));
  EXPECT_THAT(status.warnings(), ElementsAre(HasSubstr("gpu0 unseen: pid 7 is unknown")));
  measure({});
  EXPECT_THAT(status.warnings(), IsEmpty());
}

TEST_F(GpuShares, ASilentPluginIsAskedOnlyOnce) {
  start();
  run(half(kFirst));
  std::size_t asked = 0;
  for (int round = 0; round < 9; ++round)
    asked += actions_of<WorkOnDevice>(apply(node->on_measurement_due())).size();
  EXPECT_EQ(asked, 1U);
  EXPECT_THAT(status.warnings(), ElementsAre(HasSubstr("does not answer")));
  end(kFirst);
  apply(node->on_measurement_due());
  EXPECT_THAT(status.warnings(), IsEmpty());
}

TEST_F(GpuShares, WhatATaskPutsOnAPeersCardCountsAgainstThePeersShare) {
  start();
  pb::Assignment owner = half(kFirst);
  pb::Assignment guest = half(kPeer, "gpu1");
  *owner.add_peers() = guest;
  *guest.add_peers() = half(kFirst);
  launch(owner);
  launch(guest);
  started(kFirst);
  started(kPeer);
  for (int round = 0; round < 3; ++round)
    EXPECT_TRUE(stops_nobody(measure({{kFirst, 15}, {kPeer, 5}})));
  measure({{kFirst, 15}, {kPeer, 6}});
  EXPECT_EQ(only(actions_of<StopContainer>(measure({{kFirst, 15}, {kPeer, 6}}))).id,
            container(kPeer));
  EXPECT_EQ(result_in(end(kPeer, stopped_with(143))).reason(),
            "out of GPU memory: its 6G on a peer's GPU gave the job 21G of its 20G there");
}

TEST_F(GpuShares, TheSharesOfAllPeersOnACardCountAndSoDoesWhatAllOfThemUse) {
  start();
  std::vector gang{with_share(kFirst, "gpu0", kWhole / 4), with_share(kPeer, "gpu0", kWhole / 4),
                   half("1.0.2.1", "gpu1")};
  make_peers({&gang.at(0), &gang.at(1), &gang.at(2)});
  for (const auto& task : gang) launch(task);
  for (const auto& task : gang) apply(node->on_started(id_of(task), {}));
  for (int round = 0; round < 3; ++round)
    EXPECT_TRUE(stops_nobody(measure({{kFirst, 10}, {kPeer, 9}, {"1.0.2.1", 1}})));
  measure({{kFirst, 10}, {kPeer, 9}, {"1.0.2.1", 2}});
  EXPECT_EQ(only(actions_of<StopContainer>(measure({{kFirst, 10}, {kPeer, 9}, {"1.0.2.1", 2}}))).id,
            container("1.0.2.1"));
}

TEST_F(GpuShares, WarnTellsTheOwnerOnceAndStopsNobody) {
  settings.gpu_memory_limits = LimitPolicy::warn;
  offered_limit = pb::MEMORY_LIMIT_DRIVER;
  start();
  EXPECT_EQ(status.devices(0).memory_limit(), pb::MEMORY_LIMIT_WARNED);
  run(half(kFirst));
  measure({{kFirst, 31}});
  const NodeStep step = measure({{kFirst, 31}});
  EXPECT_TRUE(stops_nobody(step));
  EXPECT_THAT(only(actions_of<Send>(step)).envelope.container_report().note(),
              HasSubstr("31G of its 20G"));
  EXPECT_THAT(measure({{kFirst, 31}}).actions, IsEmpty());
}

TEST_F(GpuShares, OffNeitherLimitsNorWatches) {
  settings.gpu_memory_limits = LimitPolicy::off;
  offered_limit = pb::MEMORY_LIMIT_DRIVER;
  start();
  EXPECT_EQ(status.devices(0).memory_limit(), pb::MEMORY_LIMIT_NONE);
  EXPECT_THAT(actions_of<MeasureLater>(run(half(kFirst))), IsEmpty());
}

TEST_F(GpuShares, ATaskThatStartedWithoutALimitNeverGetsOne) {
  settings.gpu_memory_limits = LimitPolicy::off;
  start();
  run(half(kFirst));
  settings.gpu_memory_limits = LimitPolicy::enforce;
  start({running(half(kFirst))});
  run(half(kOther));
  for (int round = 0; round < 3; ++round) EXPECT_TRUE(stops_nobody(measure({{kFirst, 31}})));
}

TEST_F(GpuShares, AVerySmallShareGetsANote) {
  start();
  EXPECT_THAT(only(actions_of<Send>(run(with_share(kFirst, "gpu0", kWhole / 80))))
                  .envelope.container_report()
                  .note(),
              HasSubstr("only 512M"));
}

class DriverLimits : public GpuShares {
 protected:
  DriverLimits() {
    offered_limit = pb::MEMORY_LIMIT_DRIVER;
    start();
  }

  pb::DeviceWork limit_for(std::string_view id) {
    const NodeStep launched = launch(half(id));
    EXPECT_THAT(actions_of<MakeCgroup>(launched), SizeIs(1));
    EXPECT_THAT(actions_of<StartContainer>(launched), IsEmpty());
    return only(actions_of<WorkOnDevice>(apply(node->on_cgroup_made(container(id), "/jobs/it"))))
        .work;
  }

  bool starts_after(const pb::DeviceWork& work) {
    return !actions_of<StartContainer>(apply(node->on_work_done(work))).empty();
  }

  bool is_watched(std::string_view id) { return !actions_of<MeasureLater>(started(id)).empty(); }
};

TEST_F(DriverLimits, ComeBetweenTheCgroupAndTheStartAndReplaceTheWatch) {
  const pb::DeviceWork work = limit_for(kFirst);
  EXPECT_EQ(work.cgroup(), "/jobs/it");
  EXPECT_EQ(work.memory_limit_bytes(), 20 * kGiB);
  EXPECT_TRUE(starts_after(work));
  EXPECT_FALSE(is_watched(kFirst));
  EXPECT_EQ(status.devices(0).memory_limit(), pb::MEMORY_LIMIT_DRIVER);
  EXPECT_THAT(actions_of<MeasureLater>(start({running(half(kFirst))})), IsEmpty());
}

TEST_F(DriverLimits, ARefusalFallsBackToTheWatchUntilALimitIsTakenAgain) {
  pb::DeviceWork refused = limit_for(kFirst);
  refused.set_error("not supported");
  EXPECT_TRUE(starts_after(refused));
  EXPECT_TRUE(is_watched(kFirst));
  EXPECT_EQ(status.devices(0).memory_limit(), pb::MEMORY_LIMIT_WATCHED);
  EXPECT_THAT(status.devices(0).memory_limit_reason(), HasSubstr("not supported"));
  EXPECT_TRUE(starts_after(limit_for(kOther)));
  EXPECT_EQ(status.devices(0).memory_limit(), pb::MEMORY_LIMIT_DRIVER);
}

TEST_F(DriverLimits, ASilentDriverDelaysAStartOnlyBriefly) {
  const pb::DeviceWork late = limit_for(kFirst);
  std::size_t starts = 0;
  for (int tick = 0; tick < 3; ++tick)
    starts += actions_of<StartContainer>(apply(node->on_tick({}))).size();
  EXPECT_EQ(starts, 1U);
  EXPECT_FALSE(starts_after(late));
  EXPECT_TRUE(is_watched(kFirst));
}

TEST_F(DriverLimits, AStopMeanwhileStartsNothing) {
  const pb::DeviceWork work = limit_for(kFirst);
  EXPECT_EQ(result_in(stop(kFirst)).outcome(), pb::ContainerResult::STOPPED);
  EXPECT_FALSE(starts_after(work));
}

TEST_F(DriverLimits, NeedCgroupsOfVersion2) {
  settings.machine.set_isolation("cgroup-v1");
  start();
  EXPECT_EQ(status.devices(0).memory_limit(), pb::MEMORY_LIMIT_WATCHED);
  EXPECT_THAT(actions_of<MeasureLater>(run(half(kFirst))), SizeIs(1));
}

}  // namespace
}  // namespace berth::test
