// What the nvidia plugin finds: cards, instances, figures and links.

#include "devices/nvidia/tables.hpp"
#include "tests/devices/nvidia_fixture.hpp"

namespace berth::test::nvidia_plugin {
namespace {

using testing::EndsWith;

// ---- NVML ----

TEST_F(Nvidia, FiguresAndTheFileBelongToTheSameCardWhenIndexAndMinorDiffer) {
  machine.set({kCard(0, 1, "mib=8000,700 reserved=200 busy=35 celsius=61 milliwatts=70500"),
               kCard(1, 0, "mib=4000,300"), kCard(2, 2, "celsius-v=48")});
  const auto cards = discover();
  ASSERT_THAT(cards, SizeIs(3));
  EXPECT_THAT(found.warnings(), IsEmpty());
  EXPECT_EQ(cards[0].id(), "GPU-0");
  EXPECT_EQ(cards[0].model(), "Stand-in A100");
  EXPECT_EQ(cards[0].bus_id(), "00000000:10:00.0");
  EXPECT_THAT(files_of(cards[0]), ElementsAre("nvidia1"));
  EXPECT_EQ(cards[0].memory_mib(), 8000);
  EXPECT_EQ(cards[0].telemetry().memory_used_mib(), 500);
  EXPECT_EQ(cards[0].telemetry().utilization_percent(), 35);
  EXPECT_EQ(cards[0].telemetry().temperature_celsius(), 61);
  EXPECT_EQ(cards[0].telemetry().power_watts(), 70.5);

  EXPECT_TRUE(cards[1].healthy());
  EXPECT_THAT(files_of(cards[1]), ElementsAre("nvidia0"));
  EXPECT_EQ(cards[1].telemetry().memory_used_mib(), 300);
  EXPECT_FALSE(cards[1].telemetry().has_utilization_percent());
  EXPECT_FALSE(cards[1].telemetry().has_temperature_celsius());
  EXPECT_EQ(cards[2].telemetry().temperature_celsius(), 48);
}

TEST_F(Nvidia, TheDriversMajorsAreDeniedButForItsControlNodesAlsoWhenAllElseFails) {
  fs::remove_all(temp.path("dev/nvidia-caps"));
  machine.put("proc/devices",
              "Character devices:\n195 nvidia\n508 nvidia-caps-imex-channels\n509 nvidia-caps\n");
  machine.set({}, "fail=18");
  EXPECT_THAT(discover(), IsEmpty());
  EXPECT_THAT(found.error(), AllOf(HasSubstr("the driver and the library differ in version"),
                                   HasSubstr("nvidia-smi")));
  EXPECT_THAT(found.exclusive_majors(), ElementsAre(195, 509));
  ASSERT_THAT(found.shared_nodes(), SizeIs(2));
  EXPECT_EQ(found.shared_nodes(0).minor_number(), 255U);
  EXPECT_EQ(found.shared_nodes(1).minor_number(), 254U);
}

TEST_F(Nvidia, TheAllowListTakesUuidsAndPairsThatMustMatchInBothNumbers) {
  machine.set({kCard(0, 2, ""), kCard(1, 3, ""), kCard(2, 0, ""), kCard(3, 1, "")});
  for (const char* name : {"GPU-0", "1:3", "2:2"}) request.add_only(name);
  Texts offered;
  for (const auto& card : discover()) {
    if (!card.excluded()) offered.push_back(card.id());
  }
  EXPECT_THAT(offered, ElementsAre("GPU-0", "GPU-1"));
  EXPECT_THAT(found.warnings(), ElementsAre(HasSubstr("names 2:2, which was not found")));
}

TEST_F(Nvidia, BadMemoryMakesACardUnhealthyUntilItsCountersAreClean) {
  machine.set({kCard(0, 0, "uncorrected=2"), kCard(1, 1, "retiring=1"), kCard(2, 2, "remapping=1"),
               kCard(3, 3, "unmappable=1")});
  EXPECT_THAT(
      each(&pb::FoundDevice::reason),
      ElementsAre(HasSubstr("uncorrected ECC errors: 2"), HasSubstr("retirement is pending"),
                  HasSubstr("remapping is pending"), HasSubstr("replace the card")));
  machine.set({kCard(0, 0, "uncorrected=0 other-errors=9"), kCard(1, 1, "retiring=0"),
               kCard(2, 2, "remapping=0"), kCard(3, 3, "unmappable=0")});
  EXPECT_THAT(each(&pb::FoundDevice::reason), ElementsAre("GPU-0", "GPU-1", "GPU-2", "GPU-3"));
}

TEST_F(Nvidia, ALostCardKeepsItsIdAndFileAlsoInANewProcess) {
  machine.set({kCard(0, 1, ""), kCard(1, 0, "")});
  discover();
  machine.set({kCard(0, 1, "fail=15"), kCard(1, 0, "")});
  const Texts lost{"GPU-0 the card does not answer: it has fallen off the bus (NVML error 15)",
                   "GPU-1"};
  EXPECT_EQ(each(&pb::FoundDevice::reason), lost);
  EXPECT_THAT(files_of(found.devices(0)), ElementsAre("nvidia1"));

  put_in_proc(0, 1);
  put_in_proc(1, 0);
  plugin = must(devices::make_plugin("nvidia"));
  EXPECT_EQ(each(&pb::FoundDevice::reason), lost);
  EXPECT_THAT(files_of(found.devices(0)), ElementsAre("nvidia1"));

  machine.set({kCard(0, 1, ""), kCard(1, 0, "")});
  EXPECT_THAT(each(&pb::FoundDevice::reason), ElementsAre("GPU-0", "GPU-1"));
}

TEST_F(Nvidia, ACardThatTheDriverGainsIsFoundAndWatchedAndNoFaultIsLostMeanwhile) {
  machine.set({kCard(0, 0, "")});
  put_in_proc(0, 0);
  ASSERT_THAT(discover(), SizeIs(1));
  machine.raise_xid(0, 74);
  machine.set({kCard(0, 0, ""), kCard(1, 1, "")});
  put_in_proc(1, 1);
  ASSERT_THAT(each(&pb::FoundDevice::fault), ElementsAre("GPU-0 XID 74: NVLink error", "GPU-1"));
  machine.raise_xid(1, 74);
  ASSERT_TRUE(plugin->watch());
  EXPECT_THAT(each(&pb::FoundDevice::fault), ElementsAre("GPU-0", "GPU-1 XID 74: NVLink error"));
}

TEST_F(Nvidia, ACardWithNoEventsServesWithAWarning) {
  machine.set({kCard(0, 0, "events=0")});
  EXPECT_TRUE(discover().at(0).healthy());
  EXPECT_THAT(found.warnings(), ElementsAre(HasSubstr("faults of GPU-0 cannot be watched for")));
}

TEST_F(Nvidia, AnOutsiderThatComputesWithholdsItsCardAndOneThatDrawsDoesNot) {
  const auto pid = std::to_string(::getpid());
  machine.set({kCard(0, 0, "computing=" + pid), kCard(1, 1, "drawing=" + pid), kCard(2, 2, "")});
  EXPECT_THAT(each(&pb::FoundDevice::withheld),
              ElementsAre(StartsWith("GPU-0 process " + pid), "GPU-1", "GPU-2"));
  EXPECT_THAT(found.devices(1).telemetry().outsiders(), SizeIs(1));
}

TEST_F(Nvidia, LinksCountActiveNvLinksAndElseNameThePciPath) {
  machine.set(
      {kCard(0, 0, "links=0000:11:00.0,down,0000:11:00.0 cpus=0xf00000000000000b,1 nodes=2"),
       kCard(1, 1, "links=0000:10:00.0,down,0000:10:00.0 levels=10"), kCard(2, 2, "levels=20,30"),
       kCard(3, 3, "levels=50,40,10")});
  machine.put("sys/bus/pci/devices/0000:11:00.0/numa_node", "3\n");
  machine.put("sys/bus/pci/devices/0000:11:00.0/local_cpulist", "8-15\n");
  machine.put("sys/bus/pci/devices/0000:12:00.0/numa_node", "-1\n");
  EXPECT_THAT(each(&pb::FoundDevice::cpu_affinity),
              ElementsAre("GPU-0 0-1,3,60-64", "GPU-1 8-15", "GPU-2", "GPU-3"));
  EXPECT_THAT(found.topology().links(), ElementsAre("NV2", "PXB", "PHB", "SYS", "NODE", "PIX"));
  EXPECT_EQ(found.devices(0).numa_node(), 1);
  EXPECT_EQ(found.devices(1).numa_node(), 3);
  EXPECT_FALSE(found.devices(2).has_numa_node());
}

TEST_F(Nvidia, LinksThroughSwitchesCountWhetherOrNotTheDriverNamesThem) {
  for (const std::string links :
       {"typed=1 links=switch,switch,switch", "links=0000:c1:00.0,0000:c1:00.0,0000:c2:00.0"}) {
    machine.set({kCard(0, 0, links), kCard(1, 1, links), kCard(2, 2, "levels=50,50")});
    plugin = must(devices::make_plugin("nvidia"));
    discover();
    EXPECT_THAT(found.topology().links(), ElementsAre("NV3", "SYS", "SYS")) << links;
  }
}

// ---- MIG ----

class NvidiaMig : public Nvidia {
 protected:
  NvidiaMig() {
    machine.list_capabilities(3);
    set_card("");
  }

