// Links to the kernel's memory devices stand in for the cards' files.

#include "devices/known_cards.hpp"

#include "tests/devices/fpga_fixture.hpp"

namespace berth::test {
namespace {

class KnownCards : public FpgaPlugin {
 protected:
  KnownCards() : FpgaPlugin("script") { request.mutable_folders()->set_proc(temp.path("proc")); }

  void plug_in_nvidia(const std::string& address, int minor_number, const std::string& stand_in) {
    put(fmt::format("proc/driver/nvidia/gpus/{}/information", address),
        fmt::format("GPU UUID: GPU-{0}\nDevice Minor: {0}\n", minor_number));
    link(fmt::format("dev/nvidia{}", minor_number), stand_in);
  }

  void plug_in_drm(const std::string& name, const std::string& device, const std::string& driver) {
    put("sys/devices/" + device + "/uevent");
    if (!driver.empty()) link("sys/devices/" + device + "/driver", "../" + driver);
    link("sys/class/drm/" + name + "/device", temp.path("sys/devices/" + device));
    link("dev/dri/" + name, "/dev/full");
  }

  /// "ADDRESS VARIABLE FILES" for each device of a Spark script on a node that isolates.
  Words listed_by_spark(const std::string& addresses) {
    request.set_job_cgroup("berth-node");
    request.mutable_script()->set_visible_variable("VISIBLE");
    request.mutable_script()->set_resources_file(
        put("list", R"({"name": "gpu", "addresses": [)" + addresses + "]}"));
    const pb::Discovery found = discover();
    Words lines;
    for (const auto& device : found.devices()) {
      lines.push_back(fmt::format("{} {} {}", device.address(), device.visible_variable(),
                                  fmt::join(paths_of(device.files()), ",")));
    }
    return lines;
  }
};

TEST_F(KnownCards, TheVendorsOwnMajorsAreDeniedAndNoOthers) {
  put("proc/devices",
      "Character devices:\n 10 misc\n234 nvidia-uvm\n235 nvidia-nvswitch\n236 nvidia-nvlink\n"
      "237 nvidia-caps\n238 dfl-port\n239 dfl-fme\n240 xclmgmt\n241 nvme\n\n"
      "Block devices:\n242 intel-fpga-port\n");
  EXPECT_THAT(devices::find_known_cards(request).exclusive_majors(),
              testing::UnorderedElementsAre(195, 226, 261, 235, 236, 237, 238, 239, 240));
}

TEST_F(KnownCards, EachCardHasAllItsFiles) {
  plug_in_nvidia("0000:01:00.0", 0, "/dev/null");
  link("dev/nvidiactl", "/dev/zero");
  link("dev/kfd", "/dev/zero");
  plug_in_drm("renderD128", "0000:01:00.0", "nvidia");
  plug_in_drm("renderD129", "amdgpu_xcp_0", "");
  plug_in_drm("renderD130", "0000:00:02.0", "i915");
  link("dev/dfl-port.0", "/dev/null");
  link("dev/dfl-fme.0", "/dev/zero");
  put("sys/devices/region0/dfl-port.0/dev");
  put("sys/devices/region0/dfl-fme.0/dev");
  link("sys/dev/char/1:3", temp.path("sys/devices/region0/dfl-port.0"));
  const pb::Discovery known = devices::find_known_cards(request);
  std::vector<Words> cards;
  for (const auto& card : known.devices()) cards.push_back(paths_of(card.files()));
  EXPECT_THAT(cards, ElementsAre(Words{"nvidia0", "nvidiactl", "dri/renderD128"},
                                 Words{"dri/renderD129", "kfd"}, Words{"dfl-port.0", "dfl-fme.0"}));
}

TEST_F(KnownCards, ASparkAddressLeadsToItsNvidiaCard) {
  plug_in_nvidia("0000:01:00.0", 1, "/dev/null");
  plug_in_nvidia("0000:02:00.0", 0, "/dev/zero");
  plug_in_drm("renderD128", "0000:00:01.0", "amdgpu");
  EXPECT_THAT(listed_by_spark(R"("0", "GPU-0", "2")"),
              ElementsAre("GPU-1 VISIBLE nvidia1", "GPU-0 VISIBLE nvidia0", "2 VISIBLE "));
}

TEST_F(KnownCards, AJobIsNotToldThePositionOfACardWithNoUuid) {
  plug_in_drm("card0", "0000:03:00.0", "amdgpu");
  EXPECT_THAT(listed_by_spark(R"("0")"), ElementsAre("0  dri/card0"));
}

}  // namespace
}  // namespace berth::test
