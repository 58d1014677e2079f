// The amd plugin on sysfs trees, and the script plugin on scripts, that these tests write.

#include "base/amounts.hpp"
#include "devices/amd/model_names.hpp"
#include "devices/plugin.hpp"
#include "devices/script/device_list.hpp"
#include "native/sys/files.hpp"
#include "tests/checkout.hpp"
#include "tests/core/checks.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using Texts = std::vector<std::string>;
using testing::Each;

/// One text for each of the items.
Texts texts_of(const auto& items, auto text_of) {
  Texts texts;
  for (const auto& item : items) texts.emplace_back(std::invoke(text_of, item));
  return texts;
}

Texts ids_of(const auto& devices) {
  return texts_of(devices, &pb::FoundDevice::id);
}

Texts files_of(const pb::FoundDevice& device) {
  return texts_of(device.files(), [](const pb::DeviceFile& file) {
    return fs::path(file.path()).filename().string() + (file.shared() ? " shared" : "");
  });
}

// ---- amd ----

class AmdPlugin : public testing::Test {
 protected:
  AmdPlugin() {
    request.set_plugin("amd");
    request.mutable_folders()->set_sys(temp.path("sys"));
    request.mutable_folders()->set_dev(temp.path("dev"));
    fs::create_directories(temp.path("dev/dri"));
    fs::create_symlink("/dev/full", temp.path("dev/kfd"));
    for (const char* cpu : {"0", "1"})
      put_node(std::string(cpu) + "/properties", "cpu_cores_count 8\nsimd_count 0\n");
  }

  void put(const std::string& name, const std::string& text) {
    fs::create_directories(fs::path(temp.path(name)).parent_path());
    write_bytes(temp.path(name), text);
  }

  void put_node(const std::string& name, const std::string& text) {
    put("sys/class/kfd/kfd/topology/nodes/" + name, text);
  }

  /// Node N has the render minor 130 + N.
  void add_gpu(int node, int location, std::uint64_t unique_id, const std::string& more = "") {
    put_node(fmt::format("{}/properties", node),
             fmt::format("{}simd_count 96\nlocation_id {}\ndrm_render_minor {}\nunique_id {}\n",
                         more, location, 130 + node, unique_id));
    fs::create_symlink("/dev/zero", temp.path(fmt::format("dev/dri/renderD{}", 130 + node)));
  }

  void add_link(int from, int to, int type) {
    put_node(fmt::format("{}/io_links/{}/properties", from, to),
             fmt::format("type {}\nnode_from {}\nnode_to {}\n", type, from, to));
  }

  /// A file of the card at location 0x300.
  void put_card(const std::string& name, const std::string& text) {
    put("sys/bus/pci/devices/0000:03:00.0/" + name, text + '\n');
  }

  pb::Discovery discover() { return devices::run_discovery(*plugin, request); }

  TempFolder temp;
  pb::Discover request;
  std::unique_ptr<devices::Plugin> plugin = must(devices::make_plugin("amd"));
};