  void set_card(const std::string& more) {
    machine.set({kCard(0, 3, "mig=1 " + more), kCard(1, 0, "mig=0"), kInstance(0, 1, 0),
                 kInstance(2, 2, 0), kInstance(3, 2, 1)});
  }
};

TEST_F(NvidiaMig, AnInstanceHasItsCardsFileAndTheCapabilitiesUnderThatCardsMinor) {
  const auto all = discover();
  ASSERT_THAT(each(&pb::FoundDevice::reason),
              ElementsAre("GPU-0", "MIG-1-0", "MIG-2-0", "MIG-2-1", "GPU-1"));
  EXPECT_TRUE(all[0].divided());
  EXPECT_FALSE(all[4].divided());
  EXPECT_EQ(all[1].parent(), "GPU-0");
  EXPECT_EQ(all[1].model(), "Stand-in A100 MIG 1g.1gb");
  EXPECT_EQ(all[1].memory_mib(), 1000);
  EXPECT_TRUE(all[1].single_only());
  EXPECT_THAT(files_of(all[1]), ElementsAre("nvidia3+", "nvidia-cap10", "nvidia-cap11"));
  EXPECT_THAT(files_of(all[3]), ElementsAre("nvidia3+", "nvidia-cap20+", "nvidia-cap22"));

  machine.list_capabilities(0);
  EXPECT_THAT(discover().at(1).reason(), EndsWith("does not list gpu3/gi1/access"));
  EXPECT_FALSE(found.devices(1).healthy());
}

TEST_F(NvidiaMig, AFaultStrikesTheInstancesThatItNamesAndElseAll) {
  discover();
  const auto struck_by = [&](const std::string& where, unsigned xid = 777) {
    machine.raise_xid(0, xid, where);
    EXPECT_TRUE(plugin->watch());
    Texts ids;
    for (const auto& device : discover()) {
      if (!device.fault().empty()) ids.push_back(device.id());
    }
    return ids;
  };
  EXPECT_THAT(struck_by("gi=2 ci=1"), ElementsAre("MIG-2-1"));
  EXPECT_THAT(struck_by("gi=2"), ElementsAre("MIG-2-0", "MIG-2-1"));
  EXPECT_THAT(struck_by(""), ElementsAre("GPU-0", "MIG-1-0", "MIG-2-0", "MIG-2-1"));
  EXPECT_THAT(struck_by("gi=2 ci=1", 95), SizeIs(4)) << "only a whole card can be reset";
}

TEST_F(NvidiaMig, TheInstancesOfALostCardStayListedAsUnhealthy) {
  discover();
  set_card("fail=15");
  EXPECT_THAT(each(&pb::FoundDevice::reason),
              ElementsAre(StartsWith("GPU-0 the card does"), StartsWith("MIG-1-0 the card does"),
                          StartsWith("MIG-2-0 the card does"), StartsWith("MIG-2-1 the card does"),
                          "GPU-1"));
  EXPECT_TRUE(found.devices(0).divided());
}

TEST_F(NvidiaMig, ACardWithNoInstanceSaysWhyItIsNotOffered) {
  machine.set({kCard(0, 3, "mig=1")});
  EXPECT_TRUE(only(discover()).divided());
  EXPECT_THAT(found.warnings(), ElementsAre(HasSubstr("GPU-0 is in MIG mode and has no instance")));
}

// ---- nvidia-smi ----

TEST_F(Nvidia, TheToolServesWhileTheLibraryIsMissingOrFails) {
  set_smi(
      gpu_xml(0, 1) + gpu_xml(1, 0),
      R"('topo -m') printf '\t\033[4mGPU0\tGPU1\tNIC0\tCPU Affinity\tNUMA Affinity\033[0m\n)"
      R"(GPU0\t X \tNV18\tPIX\t0-3,8\t0\nGPU1\tNV18\t X \tSYS\t4-7\t1\nNIC0\tPIX\tSYS\t X \n' ;;)");
  request.mutable_nvidia()->set_library(temp.path("missing.so"));
  EXPECT_THAT(each(&pb::FoundDevice::cpu_affinity), ElementsAre("GPU-0 0-3,8", "GPU-1 4-7"));
  EXPECT_THAT(found.topology().links(), ElementsAre("NV18"));
  EXPECT_EQ(found.devices(1).numa_node(), 1);
  EXPECT_THAT(found.warnings(), ElementsAre(HasSubstr("missing.so")));
  EXPECT_FALSE(plugin->watch());

  request.mutable_nvidia()->set_library(temp.path("nvml.so"));
  machine.set({kCard(0, 1, "")}, "fail=9");
  EXPECT_EQ(discover().at(0).model(), "Stand-in T4");
  EXPECT_THAT(found.warnings(), ElementsAre(HasSubstr("the driver is not loaded")));
  machine.set({kCard(0, 1, "")});
  EXPECT_EQ(discover().at(0).model(), "Stand-in A100");

  request.mutable_nvidia()->set_library("off");
  EXPECT_EQ(discover().at(0).model(), "Stand-in T4");
  EXPECT_THAT(found.warnings(), IsEmpty());
}

TEST_F(Nvidia, TheToolsListingNamesTheInstancesOfItsReport) {
  const auto part = [](unsigned index, unsigned gi) {
    return fmt::format(
        "<mig_device><index>{}</index><gpu_instance_id>{}</gpu_instance_id>"
        "<compute_instance_id>0</compute_instance_id></mig_device>",
        index, gi);
  };
  request.mutable_nvidia()->set_library("off");
  machine.list_capabilities(1);
  set_smi(gpu_xml(0, 1, "<mig_devices>" + part(0, 2) + part(1, 1) + "</mig_devices>"),
          R"(-L) printf 'GPU 0: T4 (UUID: GPU-0)\n  MIG 2g.20gb  Device  0: (UUID: MIG-aa)\n' ;;)");
  EXPECT_THAT(each(&pb::FoundDevice::address),
              ElementsAre("GPU-0", "MIG-aa", "MIG-GPU-0-1-0 MIG-GPU-0/1/0"));
  EXPECT_EQ(found.devices(1).model(), "Stand-in T4 MIG 2g.20gb");
  EXPECT_THAT(files_of(found.devices(1)), ElementsAre("nvidia1+", "nvidia-cap20", "nvidia-cap21"));
}

TEST_F(Nvidia, ALostCardThatSpoilsTheToolsReportIsTheOnlyOneWithheld) {
  request.mutable_nvidia()->set_library("off");
  put_in_proc(0, 1);
  put_in_proc(1, 0);
  set_smi(gpu_xml(1, 0), R"('-x -q -i '*11:00.0) cat report.xml ;;
*) echo 'Unable to determine the device handle for GPU 0000:10:00.0: GPU is lost.'; exit 15 ;;)");
  for (int round = 0; round < 2; ++round) {
    EXPECT_THAT(each(&pb::FoundDevice::reason),
                ElementsAre(StartsWith("GPU-0 the card does not answer"), "GPU-1"));
    EXPECT_THAT(files_of(found.devices(0)), ElementsAre("nvidia1"));
  }
}

TEST_F(Nvidia, TheToolsReportTellsOfBadMemoryInOldAndNewWords) {
  request.mutable_nvidia()->set_library("off");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"<ecc_errors><volatile><double_bit><total>3</total></double_bit></volatile></ecc_errors>",
       "uncorrected ECC errors: 3; reset the card"},
      {"<ecc_errors><volatile><dram_uncorrectable>1</dram_uncorrectable></volatile></ecc_errors>",
       "uncorrected ECC errors: 1; reset the card"},
      {"<ecc_errors><aggregate><dram_uncorrectable>1</dram_uncorrectable></aggregate></ecc_errors>",
       ""},
      {"<remapped_rows><remapped_row_pending>Yes</remapped_row_pending></remapped_rows>",
       "a row remapping is pending; reset the card"},
      {"<gpu_recovery_action>Reboot</gpu_recovery_action>", "the driver asks for a reboot"}};
  for (const auto& [xml, reason] : cases) {
    set_smi(gpu_xml(0, 0, xml));
    EXPECT_EQ(only(discover()).reason(), reason);
  }
}

