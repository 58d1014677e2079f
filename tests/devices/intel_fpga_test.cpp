#include <future>

#include "devices/intel_fpga/aocl_report.hpp"
#include "native/container/container_files.hpp"
#include "tests/devices/fpga_fixture.hpp"

namespace berth::test {
namespace {

/// In the layout of SDK 18 and later.
std::string section(int alias, const std::string& row, const char* verdict = "PASSED") {
  return fmt::format(
      "--------------------\nDevice Name:\nacl{}\n\nBSP Install Location:\n/opt/acl9 (old)\n\n"
      "Vendor: Maker(R) Ltd\n\nPhysical Dev Name   Status   Information\n\n{}\n\n"
      "DIAGNOSTIC_{}\n--------------------\n",
      alias, row, verdict);
}

std::string passed(const std::string& name, const std::string& bus) {
  return fmt::format(
      "{0}   Passed   Board (rev 2) ({0})\n   PCIe dev_id = 1a2b, bus:slot.func = {1}:00.00, Gen3\n"
      "   FPGA temperature = 41.5 degrees C.",
      name, bus);
}

Words outline_report(const std::string& text) {
  return outline(must(devices::parse_aocl_report(text)));
}

TEST(AoclReport, TheOldestLayoutHasOneTableAndOneVerdict) {
  const std::string rows =
      "Using board package from vendor: Maker\n\ndevice_name Status Information\n\n"
      "acl0 Passed Old Board\n     PCIe dev_id = ab00, bus:slot.func = 0a:00.00,\n"
      "       at Gen 2 with 8 lanes.\n     FPGA temperature=38.5 degrees C.\n"
      "acl1 {} Other Board\n\nFound 2 active device(s) installed on the host machine.\n\n"
      "DIAGNOSTIC_{}\n";
  const auto report = [&](const char* status, const char* verdict) {
    return fmt::format(fmt::runtime(rows), status, verdict);
  };
  const auto cards = must(devices::parse_aocl_report(report("Passed", "PASSED")));
  ASSERT_THAT(outline(cards), ElementsAre("acl0 acl0 ok", "acl1 acl1 ok"));
  EXPECT_EQ(cards[0].model(), "Old Board");
  EXPECT_EQ(cards[0].bus_id(), "0a:00.00");
  EXPECT_EQ(cards[0].telemetry().temperature_celsius(), 38.5);
  EXPECT_FALSE(cards[1].telemetry().has_temperature_celsius());
  EXPECT_EQ(attribute_of(cards[1], "vendor"), "Maker");
  EXPECT_THAT(outline_report(report("Failed", "FAILED")),
              ElementsAre("acl0 acl0 ok", "acl1 acl1 aocl says Failed: Other Board"));
  EXPECT_THAT(outline_report(report("Passed", "FAILED")),
              AllOf(SizeIs(2), testing::Each(EndsWith("DIAGNOSTIC_FAILED"))));
}

TEST(AoclReport, TheDashedLayoutHasNamesThatRunIntoTheirStatusAndHighAliases) {
  const auto cards = must(devices::parse_aocl_report(
      "\xEF\xBB\xBF----- acl4 -----\r\nVendor: Maker\r\nPhys Dev Name  Status   Information\r\n"
      "acllong_board10\x1B[32mPassed\x1B[0m\tLong (acllong_board10)\r\n"
      "\tTotal Card Power Usage = 20.25 Watts.\r\n\tDevice Power Usage = 3.0 Watts.\r\n"
      "\tDDR4_0 Passed\r\nDIAGNOSTIC_PASSED---------- acl12 -----\r\n"
      "acllong_board11Resetting\r\nDIAGNOSTIC_PASSED\r\n"));
  ASSERT_THAT(outline(cards),
              ElementsAre("acllong_board10 acl4 ok", "acllong_board11 acl12 aocl says Resetting"));
  EXPECT_EQ(cards[0].model(), "Long");
  EXPECT_EQ(cards[0].telemetry().power_watts(), 20.25);
  EXPECT_EQ(cards[1].index(), 12U);
}

TEST(AoclReport, InTheNewestLayoutEachCardIsJudgedAlone) {
  const std::string last = section(5, passed("aclb5", "06"));
  const auto cards = must(devices::parse_aocl_report(
      "ICD System Diagnostics\nICD diagnostics FAILED\n" +
      section(0, "pac_f100000  Uninitialized  No image.\n   Load one.") +
      section(1, "pac_f100001  Passed  Card\nPCIe 175:00.0\nFPGA temperature = -999 degrees C.") +
      "Warning:\nNo devices attached for package:\n/opt/other\nDIAGNOSTIC_FAILED\n" +
      section(2, "Found no active device installed on the host machine.", "FAILED") +
      section(3, passed("aclb3", "04"), "FAILED") + section(4, passed("aclb4", "05")) +
      last.substr(0, last.find("DIAGNOSTIC"))));
  ASSERT_THAT(outline(cards),
              ElementsAre("pac_f100000 acl0 aocl says Uninitialized: No image. Load one.",
                          "pac_f100001 acl1 ok", "acl2 acl2 aocl names it and cannot open it",
                          "aclb3 acl3 aocl says DIAGNOSTIC_FAILED", "aclb4 acl4 ok",
                          EndsWith("ends without a verdict")));
  EXPECT_EQ(devices::full_pci_address(cards[1].bus_id()), "0000:af:00.0");
  EXPECT_FALSE(cards[1].telemetry().has_temperature_celsius());
  EXPECT_EQ(cards[4].model(), "Board (rev 2)");
  EXPECT_EQ(attribute_of(cards[4], "vendor"), "Maker(R) Ltd");
}

TEST(AoclReport, ThereAreNoCardsOnlyIfItSaysSo) {
  EXPECT_THAT(outline_report("Warning:\nNo devices attached for package:\n/opt/board\n"),
              IsEmpty());
  for (const char* text : {"", "Segmentation fault", "DIAGNOSTIC_PASSED", "acl0 Passed", "{}"})
    EXPECT_THAT(error_of(devices::parse_aocl_report(text)), StartsWith("not the output")) << text;
  EXPECT_EQ(error_of(devices::parse_aocl_report(section(0, passed("aclb0", "01")) +
                                                section(0, passed("aclb1", "02")))),
            "aocl lists acl0 twice");
}

TEST(CardList, AMistakeIsNamed) {
  for (const char* entry : {"acl0", "acl0/243", "acl0/f3:0", "/243:0", "acl0/4096:0", "acl0/1:2:3"})
    EXPECT_THAT(error_of(devices::parse_card_list(entry)), StartsWith(fmt::format("'{}'", entry)));
  EXPECT_THAT(error_of(devices::parse_card_list("a/9:0,b/9:00")), StartsWith("b/9:00 repeats"));
  EXPECT_THAT(error_of(devices::parse_card_list("a/9:0,a/9:1")), StartsWith("a/9:1 repeats"));
  EXPECT_THAT(error_of(devices::parse_card_list(" ,\n")), HasSubstr("names no card"));
}

class IntelFpga : public FpgaPlugin {
 protected:
  IntelFpga() : FpgaPlugin("intel-fpga") {
    request.mutable_intel_fpga()->set_tool(put_aocl("aocl"));
    link("dev/aclb0", "/dev/full");
    link("dev/aclb1", "/dev/zero");
    put("report", section(0, passed("aclb0", "1a")) + section(1, passed("aclb1", "3c")));
  }