TEST_F(AmdPlugin, ACardHasItsFactsItsUsageAndItsFiles) {
  add_gpu(2, 0x300, 0xf00000000000000aU, "device_id 29711\ngfx_target_version 90010\n");
  put_node("2/mem_banks/0/properties", "heap_type 1\nsize_in_bytes 8589934592\n");
  put_node("2/mem_banks/1/properties", "heap_type 0\nsize_in_bytes 4294967296\n");
  put("sys/class/drm/renderD132/device/drm/card5/dev", "");
  fs::create_symlink("/dev/null", temp.path("dev/dri/card5"));
  put_card("numa_node", "1");
  put_card("local_cpulist", "8-15");
  put_card("gpu_busy_percent", "37");
  put_card("mem_info_vram_used", "3145728");
  put_card("hwmon/hwmon4/temp2_input", "61500");
  put_card("hwmon/hwmon4/power1_input", "90000000");

  const auto found = discover();
  EXPECT_THAT(found.exclusive_majors(), IsEmpty());
  ASSERT_THAT(ids_of(found.devices()), ElementsAre("GPU-f00000000000000a"));
  const auto& card = found.devices(0);
  EXPECT_TRUE(card.healthy());
  EXPECT_EQ(card.model(), "AMD Instinct MI210 (gfx90a)");
  EXPECT_EQ(card.visible_variable(), "ROCR_VISIBLE_DEVICES");
  EXPECT_THAT(files_of(card), ElementsAre("renderD132", "card5", "kfd shared"));
  EXPECT_EQ(card.files(0).number().minor_number(), 5U);
  EXPECT_EQ(fmt::format("{} {} {} {} MiB", card.bus_id(), card.numa_node(), card.cpu_affinity(),
                        card.memory_mib()),
            "0000:03:00.0 1 8-15 8192 MiB");
  EXPECT_EQ(fmt::format("{} % {} MiB {} C {} W", card.telemetry().utilization_percent(),
                        card.telemetry().memory_used_mib(), card.telemetry().temperature_celsius(),
                        card.telemetry().power_watts()),
            "37 % 3 MiB 61.5 C 90 W");

  put_card("power/runtime_status", "suspended");
  EXPECT_FALSE(discover().devices(0).telemetry().has_temperature_celsius());
}

TEST_F(AmdPlugin, OnlyAUuidThatFitsOneGpuGoesIntoTheVariable) {
  add_gpu(2, 0x300, 0);
  add_gpu(3, 0x400, 7);  // Two cards that claim one unique id.
  add_gpu(4, 0x400, 7, "domain 1\n");
  add_gpu(5, 0x500, 8);  // Partitions that share one.
  add_gpu(6, 0x502, 8);
  add_gpu(9, 0x600, 9);  // Partitions with one each.
  add_gpu(10, 0x601, 10);
  const auto found = discover().devices();
  EXPECT_THAT(ids_of(found), ElementsAre("0000:03:00.0", "0000:04:00.0", "0001:04:00.0",
                                         "GPU-0000000000000008-p0", "GPU-0000000000000008-p2",
                                         "GPU-0000000000000009", "GPU-000000000000000a"));
  EXPECT_THAT(texts_of(found, &pb::FoundDevice::parent),
              ElementsAre("", "", "", "GPU-0000000000000008", "GPU-0000000000000008",
                          "0000:06:00.0", "0000:06:00.0"));
  EXPECT_THAT(texts_of(found, &pb::FoundDevice::visible_variable),
              ElementsAre("", "", "", "", "", "ROCR_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"));
}

TEST_F(AmdPlugin, PartitionsShareTheirCardsTemperatureAndFaultsButNotItsUsage) {
  add_gpu(2, 0x300, 1, "device_id 29857\ngfx_target_version 90402\n");
  add_gpu(3, 0x301, 1, "device_id 29857\ngfx_target_version 90402\n");
  put_card("hwmon/hwmon0/temp1_input", "50000");
  put_card("gpu_busy_percent", "80");
  put_card("mem_info_vram_total", "1073741824");
  put_card("ras/umc_err_count", "ue: 2\nce: 9");
  const auto second = discover().devices().at(1);
  EXPECT_EQ(second.model(), "AMD Instinct MI300X partition (gfx942)");
  EXPECT_EQ(second.telemetry().temperature_celsius(), 50);
  EXPECT_FALSE(second.telemetry().has_utilization_percent() || second.has_memory_mib());
  EXPECT_EQ(second.fault(), "");

  put_card("ras/umc_err_count", "ue: 3\nce: 9");
  EXPECT_THAT(texts_of(discover().devices(), &pb::FoundDevice::fault),
              Each("uncorrectable memory errors: 1"));
  put_card("ras/umc_err_count", "ue: 3\nce: 50");
  EXPECT_THAT(texts_of(discover().devices(), &pb::FoundDevice::fault), Each(""));
}

TEST_F(AmdPlugin, AnMi300TellsOfItsMemoryErrorsInAnotherFile) {
  add_gpu(2, 0x300, 1);
  put_card("ras/aca_umc", "ue: 0\nce: 4\nde: 0");
  EXPECT_EQ(discover().devices(0).fault(), "");
  put_card("ras/aca_umc", "ue: 1\nce: 9\nde: 2");
  EXPECT_EQ(discover().devices(0).fault(), "uncorrectable memory errors: 3");
}

