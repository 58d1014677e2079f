// What makes the nvidia plugin keep a card from work, and how it lets go of one.

#include <thread>

#include "devices/device_file.hpp"
#include "native/sys/process.hpp"
#include "tests/devices/nvidia_fixture.hpp"

namespace berth::test::nvidia_plugin {
namespace {

using testing::EndsWith;

// ---- Events ----

TEST_F(Nvidia, AnApplicationsXidCostsNoCard) {
  machine.set({kCard(0, 0, ""), kCard(1, 1, "")});
  discover();
  for (const unsigned xid : {8, 11, 13, 25, 31, 32, 43, 45, 63, 68, 69, 92, 94, 137})
    machine.raise_xid(0, xid);
  machine.raise("card=0 type=1 data=0");  // A corrected error.
  machine.raise_xid(1, 74);
  ASSERT_TRUE(plugin->watch());
  EXPECT_THAT(each(&pb::FoundDevice::fault), ElementsAre("GPU-0", "GPU-1 XID 74: NVLink error"));
  EXPECT_FALSE(found.devices(1).fault_lasts());
  EXPECT_THAT(each(&pb::FoundDevice::fault), ElementsAre("GPU-0", "GPU-1"));
}

TEST_F(Nvidia, EachXidForWhichTheCatalogueWantsAResetLasts) {
  machine.set({kCard(0, 0, "")});
  discover();
  for (const unsigned xid :
       {46, 48, 62, 64, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}) {
    machine.raise_xid(0, xid);
    ASSERT_TRUE(plugin->watch());
    const auto card = only(discover());
    EXPECT_THAT(card.fault(),
                AllOf(StartsWith(fmt::format("XID {}: ", xid)), EndsWith("; reset the card")));
    EXPECT_TRUE(card.fault_lasts()) << xid;
  }
}

TEST_F(Nvidia, OfABurstTheFirstFaultIsToldUnlessALaterOneLasts) {
  machine.set({kCard(0, 0, ""), kCard(1, 1, ""), kCard(2, 2, ""), kCard(3, 3, "events=8")});
  discover();
  for (const unsigned xid : {74, 119, 120}) machine.raise_xid(0, xid);
  for (const unsigned xid : {79, 74}) machine.raise_xid(1, xid);
  machine.raise("card=2 type=2 data=0");
  for (const unsigned xid : {777, 74}) machine.raise_xid(3, xid);
  for (int news = 0; news < 5; ++news) ASSERT_TRUE(plugin->watch());
  EXPECT_THAT(
      each(&pb::FoundDevice::fault),
      ElementsAre(StartsWith("GPU-0 XID 119"),
                  "GPU-1 XID 79: the card has fallen off the bus; reboot the machine",
                  "GPU-2 double-bit ECC error; reset the card", StartsWith("GPU-3 XID 777")));
}

TEST_F(Nvidia, AChangeOfTheRecoveryActionPromptsALookAndIsNoFaultItself) {
  machine.set({kCard(0, 0, "recovery=0")});
  discover();
  machine.raise_xid(0, 154);
  ASSERT_TRUE(plugin->watch());
  EXPECT_EQ(only(discover()).fault(), "");
}

// ---- States ----

TEST_F(Nvidia, TheLibraryAndTheToolTellTheSameStatesInTheSameWords) {
  struct Case {
    std::string words;
    std::string xml;
    std::string reason;  ///< Its beginning.
  };
  const auto action = [](const char* name) {
    return fmt::format("<gpu_recovery_action>{}</gpu_recovery_action>", name);
  };
  const auto fabric = [](const char* state, const char* status, const char* health = "") {
    return fmt::format("<fabric><state>{}</state><status>{}</status><health>{}</health></fabric>",
                       state, status, health);
  };
  for (const auto& [words, xml, reason] : std::vector<Case>{
           {"recovery=0", action("None"), ""},
           {"recovery=1", action("Reset"), "the driver asks for a reset"},
           {"recovery=2", action("Reboot"), "the driver asks for a reboot"},
           {"recovery=3", action("Drain P2P"), "the driver asks that all traffic"},
           {"recovery=4", action("Drain and Reset"), "the driver asks for a reset"},
           {"recovery=5", action("Recover IMEX Domain"), "the driver asks for a recovery action"},
           {"fabric=0,3", fabric("N/A", "N/A"), ""},
           {"fabric=1,0", fabric("Not Started", "N/A"), "its NVLink fabric is not ready"},
           {"fabric=2,0,0,0", fabric("In Progress", "N/A"), "its NVLink fabric is not ready"},
           {"fabric=3,0,0xaa,1", fabric("Completed", "Success", "<summary>Healthy</summary>"), ""},
           {"fabric=3,0,0xa9,3",
            fabric("Completed", "Success", "<summary>Limited Capacity</summary>"), ""},
           {"fabric=3,10", fabric("Completed", "Timeout"), "it could not join its NVLink fabric"},
           {"fabric=3,0,0x9a",
            fabric("Completed", "Success", "<route_unhealthy>True</route_unhealthy>"),
            "its NVLink fabric is unhealthy"},
           {"fabric=3,0,0,2", fabric("Completed", "Success", "<summary>Unhealthy</summary>"),
            "its NVLink fabric is unhealthy"},
           {"compute-mode=0", "<compute_mode>Default</compute_mode>", ""},
           {"compute-mode=2", "<compute_mode>Prohibited</compute_mode>",
            "its compute mode is Prohibited"},
           {"compute-mode=3", "<compute_mode>Exclusive_Process</compute_mode>", ""}}) {
    machine.set({kCard(0, 0, words)});
    set_smi(gpu_xml(0, 0, xml));
    for (const std::string& library : {temp.path("nvml.so"), std::string("off")}) {
      SCOPED_TRACE(fmt::format("{} with the library {}", words, library));
      request.mutable_nvidia()->set_library(library);
      const auto card = only(discover());
      EXPECT_THAT(card.reason(), StartsWith(reason));
      EXPECT_EQ(card.healthy(), reason.empty());
      EXPECT_EQ(card.whole_only(), words == "compute-mode=3");
    }
  }
}

TEST_F(Nvidia, ACardWithNoMemoryOfItsOwnHasTheHosts) {
  machine.set({"uuid=GPU-0 bus=00000000:10:00.0 minor=0"});
  EXPECT_EQ(only(discover()).memory_mib(), native::physical_memory() >> 20);
  request.mutable_nvidia()->set_library("off");
  set_smi(
      gpu_xml(0, 0, "<fb_memory_usage><total>N/A</total></fb_memory_usage>") +
      gpu_xml(1, 1, "<fb_memory_usage><total>Insufficient Permissions</total></fb_memory_usage>"));
  EXPECT_EQ(discover().at(0).memory_mib(), native::physical_memory() >> 20);
  EXPECT_FALSE(found.devices(1).has_memory_mib());
}

TEST_F(Nvidia, AReplacedLibraryAsksForANewProcess) {
  machine.set({kCard(0, 0, "")});
  discover();
  EXPECT_FALSE(found.needs_restart());
  machine.put("nvml.so", "another release");
  EXPECT_TRUE(only(discover()).healthy());
  EXPECT_TRUE(found.needs_restart());
}

// ---- Hangs and letting go ----

/// Two cards whose files have numbers of their own.
class NvidiaPair : public Nvidia {
 protected:
  NvidiaPair() {
    fs::remove(temp.path("dev/nvidia1"));
    fs::create_symlink("/dev/full", temp.path("dev/nvidia1"));
    put_in_proc(0, 0);
    put_in_proc(1, 1);
    set_second("");
  }