  /// As the real one may, it exits with 1 after a good report.
  std::string put_aocl(const std::string& name) {
    return put_script(name, fmt::format("[ $1 = diagnose ] || exec echo \"$@\" >{0}/programmed\n"
                                        "/bin/cat {0}/report; exit 1",
                                        temp.path()));
  }

  /// A stand-in that runs `script` in the test's folder when it is asked to program.
  void on_program(const std::string& script) {
    put_script("aocl",
               fmt::format("cd {}; [ $1 = diagnose ] && exec cat report\n{}", temp.path(), script));
  }

  Variable path{"PATH", "/usr/bin:/bin"};
  Variable new_root{"INTELFPGAOCLSDKROOT", ""};
  Variable old_root{"ALTERAOCLSDKROOT", ""};
};

TEST_F(IntelFpga, EachCardHasItsOwnFileAndAMissingOneAffectsNoOther) {
  fs::remove(temp.path("dev/aclb0"));
  const auto found = discover();
  ASSERT_THAT(outline(found.devices()),
              ElementsAre(StartsWith("0000:1a:00.0 acl0 cannot find " + temp.path("dev/aclb0")),
                          "0000:3c:00.0 acl1 ok"));
  EXPECT_THAT(paths_of(found.devices(1).files()), ElementsAre("aclb1"));
  EXPECT_EQ(found.devices(1).minor_number(), 5U);
  EXPECT_TRUE(found.devices(1).programmable());
  EXPECT_THAT(found.exclusive_majors(), IsEmpty());
}

TEST_F(IntelFpga, ADriversMajorIsDeniedAlsoWhenAoclFails) {
  if (::mknod(temp.path("dev/aclc0").c_str(), S_IFCHR, makedev(123, 0)) != 0)
    GTEST_SKIP() << "needs root";
  ASSERT_EQ(::mknod(temp.path("dev/aclmisc").c_str(), S_IFCHR, makedev(10, 99)), 0);
  put("report", "cannot load libmmd.so");
  const auto found = discover();
  EXPECT_THAT(found.error(), EndsWith("exited with 1: cannot load libmmd.so"));
  EXPECT_THAT(found.exclusive_majors(), ElementsAre(123));
}

TEST_F(IntelFpga, AoclIsSoughtAtTheSettingThenUnderEitherVariableThenOnPath) {
  const auto card = discover().devices().at(0);
  const auto used = [&] { return must(plugin->prepare(programming(card, "/a.aocx"))).at(0); };
  for (const char* sdk : {"set", "new", "old", "path"}) put_aocl(fmt::format("{}/bin/aocl", sdk));
  const Variable on_path("PATH", temp.path("path/bin"));
  const Variable under_old("ALTERAOCLSDKROOT", temp.path("old"));
  const Variable under_new("INTELFPGAOCLSDKROOT", temp.path("new"));
  EXPECT_THAT(devices::detect_plugins(), Contains("intel-fpga"));
  for (const char* setting : {"set", "set/bin", "set/bin/aocl"}) {
    request.mutable_intel_fpga()->set_tool(temp.path(setting));
    EXPECT_EQ(used(), temp.path("set/bin/aocl"));
    EXPECT_THAT(discover().warnings(), IsEmpty());
  }
  fs::permissions(request.intel_fpga().tool(), fs::perms::owner_read);
  EXPECT_EQ(used(), temp.path("new/bin/aocl"));
  EXPECT_THAT(discover().warnings(),
              ElementsAre(EndsWith("no executable aocl at " + request.intel_fpga().tool())));
  request.mutable_intel_fpga()->clear_tool();
  EXPECT_THAT(discover().warnings(), IsEmpty());
  const Variable no_new("INTELFPGAOCLSDKROOT", "");
  EXPECT_EQ(used(), temp.path("old/bin/aocl"));
  fs::remove(temp.path("old/bin/aocl"));
  EXPECT_EQ(used(), temp.path("path/bin/aocl"));
  fs::remove(temp.path("path/bin/aocl"));
  EXPECT_THAT(discover().error(), EndsWith("set plugins.intel-fpga.tool"));
}

TEST_F(IntelFpga, AListNeedsNoAoclAndNoFile) {
  request.mutable_intel_fpga()->clear_tool();
  request.mutable_intel_fpga()->set_script(put_script("list", "echo ' acl0/1:5, acl11/243:17'"));
  auto found = discover();
  ASSERT_THAT(outline(found.devices()), ElementsAre("acl0 acl0 ok", "acl11 acl11 ok"));
  EXPECT_THAT(paths_of(found.devices(0).files()), ElementsAre("aclb1"));
  EXPECT_THAT(paths_of(found.devices(1).files()), ElementsAre("char/243:17"));
  EXPECT_EQ(found.devices(1).files(0).number().major_number(), 243U);
  EXPECT_EQ(found.devices(1).files(0).number().minor_number(), 17U);
  EXPECT_FALSE(found.devices(0).programmable());

  put_script("list", "echo acl0/1:5; echo 'no bus' >&2; exit 3");
  EXPECT_THAT(discover().error(), EndsWith("exited with 3: acl0/1:5 / no bus"));

  request.mutable_intel_fpga()->set_device_list("acl7/244:0");
  request.mutable_intel_fpga()->set_tool(temp.path("aocl"));
  found = discover();
  ASSERT_THAT(outline(found.devices()), ElementsAre("acl7 acl7 ok"));
  EXPECT_TRUE(found.devices(0).programmable());
  EXPECT_THAT(must(plugin->prepare(programming(found.devices(0), "/a.aocx"))),
              ElementsAre(temp.path("aocl"), "program", "acl7", "/a.aocx"));
}

TEST_F(IntelFpga, ProgrammingUsesTheAliasOfTheMomentAndANameThatAoclTakes) {
  const auto cards = discover().devices();
  put("report", section(0, passed("aclb1", "3c")));
  must(devices::run_work(*plugin, programming(cards.at(1), put("image", "gates"))));
  const std::string image = temp.path("0000:3c:00.0.aocx");
  EXPECT_EQ(read_bytes(temp.path("programmed")), "program acl0 " + image + "\n");
  EXPECT_EQ(read_bytes(image), "gates");
  EXPECT_EQ(error_of(plugin->prepare(programming(cards.at(0), "/a.aocx"))),
            "aocl no longer lists aclb0");
}

TEST_F(IntelFpga, ProgrammingIsJudgedByTheWordsAndByTheAliasAfterwards) {
  const auto cards = discover().devices();
  const auto failure_at = [&](int card) {
    return failure_of(devices::run_work(*plugin, programming(cards.at(card), "/a.aocx")));
  };
  on_program("echo 'aocl program: Program failed.'");
  EXPECT_EQ(failure_at(1).reason, "aocl did not load the image: aocl program: Program failed.");
  EXPECT_FALSE(failure_at(1).device_at_fault);

  put("shifted", section(0, passed("aclb1", "3c")));
  on_program("cp shifted report; echo 'Program succeed.'");
  const auto shifted = failure_at(1);
  EXPECT_THAT(shifted.reason, HasSubstr("changed from acl1 to acl0"));
  EXPECT_FALSE(shifted.device_at_fault);
  EXPECT_TRUE(failure_at(0).device_at_fault);

  on_program("echo > report");
  const auto vanished = failure_at(1);
  EXPECT_THAT(vanished.reason, StartsWith("cannot confirm"));
  EXPECT_FALSE(vanished.device_at_fault);
}

TEST_F(IntelFpga, CardsAreProgrammedInTurnAndNotProbedBeforeTheirJobStarts) {
  const auto cards = discover().devices();
  on_program("mkdir busy || exit 1; sleep 0.1; rmdir busy");
  const auto program = [&](int card) {
    must(devices::run_work(*plugin, programming(cards.at(card), "/a.aocx")));
  };
  auto first = std::async(std::launch::async, program, 0);
  program(1);
  first.get();
  put("report", "rubbish");
  EXPECT_EQ(outline(discover().devices()), outline(cards));
}

TEST_F(IntelFpga, NoCardIsProbedWhileOneIsAssignedAndIdle) {
  request.set_work_dir(fs::path(put("state/device-work/x")).parent_path());
  const std::string good = read_bytes(temp.path("report"));
  const std::string bad =
      section(0, passed("aclb0", "1a")) + section(1, "aclb1 Failed Too hot.", "FAILED");
  const auto second_is_healthy = [&] { return discover().devices().at(1).healthy(); };
  native::Manifest manifest;
  manifest.container = "1.0.0.1";
  manifest.devices.push_back({"fpga", "0000:1a:00.0", 10'000});
  const auto assign = [&] {
    return put("state/containers/1.0.0.1/manifest", native::format(manifest));
  };
  ASSERT_TRUE(second_is_healthy());

  const std::string file = assign();
  put("report", bad);
  EXPECT_TRUE(second_is_healthy());
  fs::remove(file);
  EXPECT_FALSE(second_is_healthy());

  assign();
  put("report", good);
  EXPECT_FALSE(second_is_healthy());
  const auto held = must(native::open_file(temp.path("dev/aclb0"), O_RDONLY));
  EXPECT_TRUE(second_is_healthy());
}

TEST_F(IntelFpga, ACardThatFailsKeepsItsIdAlsoAcrossARestart) {
  discover();
  put("report", section(0, "Unable to open it.", "FAILED") + section(1, passed("aclb1", "3c")));
  restart();
  auto found = discover();
  EXPECT_THAT(outline(found.devices()), ElementsAre("0000:3c:00.0 acl1 ok"));
  EXPECT_THAT(found.warnings(), ElementsAre(StartsWith("acl0: ")));

  put("report", section(0, "aclb0 Failed In use.", "FAILED") + section(1, passed("aclb1", "3c")));
  restart();
  found = discover();
  ASSERT_THAT(outline(found.devices()),
              ElementsAre("0000:1a:00.0 acl0 aocl says Failed: In use.", "0000:3c:00.0 acl1 ok"));
  EXPECT_THAT(paths_of(found.devices(0).files()), ElementsAre("aclb0"));
}

TEST_F(IntelFpga, CardsThatPrintOneAddressGoByTheirNames) {
  put("report", section(0, passed("aclb0", "00")) + section(1, passed("aclb1", "00")));
  EXPECT_THAT(outline(discover().devices()), ElementsAre("aclb0 acl0 ok", "aclb1 acl1 ok"));
}

TEST_F(IntelFpga, AToolThatHangsOnAnOpenCardLeavesTheOthersHealthy) {
  const auto before = outline(discover().devices());
  const auto held = must(native::open_file(temp.path("dev/aclb0"), O_RDONLY));
  put_script("aocl", "exec sleep 600");
  request.set_time_limit_ms(50);
  const auto found = discover();
  EXPECT_EQ(found.error(), "");
  ASSERT_THAT(outline(found.devices()), AllOf(SizeIs(2), before));
  EXPECT_FALSE(found.devices(1).telemetry().has_temperature_celsius());
  EXPECT_THAT(found.warnings(), ElementsAre(StartsWith("a card is in use")));

  fs::remove_all(temp.path("dev"));
  EXPECT_THAT(discover().error(), HasSubstr("aocl"));
}

TEST_F(IntelFpga, AnOpaeCardIsFoundThroughTheNumberInItsName) {
  const std::string bridge = "sys/devices/pci0001:10/0001:10:02.0/";
  const std::string region = bridge + "0001:1d:00.0/fpga_region/region1/";
  put(region + "dfl-port.1/dev");
  put(region + "dfl-fme.1/dev");
  link("sys/dev/char/241:1", temp.path(region + "dfl-port.1"));
  const auto bind = [&](const std::string& function, const char* driver, const char* group) {
    link(bridge + function + "/driver", put(fmt::format("sys/drivers/{}", driver)));
    link(bridge + function + "/iommu_group", put(fmt::format("sys/groups/{}", group)));
  };
  bind("0001:1d:00.0", "dfl-pci", "70");
  bind("0001:1d:00.1", "vfio-pci", "71");
  bind("0001:1d:01.0", "vfio-pci", "72");
  bind("0001:1d:02.0", "vfio-pci", "73");
  link(bridge + "0001:1d:00.0/virtfn0", "../0001:1d:01.0");
  for (const char* file : {"dfl-port.1", "dfl-fme.1", "vfio/71", "vfio/72"})
    link(fmt::format("dev/{}", file), "/dev/zero");

  put("report", section(0, "ofs_f100001  Passed  Card (ofs_f100001)\n  PCIe 29:00.0"));
  const auto found = discover().devices();
  ASSERT_THAT(outline(found), ElementsAre("0001:1d:00.0 acl0 ok"));
  EXPECT_THAT(paths_of(found[0].files()),
              ElementsAre("dfl-port.1", "dfl-fme.1", "vfio/71", "vfio/72"));
}

TEST_F(IntelFpga, EveryCapturedReportGivesItsRightAnswer) {
  for_each_sample("aocl", [](const pb::Discovery& found, const std::string& answer) {
    EXPECT_THAT(answer, HasSubstr(fmt::format("{} device", found.devices_size())));
    for (const auto& card : found.devices()) {
      const auto at = answer.find(
          fmt::format("{} = `{}`", card.address(), attribute_of(card, "physical_name")));
      ASSERT_NE(at, std::string::npos) << card.DebugString();
      const std::string own = answer.substr(at, answer.find(" = `", at + 10) - at);
      EXPECT_THAT(card.files(), IsEmpty());
      EXPECT_EQ(card.healthy(), own.find("Uninitialized") == std::string::npos);
      EXPECT_EQ(card.telemetry().has_power_watts(), own.find(" W") != std::string::npos);
      if (!card.healthy()) continue;
      EXPECT_EQ(card.id(), "0000:" + card.bus_id().substr(0, 7));
      EXPECT_THAT(own, HasSubstr(fmt::format(
                           "{}, {} C{}", card.bus_id(), card.telemetry().temperature_celsius(),
                           card.telemetry().has_power_watts()
                               ? fmt::format(", {} W", card.telemetry().power_watts())
                               : "")));
    }
  });
}

}  // namespace
}  // namespace berth::test