TEST_F(AmdPlugin, EachProcesssMemoryIsReadWhereTheDriverListsProcesses) {
  add_gpu(2, 0x300, 1, "local_mem_size 1073741824\n");
  add_gpu(3, 0x400, 2, "local_mem_size 1073741824\n");
  EXPECT_EQ(discover().devices(1).memory_limit(), pb::MEMORY_LIMIT_NONE);
  put_node("2/gpu_id", "111\n");
  put_node("3/gpu_id", "222\n");
  put("sys/class/kfd/kfd/proc/40/vram_111", "4096\n");
  put("sys/class/kfd/kfd/proc/40/vram_222", "0\n");
  put("sys/class/kfd/kfd/proc/41/vram_222", "8192\n");
  EXPECT_EQ(discover().devices(1).memory_limit(), pb::MEMORY_LIMIT_WATCHED);
  pb::DeviceWork work;
  *work.mutable_settings() = request;
  work.mutable_device()->set_minor_number(133);
  EXPECT_EQ(must(plugin->memory_by_process(work)), (devices::MemoryByProcess{{41, 8192}}));
}

TEST_F(AmdPlugin, FunctionsOfOneSlotAreNotPartitions) {
  add_gpu(2, 0x300, 0);
  add_gpu(3, 0x301, 0);
  put("sys/bus/pci/devices/0000:03:00.1/drm/renderD133/dev", "");
  EXPECT_THAT(ids_of(discover().devices()), ElementsAre("0000:03:00.0", "0000:03:00.1"));
}

TEST_F(AmdPlugin, LinksAreByCardThenXgmiThenNuma) {
  add_gpu(2, 0x300, 1);
  add_gpu(3, 0x301, 1);
  add_gpu(4, 0x400, 2);
  add_gpu(5, 0x500, 3);
  add_gpu(6, 0x600, 4);
  for (const int node : {2, 3, 4}) add_link(node, 0, 2);
  add_link(5, 1, 2);
  add_link(4, 5, 11);
  put_card("numa_node", "-1");
  const auto found = discover();
  EXPECT_THAT(found.topology().devices(), testing::ElementsAreArray(ids_of(found.devices())));
  EXPECT_THAT(found.topology().links(),
              ElementsAre("SAME", "NODE", "NODE", "SYS", "SYS", "XGMI", "", "", "", ""));
}

TEST_F(AmdPlugin, ABadCardIsUnhealthyAlone) {
  for (const int node : {2, 3, 4, 5}) add_gpu(node, node << 8, static_cast<std::uint64_t>(node));
  fs::remove(temp.path("dev/dri/renderD133"));
  put_node("4/properties", "simd_count 96\nunique_id 4\n");
  put_node("5/properties", "<html>");
  const auto found = discover().devices();
  EXPECT_THAT(texts_of(found, &pb::FoundDevice::reason),
              ElementsAre("", HasSubstr("renderD133: No such file"), HasSubstr("no render node"),
                          HasSubstr("5/properties is not a KFD node's")));
  EXPECT_EQ(std::ranges::count(found, true, &pb::FoundDevice::healthy), 1);
}

TEST_F(AmdPlugin, AProcessorsDisplayAdapterIsOfferedOnlyByName) {
  add_gpu(2, 0x300, 0, "simd_count 4\n");
  EXPECT_TRUE(discover().devices().at(0).excluded());
  EXPECT_THAT(discover().warnings(), ElementsAre(HasSubstr("display adapter")));
  request.add_only("0000:03:00.0");
  EXPECT_FALSE(discover().devices().at(0).excluded());
}