  void set_second(const std::string& words, const std::string& driver = "") {
    machine.set({kCard(0, 0, ""), kCard(1, 1, words)}, driver);
  }

  /// On a busy machine a card that is well can miss a short time limit too, so this asks again.
  void await_reasons(const testing::Matcher<Texts>& wanted) {
    request.set_time_limit_ms(300);
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
    Texts reasons;
    while (reasons = each(&pb::FoundDevice::reason),
           !wanted.Matches(reasons) && std::chrono::steady_clock::now() < deadline) {
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
    request.clear_time_limit_ms();
    ASSERT_THAT(reasons, wanted);
  }

  bool holds(int card) {
    return devices::has_open(::getpid(), core::known_device(found.devices(card)));
  }
};

TEST_F(NvidiaPair, ACardThatHangsInTheLibraryCostsOnlyItself) {
  set_second("hang=all");
  await_reasons(ElementsAre("GPU-0", "GPU-1 the card does not answer: a call into NVML hangs"));
  EXPECT_THAT(files_of(found.devices(1)), ElementsAre("nvidia1"));
  EXPECT_FALSE(found.needs_restart());
  machine.raise_xid(0, 74);
  EXPECT_TRUE(plugin->watch());

  set_second("");
  await_reasons(ElementsAre("GPU-0", "GPU-1"));
}

TEST_F(NvidiaPair, ACardThatHangsTheToolCostsOnlyItself) {
  request.mutable_nvidia()->set_library("off");
  machine.put("first.xml", "<nvidia_smi_log>" + gpu_xml(0, 0) + "</nvidia_smi_log>");
  machine.put("second.xml", "<nvidia_smi_log>" + gpu_xml(1, 1) + "</nvidia_smi_log>");
  const std::string first = "'-x -q -i '*10:00.0) cat first.xml ;;\n";
  set_smi("", first + "*) exec sleep 600 ;;");
  await_reasons(ElementsAre("GPU-0", StartsWith("GPU-1 the card does not answer")));
  EXPECT_THAT(files_of(found.devices(1)), ElementsAre("nvidia1"));

  set_smi(gpu_xml(0, 0) + gpu_xml(1, 1), first + "'-x -q -i '*) cat second.xml ;;");
  await_reasons(ElementsAre("GPU-0", "GPU-1"));
}

TEST_F(NvidiaPair, ACardThatIsLetGoIsClosedAndUntouchedWhileTheOtherIsStillWatched) {
  discover();
  ASSERT_TRUE(holds(1));
  let_go({"GPU-1"});
  set_second("hang=all");  // Any look at it would show.
  EXPECT_THAT(each(&pb::FoundDevice::withheld),
              ElementsAre("GPU-0", "GPU-1 Berth has let go of it"));
  EXPECT_TRUE(found.devices(1).let_go() && found.devices(1).healthy());
  EXPECT_THAT(found.warnings(), IsEmpty());
  EXPECT_TRUE(holds(0));
  EXPECT_FALSE(holds(1));

  machine.raise_xid(1, 119);
  machine.raise_xid(0, 74);
  ASSERT_TRUE(plugin->watch());
  let_go({});
  set_second("");
  EXPECT_THAT(each(&pb::FoundDevice::fault), ElementsAre("GPU-0 XID 74: NVLink error", "GPU-1"));
  EXPECT_FALSE(found.devices(1).let_go());
  EXPECT_TRUE(holds(1));
}

TEST_F(NvidiaPair, ALibraryThatOpensEveryCardIsClosedBetweenLooks) {
  set_second("", "eager=1");
  discover();
  let_go({"GPU-1"});
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(each(&pb::FoundDevice::reason), ElementsAre("GPU-0", "GPU-1"));
    EXPECT_TRUE(found.devices(1).let_go());
    EXPECT_FALSE(holds(1));
    EXPECT_THAT(found.warnings(), ElementsAre(HasSubstr("XIDs are missed")));
  }
}

TEST_F(NvidiaPair, ANewProcessNeverOpensACardThatIsLetGo) {
  discover();
  let_go({"GPU-0", "GPU-1"});
  plugin = must(devices::make_plugin("nvidia"));
  set_second("", "crash=1");
  discover();
  EXPECT_TRUE(found.devices(0).let_go() && found.devices(1).let_go());
  EXPECT_FALSE(holds(0) || holds(1));
}

TEST_F(NvidiaPair, ACardWhoseCallHangsIsLetGoOnlyByANewProcess) {
  set_second("hang=mib");
  await_reasons(ElementsAre("GPU-0", StartsWith("GPU-1 the card does not answer")));
  let_go({"GPU-1"});
  discover();
  EXPECT_TRUE(found.needs_restart());
  EXPECT_FALSE(found.devices(1).let_go());

  // No call may be left in the library when its files go.
  set_second("");
  let_go({});
  await_reasons(ElementsAre("GPU-0", "GPU-1"));
}

TEST_F(NvidiaPair, TheToolIsNotAskedAboutACardThatIsLetGo) {
  request.mutable_nvidia()->set_library("off");
  set_smi(gpu_xml(0, 0) + gpu_xml(1, 1));
  discover();
  let_go({"GPU-1"});
  set_smi(gpu_xml(0, 0), "'-x -q -i '*10:00.0) cat report.xml ;;\n*) touch asked ;;");
  EXPECT_THAT(each(&pb::FoundDevice::reason), ElementsAre("GPU-0", "GPU-1"));
  EXPECT_TRUE(found.devices(1).let_go());
  EXPECT_FALSE(fs::exists(temp.path("asked")));
}

TEST_F(NvidiaPair, ACardThatWasRepartitionedWhileLetGoComesBackWithItsNewInstances) {
  machine.list_capabilities(0);
  machine.set({kCard(0, 0, "mig=1"), kCard(1, 1, ""), kInstance(0, 1, 0)});
  discover();
  let_go({"GPU-0", "MIG-1-0"});
  machine.set({kCard(0, 0, "mig=1"), kCard(1, 1, ""), kInstance(0, 2, 0), kInstance(1, 2, 1)});
  EXPECT_THAT(each(&pb::FoundDevice::reason), ElementsAre("GPU-0", "GPU-1", "MIG-1-0"));
  let_go({});
  EXPECT_THAT(each(&pb::FoundDevice::reason), ElementsAre("GPU-0", "MIG-2-0", "MIG-2-1", "GPU-1"));
}

}  // namespace
}  // namespace berth::test::nvidia_plugin