TEST_F(Nvidia, AnImpossibleSizeIsUnknown) {
  request.mutable_nvidia()->set_library("off");
  set_smi(gpu_xml(0, 0,
                  "<fb_memory_usage><total>9000000000000000000 MiB</total><used>-1 MiB</used>"
                  "</fb_memory_usage>"));
  EXPECT_FALSE(only(discover()).has_memory_mib());
  EXPECT_FALSE(found.devices(0).telemetry().has_memory_used_mib());
}

TEST(NvidiaTopology, ACutOrForeignTableIsAnError) {
  for (const char* text : {"", "No devices were found", "GPU0 GPU1 CPU Affinity\nGPU0 X NV1 0-3\n",
                           "GPU0 GPU1\nGPU0 X NV1\nGPU1 NV1\n"}) {
    EXPECT_THAT(error_of(devices::nvidia::parse_topology(text)), StartsWith("not the")) << text;
  }
}

// ---- Captured output ----

class NvidiaSamples : public Nvidia {
 protected:
  void SetUp() override {
    if (!fs::exists(samples / "SOURCES.md")) GTEST_SKIP() << "no captured output in " << samples;
  }

  [[nodiscard]] std::string answer_for(const fs::path& file) const {
    const std::string sources = read_bytes(samples / "SOURCES.md");
    const auto begin = sources.find("| `" + file.filename().string() + "` |");
    return sources.substr(begin, sources.find('\n', begin) - begin);
  }