TEST_F(AmdPlugin, OtherModelsAreNamedBySysfsOrLibdrm) {
  add_gpu(2, 0x300, 1, "device_id 1\ngfx_target_version 110000\n");
  EXPECT_EQ(discover().devices().at(0).model(), "AMD GPU 0x0001 (gfx1100)");
  put_card("product_name", "Radeon Example");
  EXPECT_EQ(discover().devices().at(0).model(), "Radeon Example (gfx1100)");
  const std::string list = "# id, revision, name\n1.0.0\n00AB,\tC1,\tSmall\n00AB,\tC8,\tLarge\n";
  EXPECT_EQ(devices::listed_name(list, 0xab, "0xc8"), "Large");
  EXPECT_EQ(devices::listed_name(list, 0xab, ""), "");
}

TEST_F(AmdPlugin, ACaptureIsATopologyOrASysfsRootAndNeedsNoDeviceFiles) {
  put_node("2/properties",
           "\xEF\xBB\xBFsimd_count\t96\r\nlocation_id  768\r\ndrm_render_minor 140\r\nlater x\r\n");
  for (const char* root : {"sys", "sys/class/kfd/kfd/topology"}) {
    request.set_captured_report(temp.path(root));
    const auto found = discover().devices();
    ASSERT_THAT(ids_of(found), ElementsAre("0000:03:00.0"));
    EXPECT_TRUE(found[0].healthy());
    EXPECT_FALSE(found[0].files(1).has_number());
  }
}

TEST_F(AmdPlugin, RubbishIsAnErrorButAMachineWithNoGpuIsNot) {
  EXPECT_EQ(discover().error(), "");
  put_node("0/properties", "");
  put_node("1/properties", "simd_count many");
  EXPECT_THAT(discover().error(), HasSubstr("is not a KFD node's properties"));
  put("empty/nodes/readme", "");
  request.set_captured_report(temp.path("empty"));
  EXPECT_THAT(discover().error(), HasSubstr("numbered folders"));
  request.set_captured_report(temp.path("dev"));
  EXPECT_THAT(discover().error(), HasSubstr("there is no KFD topology"));
}

/// The text between `before` and the next of the `ends`.
std::string text_after(const std::string& text, const std::string& before, const char* ends) {
  const auto found = text.find(before);
  if (found == std::string::npos) throw std::runtime_error("no '" + before + "' in " + text);
  const auto begin = found + before.size();
  return text.substr(begin, text.find_first_of(ends, begin) - begin);
}

/// Checks the devices against a row of SOURCES.md, which has a part for each card.
void expect_answers(const std::string& row, const pb::Discovery& found) {
  EXPECT_THAT(row, HasSubstr(fmt::format("**{} GPU nodes**", found.devices_size())));
  const auto version = parse_count(text_after(row, "gfx_target_version ", "."), UINT32_MAX);
  std::vector<std::pair<std::string, std::string>> cards_and_hives;
  for (auto at = row.find("<br>0"); at != std::string::npos; at = row.find("<br>0", at + 1)) {
    const std::string card = row.substr(at);
    const std::string uuid = text_after(card, " = ", ";");
    const std::string minor_list = text_after(card, "render minors ", ";");
    const auto minors = native::split(minor_list, ',');
    for (std::size_t part = 0; part < minors.size(); ++part) {
      const auto& device = found.devices().at(static_cast<int>(cards_and_hives.size()));
      EXPECT_EQ(device.id(), minors.size() > 1 ? fmt::format("{}-p{}", uuid, part) : uuid);
      EXPECT_EQ(device.parent(), minors.size() > 1 ? uuid : "");
      EXPECT_EQ(std::to_string(device.minor_number()), minors[part]);
      EXPECT_EQ(device.bus_id(), card.substr(4, 10) + ".0");
      EXPECT_THAT(device.model(), HasSubstr(devices::gfx_target(version.value_or(0))));
      EXPECT_TRUE(device.healthy());
      cards_and_hives.emplace_back(uuid, text_after(card, "hive_id ", " <"));
    }
  }
  ASSERT_EQ(std::ssize(cards_and_hives), found.devices_size());
  int pair = 0;
  for (std::size_t i = 0; i < cards_and_hives.size(); ++i) {
    const auto& [card, hive] = cards_and_hives[i];
    for (std::size_t j = 0; j < i; ++j) {
      const std::string& link = found.topology().links().at(pair++);
      const bool same = card == cards_and_hives[j].first;
      EXPECT_EQ(link == "SAME", same);
      EXPECT_EQ(link == "XGMI", !same && hive != "absent" && hive == cards_and_hives[j].second);
    }
  }
}

