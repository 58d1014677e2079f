#include "devices/xrt/xrt_report.hpp"
#include "tests/devices/fpga_fixture.hpp"

namespace berth::test {
namespace {

std::string examined(const std::string& devices) {
  return R"({"system": {"host": {"xrt": {"version": "2.99"}, "devices": )" + devices + "}}}";
}

constexpr const char* kXrtDevices = R"json([
  {"bdf": "0000:B3:00.1", "vbnv": "shell\/a", "id": "0x1", "instance": "user(inst=129)",
   "is_ready": "true"},
  {"bdf": "0001:17:00.1", "vbnv": "shell_b", "id": "0x1", "is_ready": "false"},
  {"bdf": "0000:c5:00.1", "name": "NPU", "device_class": "Ryzen", "is_ready": true}])json";

TEST(XrtReport, AnEmptyListHasThreeSpellingsAndAnythingElseIsAnError) {
  for (const auto& text : Words{examined("\"\""), examined("[]"), R"({"system": {"host": {}}})"})
    EXPECT_THAT(must(devices::parse_xrt_report(text)).cards, IsEmpty()) << text;
  for (const auto& text :
       Words{"", "0 devices found", "[]", "{}", R"({"system": 3})", examined("\"two\""),
             examined("[7]"), examined(R"([{"bdf": "../../x"}])"),
             examined(kXrtDevices).substr(0, 99),
             std::string(100'000, '[') + std::string(100'000, ']')}) {
    EXPECT_THAT(error_of(devices::parse_xrt_report(text)), StartsWith("not the JSON"));
  }
}

TEST(XrtReport, AnEntryWithNoAddressCostsOnlyItself) {
  const auto report = must(devices::parse_xrt_report(
      "\xEF\xBB\xBF" + examined(R"json([{"vbnv": "a"}, {"bdf": "0000:01:00.1", "vbnv": []},
                                {"bdf": "0000:02:00.0", "instance": "mgmt(inst=512)"}])json")));
  EXPECT_THAT(outline(report.cards),
              ElementsAre("0000:01:00.1 - ok", HasSubstr("management function")));
  EXPECT_THAT(report.warnings, ElementsAre("device 0 has no PCI address of its own"));
}

class Xrt : public FpgaPlugin {
 protected:
  Xrt() : FpgaPlugin("xrt") {
    request.mutable_xrt()->set_tool(put_tool("xrt-smi"));
    put("report", examined(kXrtDevices));
    for (const char* file :
         {"0000:b3:00.1/user_pf", "0000:b3:00.1/drm/card1", "0000:b3:00.1/drm/renderD129",
          "0000:b3:00.1/dma.qdma.u.5242880/x", "0001:17:00.1/drm/renderD130",
          "0000:c5:00.1/accel/accel0", "0000:00:02.0/drm/card0"})
      put(pci + file);
    for (const char* file :
         {"dri/card0", "dri/card1", "dri/renderD129", "dri/renderD130", "accel/accel0",
          "xclmgmt45824", "xfpga/dma.qdma.u45825.0", "xfpga/flash.m45824.0", "xfpga/mailbox.u1.0"})
      link(fmt::format("dev/{}", file), "/dev/zero");
  }

  std::string put_tool(const std::string& name) {
    return put_script(name,
                      fmt::format("echo \"$5\" >{0}/output; echo 'Devices present'\n"
                                  "[ \"$*\" = \"examine --format JSON --output $5 --force\" ] &&"
                                  " /bin/cp {0}/report \"$5\"",
                                  temp.path()));
  }

  /// A stand-in for XRT's wrapper, which exits with 0 whatever the tool has said.
  tl::expected<void, devices::WorkFailure> program(const std::string& said,
                                                   const std::string& image) {
    put_script("xrt-smi", fmt::format("echo '{}'", said));
    pb::FoundDevice card;
    card.set_id("0000:b3:00.1");
    return devices::run_work(*plugin, programming(card, put("image", image)));
  }

  const std::string pci = "sys/bus/pci/devices/";
  const Words forbidden{"dri/card1", "xclmgmt45824", "xfpga/flash.m45824.0"};
};

TEST_F(Xrt, AJobGetsTheUserFunctionsNodesAndNeverAManagementOne) {
  put(pci + "0000:b3:00.1/numa_node", "1\n");
  put(pci + "0000:b3:00.1/xmc.u.7/xmc_fpga_temp", "47\n");
  put(pci + "0000:b3:00.1/xmc.u.7/xmc_power", "22500000\n");
  put(pci + "0001:17:00.1/numa_node", "-1\n");
  const auto found = discover();
  const auto& cards = found.devices();
  ASSERT_THAT(outline(cards),
              ElementsAre("0000:b3:00.1 - ok", "0001:17:00.1 - XRT says that it is not ready",
                          "0000:c5:00.1 - ok"));
  EXPECT_THAT(paths_of(cards[0].files()), ElementsAre("dri/renderD129", "xfpga/dma.qdma.u45825.0"));
  EXPECT_THAT(paths_of(cards[1].files()), ElementsAre("dri/renderD130"));
  EXPECT_THAT(paths_of(cards[2].files()), ElementsAre("accel/accel0"));
  EXPECT_EQ(paths_of(found.forbidden_files()), forbidden);
  EXPECT_THAT(found.exclusive_majors(), IsEmpty());
  EXPECT_EQ(cards[0].model(), "shell/a");
  EXPECT_EQ(cards[0].telemetry().temperature_celsius(), 47);
  EXPECT_EQ(cards[0].telemetry().power_watts(), 22.5);
  EXPECT_EQ(cards[0].numa_node(), 1);
  EXPECT_FALSE(cards[1].has_numa_node());
  EXPECT_TRUE(cards[0].programmable());
  EXPECT_EQ(cards[2].kind(), "npu");
  EXPECT_FALSE(cards[2].programmable());
  EXPECT_FALSE(fs::exists(fs::path(read_bytes(temp.path("output"))).parent_path()));
  EXPECT_THAT(
      must(plugin->prepare(programming(cards[0], "/image"))),
      ElementsAre(request.xrt().tool(), "program", "--device", "0000:b3:00.1", "--user", "/image"));
}

TEST_F(Xrt, AFailingToolIsQuotedAndManagementStillForbidden) {
  put("report", "rubbish");
  EXPECT_THAT(discover().error(), StartsWith("not the JSON"));
  put_script("xrt-smi", "echo 'no driver' >&2; exit 2");
  EXPECT_THAT(discover().error(), EndsWith("exited with 2: no driver"));
  fs::remove(request.xrt().tool());
  const auto found = discover();
  EXPECT_THAT(found.error(), StartsWith("plugins.xrt.tool: "));
  EXPECT_EQ(paths_of(found.forbidden_files()), forbidden);
}

TEST_F(Xrt, ACardWhoseNodeHasLeftSysfsIsLeftOutAndAMissingFileIsAReason) {
  fs::remove_all(temp.path(pci + "0001:17:00.1"));
  fs::remove(temp.path("dev/accel/accel0"));
  const auto found = discover();
  EXPECT_THAT(outline(found.devices()),
              ElementsAre("0000:b3:00.1 - ok", StartsWith("0000:c5:00.1 - cannot find")));
  EXPECT_THAT(found.warnings(), ElementsAre(StartsWith("0001:17:00.1 is left out")));
}

TEST_F(Xrt, EitherToolIsFoundUnderTheVariableOrInAConfiguredFolder) {
  const Variable path("PATH", "");
  const Variable root("XILINX_XRT", temp.path("xrt"));
  const auto used = [&] { return must(plugin->prepare(programming({}, "/image"))).at(0); };
  put_tool("xrt/bin/xbutil");
  request.mutable_xrt()->set_tool(temp.path("xrt"));
  EXPECT_EQ(used(), temp.path("xrt/bin/xbutil"));
  request.mutable_xrt()->clear_tool();
  EXPECT_THAT(devices::detect_plugins(), Contains("xrt"));
  EXPECT_THAT(discover().devices(), SizeIs(3));
  put_tool("xrt/bin/xrt-smi");
  EXPECT_EQ(used(), temp.path("xrt/bin/xrt-smi"));
}

constexpr const char* kSucceeded = "INFO: xrt-smi program succeeded on 0000:b3:00.1";
constexpr const char* kFailed = "ERROR: Could not program device 0000:b3:00.1";

TEST_F(Xrt, AnExitCodeOfZeroIsNotEnough) {
  must(program(kSucceeded, "gates"));
  for (const char* said : {kFailed, ""}) {
    const auto failure = failure_of(program(said, "gates"));
    EXPECT_THAT(failure.reason, AllOf(StartsWith("xrt-smi did not load"), HasSubstr(said)));
    EXPECT_FALSE(failure.device_at_fault);
  }
}

TEST_F(Xrt, TheLoadedUuidIsReadBack) {
  std::string image = "xclbin2";
  image.resize(416);
  image +=
      "\x01\x23\x45\x67\x89\xab\xcd\xef"
      "01234567";
  const std::string own = "01234567-89ab-cdef-3031-323334353637";
  const std::string other = "ffffffff-89ab-cdef-3031-323334353637";
  const std::string held = pci + "0000:b3:00.1/xclbinuuid";
  put(held, other + '\n');
  const auto failure = failure_of(program(kSucceeded, image));
  EXPECT_THAT(failure.reason, EndsWith("holds the image " + other + ", and not " + own));
  EXPECT_FALSE(failure.device_at_fault);

  put(held, own + '\n');
  must(program(kSucceeded, image));
  must(program("", image));
  EXPECT_THAT(failure_of(program(kFailed, image)).reason, HasSubstr(kFailed));

  // The driver writes each slot's UUID over the one before.
  put(held, other + '\n' + std::string(37, '\0'));
  must(program(kSucceeded, image));
}

TEST_F(Xrt, TheDeviceIsAtFaultOnlyIfNoImageCouldHaveBeenLoaded) {
  const pb::DeviceWork work = programming(discover().devices(0), put("image", "gates"));
  const auto at_fault = [&] {
    return failure_of(devices::run_work(*plugin, work)).device_at_fault;
  };
  for (const char* body : {"exit 1", "kill -SEGV $$", "no-such-program"}) {
    put_script("xrt-smi", body);
    EXPECT_FALSE(at_fault()) << body;
  }
  put("xrt-smi", "#!/no/such/interpreter\n");
  EXPECT_TRUE(at_fault());
  fs::remove(request.xrt().tool());
  EXPECT_TRUE(at_fault());
  put_script("xrt-smi", fmt::format("echo {}", kSucceeded));
  fs::remove_all(temp.path(pci + "0000:b3:00.1"));
  EXPECT_TRUE(at_fault());
}

TEST_F(Xrt, EveryCapturedReportGivesItsRightAnswer) {
  for_each_sample("xrt", [](const pb::Discovery& found, const std::string& answer) {
    EXPECT_THAT(answer, testing::ContainsRegex(
                            fmt::format("[ *]{} (devices|card)\\*", found.devices_size())));
    EXPECT_THAT(found.forbidden_files(), IsEmpty());
    for (const auto& card : found.devices()) {
      EXPECT_THAT(answer, HasSubstr(fmt::format("management function {}, shell `{}`", card.id(),
                                                card.model())));
      EXPECT_FALSE(card.healthy());
    }
  });
}

}  // namespace
}  // namespace berth::test
