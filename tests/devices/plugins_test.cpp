#include "devices/nvidia/smi_report.hpp"
#include "devices/plugin.hpp"
#include "tests/checkout.hpp"
#include "tests/core/checks.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;

/// Two cards whose minor numbers are the reverse of their order. The first has a MIG instance.
constexpr const char* kTwoCards = R"(<?xml version="1.0" ?>
<nvidia_smi_log>
  <gpu id="00000000:1A:00.0">
    <product_name> Model A </product_name>
    <mig_devices><mig_device>
      <fb_memory_usage><total>1000 MiB</total></fb_memory_usage>
    </mig_device></mig_devices>
    <uuid>GPU-aaaa</uuid>
    <minor_number>1</minor_number>
    <fb_memory_usage><total>8000 MiB</total></fb_memory_usage>
    <utilization><gpu_util>12.5 %</gpu_util></utilization>
  </gpu>
  <gpu id="00000000:2B:00.0">
    <uuid>GPU-bbbb</uuid>
    <minor_number>0</minor_number>
    <utilization><gpu_util>N/A</gpu_util></utilization>
  </gpu>
</nvidia_smi_log>
)";

pb::Discovery discover(const std::string& plugin, pb::Discover request) {
  request.set_plugin(plugin);
  return devices::run_discovery(*must(devices::make_plugin(plugin)), request);
}

void list(pb::Discover& request, const std::string& id, const std::string& path,
          bool stand_in = false) {
  auto& device = *request.mutable_static_list()->add_devices();
  device.set_id(id);
  device.set_kind("gpu");
  device.set_stand_in(stand_in);
  device.add_files()->set_path(path);
}

TEST(Plugins, AnUnknownNameListsTheKnownOnes) {
  EXPECT_THAT(error_of(devices::make_plugin("nvida")), HasSubstr("nvidia, script, static"));
}

TEST(StaticPlugin, NumbersAreLookedUpAndABadFileAffectsOnlyItsDevice) {
  const TempFolder temp;
  fs::create_symlink("/dev/zero", temp.path("link"));
  pb::Discover request;
  list(request, "missing", temp.path("none"));
  list(request, "linked", temp.path("link"));
  list(request, "plain", temp.file("plain", ""));
  list(request, "stand-in", temp.path("plain"), true);
  const auto found = discover("static", request).devices();
  ASSERT_THAT(found, SizeIs(4));
  EXPECT_FALSE(found[0].healthy());
  EXPECT_THAT(found[0].reason(), HasSubstr("No such file"));
  EXPECT_TRUE(found[1].healthy());
  EXPECT_EQ(found[1].files(0).number().major_number(), 1U);
  EXPECT_EQ(found[1].files(0).number().minor_number(), 5U);
  EXPECT_THAT(found[2].reason(), HasSubstr("is not a device file"));
  EXPECT_TRUE(found[3].healthy());
}

TEST(StaticPlugin, OnlyExcludesTheRestButStillReportsThem) {
  pb::Discover request;
  list(request, "a", "/dev/zero");
  list(request, "b", "/dev/null");
  request.add_only("b");
  const auto found = discover("static", request).devices();
  EXPECT_TRUE(found.at(0).excluded());
  EXPECT_FALSE(found.at(1).excluded());
}

TEST(SmiReport, ACardsOwnFiguresAreReadAndMissingOnesLeftUnset) {
  const auto cards = must(devices::parse_smi_report(kTwoCards));
  ASSERT_THAT(cards, SizeIs(2));
  EXPECT_EQ(cards[0].id(), "GPU-aaaa");
  EXPECT_EQ(cards[0].model(), "Model A");
  EXPECT_EQ(cards[0].bus_id(), "00000000:1A:00.0");
  EXPECT_EQ(cards[0].memory_mib(), 8000);
  EXPECT_EQ(cards[0].telemetry().utilization_percent(), 12.5);
  EXPECT_TRUE(cards[1].healthy());
  EXPECT_FALSE(cards[1].has_memory_mib());
  EXPECT_FALSE(cards[1].telemetry().has_utilization_percent());
}