TEST_F(AmdPlugin, EveryCapturedTopologyGivesItsRightAnswer) {
  const fs::path samples = test::samples_dir();
  if (!fs::exists(samples / "SOURCES.md")) GTEST_SKIP() << "no captured topologies in " << samples;
  const std::string sources = read_bytes(samples / "SOURCES.md");
  int captures = 0;
  for (const auto& folder : fs::directory_iterator(samples / "kfd")) {
    SCOPED_TRACE(folder.path());
    request.set_captured_report(folder.path());
    expect_answers(text_after(sources, "| `" + folder.path().filename().string() + "/` |", "\n"),
                   discover());
    ++captures;
  }
  EXPECT_GT(captures, 0);
}

// ---- script ----

std::vector<pb::FoundDevice> listed(const std::string& text, const std::string& kind = "") {
  return must(devices::parse_device_list(text, kind));
}

TEST(DeviceList, ASparkAddressIsKeptAndGivesAnIdThatNoOtherKindHas) {
  const auto found = listed(
      "\xEF\xBB\xBF"
      R"({"name": "GPU", "note": 1, "addresses": ["0", 1, "0", "GPU-ab", "/dev/a b", "/dev/a/b"]})"
      "\r\n",
      "gpu");
  EXPECT_THAT(texts_of(found, &pb::FoundDevice::address),
              ElementsAre("0", "1", "GPU-ab", "/dev/a b", "/dev/a/b"));
  EXPECT_THAT(ids_of(found), ElementsAre("gpu-0", "gpu-1", "GPU-ab", "gpu-dev-a-b-27b7e18f",
                                         "gpu-dev-a-b-059d688c"));
  EXPECT_THAT(texts_of(found, &pb::FoundDevice::kind), Each("gpu"));
  EXPECT_THAT(listed(R"({"name": "gpu"})"), IsEmpty());
}

TEST(DeviceList, AResourcesFileCountsOneComponent) {
  const auto entry = [](const char* component, const char* kind, const char* addresses) {
    return fmt::format(
        R"({{"id": {{"componentName": "spark.{}", "resourceName": "{}"}}, "addresses": [{}]}})",
        component, kind, addresses);
  };
  const auto file = fmt::format(
      "[{},{},{},{}]", entry("driver", "gpu", R"("9")"), entry("executor", "gpu", R"("0", "a")"),
      entry("executor", "fpga", R"("0", "a", "b")"), entry("driver", "nic", R"("eth0")"));
  EXPECT_THAT(ids_of(listed(file)), ElementsAre("gpu-0", "gpu-a", "fpga-0", "fpga-a", "b"));
  EXPECT_THAT(ids_of(listed(file, "gpu")), ElementsAre("gpu-0", "a"));
  EXPECT_THAT(ids_of(listed(file, "nic")), ElementsAre("eth0"));
  EXPECT_EQ(error_of(devices::parse_device_list(file, "tpu")),
            "it has no resource tpu, only fpga, gpu, nic");
  EXPECT_THAT(ids_of(listed(fmt::format("[{},{}]", entry("executor", "gpu", "0"),
                                        entry("worker", "gpu", "0, 1")))),
              ElementsAre("gpu-0", "gpu-1"));
}