  const fs::path samples = test::samples_dir();
};

TEST_F(NvidiaSamples, EveryReportGivesItsInstancesAndCondemnsNoIdentifiedCard) {
  int instances = 0;
  for (const auto& file : fs::directory_iterator(samples / "nvidia-smi-xml")) {
    SCOPED_TRACE(file.path());
    request.set_captured_report(file.path());
    Texts parts;
    for (const auto& device : discover()) {
      EXPECT_EQ(device.healthy(), device.has_minor_number()) << device.reason();
      if (device.parent().empty()) continue;
      parts.push_back(fmt::format("{}/{}/{} MiB", device.attributes(0).value(),
                                  device.attributes(1).value(), device.memory_mib()));
      ++instances;
    }
    const std::string answer = answer_for(file);
    EXPECT_EQ(answer.find("MIG on") == std::string::npos, parts.empty());
    if (parts.empty()) continue;
    EXPECT_THAT(answer, HasSubstr(fmt::format("{} instances (GI/CI/total): {}", parts.size(),
                                              fmt::join(parts, ", "))));
  }
  EXPECT_GT(instances, 0);
}

TEST_F(NvidiaSamples, EveryTopologyGivesItsLinksAndCpus) {
  int files = 0;
  for (const auto& file : fs::directory_iterator(samples / "nvidia-topo")) {
    const auto cards = must(devices::nvidia::parse_topology(read_bytes(file))).cards;
    std::map<std::string, Texts> pairs;
    std::map<std::string, std::vector<std::size_t>> neighbours;
    for (std::size_t one = 0; one < cards.size(); ++one) {
      neighbours[cards[one].cpus].push_back(one);
      for (std::size_t other = one + 1; other < cards.size(); ++other)
        pairs[cards[other].links.at(one)].push_back(fmt::format("{}-{}", one, other));
    }
    const std::string answer = answer_for(file);
    EXPECT_THAT(answer, HasSubstr(fmt::format("**{} GPUs**", cards.size())));
    if (pairs.size() == 1) pairs.begin()->second = {"all pairs"};
    for (const auto& [label, list] : pairs)
      EXPECT_THAT(answer, HasSubstr(fmt::format("; {}: {};", label, fmt::join(list, " "))));
    for (const auto& [cpus, list] : neighbours)
      EXPECT_THAT(answer, HasSubstr(fmt::format("`{}` for GPU {}", cpus, fmt::join(list, "/"))));
    ++files;
  }
  EXPECT_GT(files, 0);
}

}  // namespace
}  // namespace berth::test::nvidia_plugin