TEST(SmiReport, ACardWithNoUuidOrMinorIsUnhealthy) {
  const auto cards = must(devices::parse_smi_report(R"(<nvidia_smi_log>
    <gpu><uuid>GPU-aaaa</uuid><minor_number>N/A</minor_number></gpu>
    <gpu id="0000:2B:00.0"><uuid>Unknown Error</uuid><minor_number>1</minor_number></gpu>
    </nvidia_smi_log>)"));
  EXPECT_THAT(cards.at(0).reason(), HasSubstr("no minor number"));
  EXPECT_FALSE(cards.at(0).healthy());
  EXPECT_EQ(cards.at(1).id(), "0000:2B:00.0");
  EXPECT_FALSE(cards.at(1).healthy());
}

TEST(SmiReport, AnythingElseIsAnErrorAndNotZeroCards) {
  const std::string whole = kTwoCards;
  for (const auto& text : std::vector<std::string>{"", "No devices were found", "<html/>",
                                                   whole.substr(0, whole.rfind("<gpu id"))}) {
    EXPECT_THAT(error_of(devices::parse_smi_report(text)), StartsWith("not the XML")) << text;
  }
}

/// The plugin runs a script in place of nvidia-smi.
class NvidiaPlugin : public testing::Test {
 protected:
  pb::Discovery discover_with(const std::string& script) {
    pb::Discover request;
    request.mutable_nvidia()->set_tool(temp.file("tool", "#!/bin/sh\n" + script));
    fs::permissions(request.nvidia().tool(), fs::perms::owner_all);
    request.mutable_folders()->set_dev(temp.path());
    return discover("nvidia", request);
  }

  TempFolder temp;
};

TEST_F(NvidiaPlugin, TheDeviceFileComesFromTheMinorAlsoWhenTheToolComplains) {
  fs::create_symlink("/dev/zero", temp.path("nvidia1"));
  const auto found = discover_with("cat " + temp.file("report", kTwoCards) + "; exit 15");
  ASSERT_THAT(found.devices(), SizeIs(2));
  EXPECT_EQ(found.devices(0).files().at(0).path(), temp.path("nvidia1"));
  EXPECT_TRUE(found.devices(0).healthy());
  EXPECT_THAT(found.devices(1).reason(), HasSubstr(temp.path("nvidia0")));
}

TEST_F(NvidiaPlugin, AFailingToolIsQuotedAndTheMajorStillDenied) {
  const auto found = discover_with("echo 'no driver'; exit 9");
  EXPECT_THAT(found.error(), testing::EndsWith("exited with 9: no driver"));
  EXPECT_THAT(found.exclusive_majors(), ElementsAre(195));
}

/// A card in the words of SOURCES.md, which has both "absent" and "N/A" for what is unknown.
std::string as_in_sources(const pb::FoundDevice& card) {
  const auto known = [](bool is_known, const std::string& text) {
    return is_known ? text : "absent";
  };
  return fmt::format("index {}: minor {}, {}, {}, bus {}, total {}, util {}", card.index(),
                     known(card.has_minor_number(), std::to_string(card.minor_number())),
                     known(card.id().starts_with("GPU-"), card.id()),
                     known(!card.model().empty(), card.model()),
                     known(!card.bus_id().empty(), card.bus_id()),
                     known(card.has_memory_mib(), fmt::format("{} MiB", card.memory_mib())),
                     known(card.telemetry().has_utilization_percent(),
                           fmt::format("{} %", card.telemetry().utilization_percent())));
}

TEST(SmiReport, EveryCapturedReportGivesItsRightAnswer) {
  const fs::path samples = test::samples_dir();
  if (!fs::exists(samples / "SOURCES.md")) GTEST_SKIP() << "no captured reports in " << samples;
  const std::string sources = read_bytes(samples / "SOURCES.md");
  int files = 0;
  for (const auto& file : fs::directory_iterator(samples / "nvidia-smi-xml")) {
    SCOPED_TRACE(file.path());
    const auto begin = sources.find("| `" + file.path().filename().string() + "` |");
    ASSERT_NE(begin, std::string::npos);
    std::string row = sources.substr(begin, sources.find('\n', begin) - begin);
    for (auto at = row.find("N/A"); at != std::string::npos; at = row.find("N/A")) {
      row.replace(at, 3, "absent");
    }
    const auto cards = must(devices::parse_smi_report(read_bytes(file)));
    EXPECT_THAT(row, HasSubstr(fmt::format("**{} GPU(s)**", cards.size())));
    for (const auto& card : cards) EXPECT_THAT(row, HasSubstr(as_in_sources(card)));
    ++files;
  }
  EXPECT_GT(files, 0);
}

}  // namespace
}  // namespace berth::test