TEST(DeviceList, BerthsOwnFormHasEveryDetail) {
  const auto found = listed(R"({"kind": "npu", "visible_variable": "NPUS", "devices": [
    {"id": "a", "address": 3, "paths": ["/dev/a"], "shared_paths": ["/dev/ctl"], "model": "M",
     "memory_mib": 64, "memory_used_mib": 8, "utilization": 12.5, "temperature": -3, "power": 7,
     "numa_node": 1, "attributes": {"firmware": "2.1", "cores": 4}, "fault": "parity"},
    {"id": "b", "kind": "dsp", "visible_variable": "DSPS", "shared_paths": ["/dev/ctl"],
     "reason": "no clock", "model": null},
    {"id": "c", "healthy": false}]})");
  ASSERT_THAT(ids_of(found), ElementsAre("a", "b", "c"));
  const auto& a = found[0];
  EXPECT_EQ(fmt::format("{} {} {} {} {} {} {} {} {}", a.address(), a.model(), a.memory_mib(),
                        a.telemetry().memory_used_mib(), a.telemetry().utilization_percent(),
                        a.telemetry().temperature_celsius(), a.telemetry().power_watts(),
                        a.numa_node(), a.fault()),
            "3 M 64 8 12.5 -3 7 1 parity");
  EXPECT_THAT(files_of(a), ElementsAre("a", "ctl shared"));
  EXPECT_THAT(texts_of(a.attributes(),
                       [](const pb::Attribute& item) { return item.key() + '=' + item.value(); }),
              ElementsAre("cores=4", "firmware=2.1"));
  EXPECT_THAT(texts_of(found, &pb::FoundDevice::kind), ElementsAre("npu", "dsp", "npu"));
  EXPECT_THAT(texts_of(found, &pb::FoundDevice::visible_variable),
              ElementsAre("NPUS", "DSPS", "NPUS"));
  EXPECT_THAT(texts_of(found, &pb::FoundDevice::reason),
              ElementsAre("", "no clock", "its script says so"));
  EXPECT_TRUE(a.healthy() && !found[1].healthy() && !found[2].healthy());
}

