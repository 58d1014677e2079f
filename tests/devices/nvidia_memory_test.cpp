// How the nvidia plugin limits and measures a container's device memory.

#include "base/amounts.hpp"
#include "tests/devices/nvidia_fixture.hpp"

namespace berth::test::nvidia_plugin {
namespace {

class NvidiaMemory : public Nvidia {
 protected:
  pb::DeviceWork work_on(int device, pb::DeviceWork::Action action) {
    pb::DeviceWork work;
    work.set_action(action);
    *work.mutable_device() = core::known_device(found.devices(device));
    *work.mutable_settings() = request;
    return work;
  }

  std::string limit(std::int64_t bytes) {
    pb::DeviceWork work = work_on(0, pb::DeviceWork::LIMIT_MEMORY);
    work.set_cgroup("/sys/fs/cgroup/job");
    work.set_memory_limit_bytes(bytes);
    return devices::answer_work(*plugin, work).error();
  }

  /// The first container has this process and its parent, and the second has neither. Folders stand
  /// in for their cgroups.
  pb::DeviceWork measure(int device = 0) {
    machine.put("first/cgroup.procs", fmt::format("{}\n", own));
    machine.put("first/below/cgroup.procs", fmt::format("{}\n", parent));
    machine.put("second/cgroup.procs", "");
    pb::DeviceWork work = work_on(device, pb::DeviceWork::MEASURE_MEMORY);
    for (const char* name : {"first", "second"})
      work.add_uses()->mutable_process()->set_cgroup(temp.path(name));
    return devices::answer_work(*plugin, work);
  }

  static std::int64_t mib_of_first(const pb::DeviceWork& done) {
    EXPECT_EQ(done.error(), "");
    EXPECT_EQ(done.uses(1).bytes(), 0);
    return done.uses(0).bytes() / kMiB;
  }

  static constexpr int kNoSuchPid = 2000000000;
  const pid_t own = ::getpid();
  const pid_t parent = ::getppid();
};

TEST_F(NvidiaMemory, EachDeviceSaysHowItsSharesCanBeLimitedAndWhyNoBetter) {
  machine.list_capabilities(0);
  machine.set({kCard(0, 0, "mig=1 limits=0"), kCard(1, 1, "limits=0"), kCard(2, 2, ""),
               kInstance(0, 1, 0)});
  EXPECT_THAT(discover().at(2).memory_limit_reason(), HasSubstr("cgroup v2"));
  EXPECT_EQ(found.devices(2).memory_limit(), pb::MEMORY_LIMIT_WATCHED);
  machine.put("sys/fs/cgroup/cgroup.controllers", "");
  const auto all = discover();
  EXPECT_EQ(all[1].memory_limit(), pb::MEMORY_LIMIT_WATCHED);
  EXPECT_THAT(all[1].memory_limit_reason(), HasSubstr("MIG"));
  EXPECT_EQ(all[2].memory_limit(), pb::MEMORY_LIMIT_DRIVER);
  EXPECT_EQ(all[2].memory_limit_reason(), "");
  EXPECT_EQ(all[3].memory_limit(), pb::MEMORY_LIMIT_WATCHED);
  EXPECT_THAT(all[3].memory_limit_reason(), HasSubstr("NVML 615"));
}

TEST_F(NvidiaMemory, OnlyTheHardLimitIsSetAndItIsReadBack) {
  machine.set({kCard(0, 0, "limits=0 forgetful=1")});
  discover();
  EXPECT_THAT(limit(4096), StartsWith("the driver keeps a limit of"));
  machine.set({kCard(0, 0, "limits=4")});
  EXPECT_EQ(limit(4096), "the driver refused the limit: no permission (NVML error 4)");
  machine.set({kCard(0, 0, "limits=0")});
  EXPECT_EQ(limit(4096), "");
  EXPECT_THAT(machine.limits(), ElementsAre("GPU-0 /sys/fs/cgroup/job 0 4096"));
}

TEST_F(NvidiaMemory, AContainerIsChargedOnceForEachOfItsProcessesAndForNoOther) {
  machine.set({kCard(0, 0, fmt::format("computing={0}:100,{1}:20 drawing={0}:100", own, parent))});
  discover();
  EXPECT_EQ(mib_of_first(measure()), 120);
  EXPECT_EQ(measure().doubt(), "");

  machine.set({kCard(0, 0, fmt::format("computing={}:100,{}:5000", own, kNoSuchPid))});
  EXPECT_EQ(mib_of_first(measure()), 100);
  EXPECT_THAT(measure().doubt(), HasSubstr("not known here"));

  machine.set({kCard(0, 0, fmt::format("computing={}:100,{}", own, parent))});
  EXPECT_EQ(mib_of_first(measure()), 100);
  EXPECT_THAT(measure().doubt(), HasSubstr("no figure"));
}

TEST_F(NvidiaMemory, InAnotherPidNamespaceOnlyAProcessThatHasTheCardOpenCounts) {
  fs::create_directories(temp.path("proc/self/ns"));
  fs::create_symlink("pid:[1]", temp.path("proc/self/ns/pid"));
  // The stand-in has the card open in this process.
  machine.set({kCard(0, 0, fmt::format("computing={}:100,{}:20", own, parent))});
  discover();
  EXPECT_EQ(mib_of_first(measure()), 100);
  EXPECT_THAT(measure().doubt(), HasSubstr("not known here"));
}

TEST_F(NvidiaMemory, WithNoCgroupAndNoShimNobodyIsCharged) {
  machine.set({kCard(0, 0, fmt::format("computing={}:100", own))});
  discover();
  pb::DeviceWork work = work_on(0, pb::DeviceWork::MEASURE_MEMORY);
  work.add_uses()->mutable_process()->set_pid(own);
  EXPECT_EQ(devices::answer_work(*plugin, work).uses(0).bytes(), 0);
}

TEST_F(NvidiaMemory, AnInstanceIsMeasuredByItself) {
  machine.list_capabilities(0);
  machine.set({kCard(0, 0, "mig=1"), kInstance(0, 1, 0) + fmt::format(" computing={}:7", own),
               kInstance(1, 2, 0)});
  discover();
  EXPECT_EQ(mib_of_first(measure(1)), 7);
  EXPECT_EQ(mib_of_first(measure(2)), 0);
}

TEST_F(NvidiaMemory, TheToolMeasuresWhereThereIsNoLibrary) {
  request.mutable_nvidia()->set_library("off");
  const std::string gpu = gpu_xml(
      0, 0, "<fb_memory_usage><total>8000 MiB</total></fb_memory_usage><processes></processes>");
  set_smi(gpu, fmt::format(R"(--query-compute-apps=*10:00.0) printf '{}, 30\n{}, [N/A]\n' ;;)", own,
                           parent));
  EXPECT_EQ(only(discover()).memory_limit(), pb::MEMORY_LIMIT_WATCHED);
  EXPECT_EQ(mib_of_first(measure()), 30);
  EXPECT_THAT(measure().doubt(), HasSubstr("no figure"));

  set_smi(gpu, "--query*) echo 'No devices were found'; exit 6 ;;");
  EXPECT_EQ(measure().error(), "nvidia-smi exited with 6: No devices were found");
}

}  // namespace
}  // namespace berth::test::nvidia_plugin