TEST(DeviceList, AnErrorNamesItsPlace) {
  const auto second = [](const std::string& keys) {
    return R"({"devices": [{"id": "a", "paths": ["/dev/a"]}, {"id": "b", )" + keys + "}]}";
  };
  std::string many = R"({"name": "npu", "addresses": [0)";
  for (int i = 1; i <= 1024; ++i) many += fmt::format(",{}", i);
  const std::vector<std::pair<std::string, std::string>> cases{
      {" \n", "it is empty"},
      {"Segmentation fault", "line 1, column 1 is not JSON: 'Segmentation fault'"},
      {"{\"name\": \"npu\"}\ndone\x1b", R"(line 2, column 1 is not JSON: 'done\x1b')"},
      {R"({"name": "npu", )", "the JSON is cut short"},
      {"[1e999]", "it has a number that is too large"},
      {std::string(100'000, '['), "it is nested more than 16 deep"},
      {std::string(devices::kMaxListBytes + 1, ' '), "it is above the limit of 1M"},
      {many + "]}", "addresses: expected up to 1024 items"},
      {"42", "expected an object, not 42"},
      {"null", "it has neither"},
      {R"({"addresses": ["0"]})", "it has neither 'devices' nor Spark's 'name'"},
      {R"({"name": "fpga"})", "name: it is fpga, but the configured kind is npu"},
      {R"({"name": "npu", "adresses": []})", "adresses: unknown key; did you mean 'addresses'?"},
      {R"({"name": "npu", "addresses": "0"})", R"(addresses: expected a list, not "0")"},
      {R"({"name": "npu", "addresses": [""]})", "addresses[0]: the address is empty"},
      {R"({"name": "npu", "addresses": ["a\u0000"]})", "addresses[0]: it must be one line"},
      {R"([{"addresses": []}])", "[0].id.resourceName: it is missing"},
      {R"([{"id": {"resourceName": "cpu"}}])", "[0].id.resourceName: cpu is not a kind of device"},
      {R"({"devices": [{}]})", "devices[0].id: it is missing"},
      {R"({"devices": [{"id": "../a"}]})", "devices[0].id: '../a' is not a valid name"},
      {R"({"devices": [{"id": "a"}, {"id": "a"}]})", "two devices have the id a"},
      {second(R"("path": [])"), "devices[1].path: unknown key; did you mean 'paths'?"},
      {second(R"("paths": ["b"])"), "devices[1].paths[0]: 'b' is not an absolute path"},
      {second(R"("shared_paths": ["/dev/a"])"), "devices[1].shared_paths[0]: '/dev/a' is listed"},
      {second(R"("healthy": "no")"), R"(devices[1].healthy: expected true or false, not "no")"},
      {second(R"("memory_mib": -1)"), "devices[1].memory_mib: expected a whole number from 0"},
      {second(R"("utilization": 101)"), "devices[1].utilization: expected a number from 0 to 100"},
      {second(R"("visible_variable": "A=B")"), "devices[1].visible_variable: 'A=B' is not"},
      {second(R"("attributes": {"x": []})"), "devices[1].attributes.x: expected a string, not []"},
      {second(R"("attributes": {"image": "x"})"), "devices[1].attributes.image: the node sets"}};
  for (const auto& [text, error] : cases)
    EXPECT_THAT(error_of(devices::parse_device_list(text, "npu")), StartsWith(error));
}

class ScriptPlugin : public testing::Test {
 protected:
  pb::Discovery discover() {
    request.set_plugin("script:test");
    return devices::run_discovery(*must(devices::make_plugin(request.plugin())), request);
  }

  pb::Discovery discover_with(const std::string& script) {
    request.mutable_script()->set_program(temp.file("list", script));
    fs::permissions(request.script().program(), fs::perms::owner_all);
    return discover();
  }

  TempFolder temp;
  pb::Discover request;
};

TEST_F(ScriptPlugin, ASparkScriptGetsNoArgumentsAndItsDevicesAWarning) {
  request.mutable_script()->set_visible_variable("CARDS");
  for (const std::string first_line : {"#!/bin/sh\n", ""}) {
    const auto found = discover_with(
        first_line + R"(echo noise >&2; echo {\"name\": \"gpu\", \"addresses\": [$#,1,2,3,4,5]})");
    ASSERT_THAT(found.devices(), SizeIs(6)) << found.error();
    EXPECT_TRUE(found.devices(0).healthy());
    EXPECT_EQ(found.devices(0).visible_variable(), "CARDS");
    EXPECT_THAT(found.warnings(), ElementsAre("scheduled but not isolated, for want of device "
                                              "files: gpu-0, gpu-1, gpu-2, gpu-3 and 2 more"));
  }
}

TEST_F(ScriptPlugin, FilesAreLookedUpUnlessTheOutputIsASavedOne) {
  request.mutable_script()->set_resources_file(
      temp.file("list.json", R"({"kind": "npu", "devices": [
    {"id": "a", "paths": ["/dev/zero"]}, {"id": "b", "paths": ["/dev/no-such-npu"]},
    {"id": "c", "paths": ["/dev/nor-this"], "reason": "unplugged"}]})"));
  const auto found = discover();
  EXPECT_THAT(texts_of(found.devices(), &pb::FoundDevice::reason),
              ElementsAre("", HasSubstr("No such file"), "unplugged"));
  EXPECT_EQ(found.devices(0).files(0).number().minor_number(), 5U);
  EXPECT_THAT(found.warnings(), IsEmpty());

  request.set_captured_report(request.script().resources_file());
  request.mutable_script()->clear_resources_file();
  EXPECT_THAT(texts_of(discover_with("exit 1").devices(), &pb::FoundDevice::reason),
              ElementsAre("", "", "unplugged"));
}

TEST_F(ScriptPlugin, AScriptThatFailsIsAnErrorInItsOwnWords) {
  EXPECT_THAT(discover().error(), HasSubstr("it needs plugins.script.discover"));
  request.mutable_script()->set_program(temp.path("none"));
  EXPECT_THAT(discover().error(), HasSubstr("none: No such file"));
  request.mutable_script()->set_program(temp.file("not-executable", "echo []"));
  EXPECT_THAT(discover().error(), HasSubstr("Permission denied"));
  EXPECT_THAT(discover_with("echo []; echo no bus >&2; exit 3").error(),
              HasSubstr("list exited with 3: [] / no bus"));
  EXPECT_THAT(discover_with("echo hello").error(),
              HasSubstr("list: line 1, column 1 is not JSON: 'hello'"));
  request.set_time_limit_ms(50);
  EXPECT_THAT(discover_with("#!/bin/sh\nsleep 600").error(), HasSubstr("list did not finish"));
}

}  // namespace
}  // namespace berth::test
