// What root's daemons keep from other users: their folders, their stores, their claims and the
// cards that no working plugin lists. The cards are stand-ins: device files with no driver.

#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <filesystem>

#include "tests/cluster/cluster.hpp"
#include "tests/devices/nvidia_machine.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;

/// In a tool, ends the plugin's process as a crash in a vendor's library would.
const char* const kKillPlugin = "grep -qx berth-node /proc/$PPID/comm && kill -KILL $PPID";

class Guarding : public ::testing::Test {
 protected:
  void SetUp() override { BERTH_NEEDS_ROOT(); }

  std::string make_folder(const std::string& name, mode_t mode, uid_t owner = 0) const {
    const std::string path = cluster_.file(name);
    fs::create_directories(path);
    EXPECT_EQ(::chown(path.c_str(), owner, owner), 0);
    EXPECT_EQ(::chmod(path.c_str(), mode), 0);
    return path;
  }

  void make_node(const std::string& name, unsigned major_number, unsigned minor_number) {
    const std::string path = files_.emplace_back(cluster_.file(name));
    fs::create_directories(fs::path(path).parent_path());
    ASSERT_EQ(::mknod(path.c_str(), S_IFCHR | 0666, makedev(major_number, minor_number)), 0);
  }

  /// A file in dev/dri, and what sysfs says of its card.
  void plug_in_drm(const std::string& name, unsigned minor_number, const std::string& address,
                   const std::string& driver) {
    const std::string card = make_folder("sys/bus/pci/devices/" + address, 0755);
    if (!fs::is_symlink(card + "/driver")) fs::create_symlink("../" + driver, card + "/driver");
    fs::create_symlink(card, make_folder("sys/class/drm/" + name, 0755) + "/device");
    make_node("dev/dri/" + name, 122, minor_number);
  }

  void put_script(const std::string& body) const {
    write(cluster_.file("draft"), fmt::format("#!/bin/sh\n{}\n", body));
    ::chmod(cluster_.file("draft").c_str(), 0755);
    fs::rename(cluster_.file("draft"), cluster_.file("tool"));
  }

  void start(const std::string& plugins) const {
    cluster_.up({"--demo-gpus", "1", "--cpus", "4"});
    cluster_.configure("node-1", "lock_dir", ".");
    cluster_.configure("node-1", "plugins", plugins);
  }

  [[nodiscard]] Words probing(const Words& flags) const {
    return flags + Words{"--", cluster_.probe(), "open"} + files_;
  }
  [[nodiscard]] Words opened_with(const Words& flags) const {
    return lines_of(cluster_.must(Words{"run"} + probing(flags)));
  }

  [[nodiscard]] fs::perms mode_of(const std::string& name) const {
    return fs::status(cluster_.file(name)).permissions();
  }

  Cluster cluster_;
  Words files_;
};

TEST_F(Guarding, RootsUpRefusesAFolderThatAnotherUserCanChange) {
  const std::string users = make_folder("users", 0755, kNobody);
  const std::string groups = make_folder("groups", 0775);
  const std::string sticky = make_folder("sticky", 01777);
  fs::create_symlink(make_folder("safe", 0755), users + "/out");
  fs::create_symlink("users/out", cluster_.file("through"));
  fs::create_symlink("../safe", sticky + "/link");
  ASSERT_EQ(::lchown((sticky + "/link").c_str(), kNobody, kNobody), 0);
  for (const auto& [dir, weak] : {std::pair(users, users),
                                  {users + "/new", users},
                                  {make_folder("users/roots", 0755), users},
                                  {groups, groups},
                                  {groups + "/new", groups},
                                  {sticky, sticky},
                                  {sticky + "/link", sticky + "/link"},
                                  {cluster_.file("through"), users}}) {
    expect_refusal(cluster_.berth({"up", "--dir", dir}), 1,
                   fmt::format("others than root can change {},", weak));
    EXPECT_FALSE(exists(dir + "/.lock"));
  }
  EXPECT_FALSE(exists(users + "/new"));

  fs::create_symlink("sticky/new", cluster_.file("link"));
  make_folder("sticky/new", 0755);
  cluster_.must({"up", "--dir", "link", "--demo-gpus", "1"});
  for (const auto& path : {sticky + "/new", sticky + "/new/node-1.yaml"}) {
    fs::permissions(path, fs::perms::group_write, fs::perm_options::add);
    expect_refusal(cluster_.berth({"down", "--dir", "link"}), 1, "can change " + path + ',');
    fs::permissions(path, fs::perms::group_write, fs::perm_options::remove);
  }
  cluster_.must({"down", "--dir", "link"});
}

TEST_F(Guarding, ARootNodeRunsWithoutIsolationOnlyIfItIsToldTo) {
  cluster_.up({"--demo-gpus", "1"});
  try {
    cluster_.configure("node-1", "cgroup_parent", "/there/is/none");
    ADD_FAILURE() << "it started";
  } catch (const std::runtime_error& refusal) {
    EXPECT_THAT(refusal.what(), HasSubstr("add 'isolation: off'"));
  }
  for (const char* setting : {"off", "auto"}) {
    cluster_.configure("node-1", "isolation", setting);
    EXPECT_EQ(cluster_.json({"nodes"})[0]["isolation"], "off");
  }
}

TEST_F(Guarding, NoJobStartsUntilAScriptHasListedItsDevicesInThisBoot) {
  make_node("npu0", 122, 0);
  const std::string listing = fmt::format(
      R"(echo '{{"kind": "npu", "devices": [{{"id": "a", "paths": ["{}"]}}]}}')", files_[0]);
  const auto expect_a_wait = [&] {
    const std::string job = cluster_.submit(probing({}));
    EXPECT_THAT(cluster_.must({"why", job}), HasSubstr("the script plugin has only failed"));
    put_script(listing);
    cluster_.await(job, "succeeded");
    EXPECT_EQ(cluster_.must({"logs", job}), "");
  };
  put_script("exit 1");
  start("\n  script: {discover: tool, interval: 100ms, timeout: 1s}");
  expect_a_wait();

  put_script("exit 1");
  cluster_.kill("node-1");
  cluster_.up();
  EXPECT_THAT(opened_with({}), IsEmpty()) << "the numbers of this boot still hold";

  for (const char* failure : {"exec sleep 60", kKillPlugin}) {
    cluster_.kill("node-1");
    put_script(failure);
    edit_records(cluster_.file("node-1"), [](pb::Record& record) {
      if (record.has_inventory()) record.mutable_inventory()->set_boot_id("earlier");
    });
    cluster_.up();
    expect_a_wait();
  }
}

TEST_F(Guarding, TheKnownVendorsMajorsAreDeniedWithNoPlugin) {
  make_node("nvidia200", 195, 200);
  make_node("renderD250", 226, 250);
  make_node("accel200", 261, 200);
  make_node("other", 122, 0);
  start("[]");
  EXPECT_THAT(opened_with({}), ElementsAre("other"));
}

TEST_F(Guarding, AVendorsPluginThatFailsAtOnceLeavesItsCardsClosed) {
  make_node("dev/nvidiactl", 123, 255);
  make_node("dev/nvidia0", 123, 0);
  make_node("dev/kfd", 122, 0);
  plug_in_drm("renderD128", 128, "0000:00:02.0", "i915");
  plug_in_drm("renderD129", 129, "0000:03:00.0", "amdgpu");
  put_script(kKillPlugin);
  start("\n  amd: {device_dir: dev, sys_dir: sys}\n  nvidia: {tool: tool, device_dir: dev}");
  EXPECT_THAT(cluster_.must({"nodes"}), HasSubstr("the amd plugin failed"));
  cluster_.await(cluster_.submit_held({}), "running");
  EXPECT_THAT(opened_with({}), ElementsAre("nvidiactl", "renderD128"));

  plug_in_drm("renderD130", 130, "0000:04:00.0", "amdgpu");
  eventually("a card that came later is denied too", [&] { return opened_with({}).size() == 2; });
  const Ran inspected = run({program("recover-inspect"), cluster_.file("node-1")});
  EXPECT_EQ(inspected.exit_code, 0) << inspected.out << inspected.err;
}

TEST_F(Guarding, AStaticListingOfOneFileGivesItsOwnerTheWholeCard) {
  make_node("dev/kfd", 122, 10);
  plug_in_drm("card0", 0, "0000:03:00.0", "amdgpu");
  plug_in_drm("renderD128", 128, "0000:03:00.0", "amdgpu");
  plug_in_drm("renderD129", 129, "0000:04:00.0", "amdgpu");
  plug_in_drm("renderD130", 130, "0000:b3:00.1", "xocl");
  make_node("dev/xfpga/xvc_pub.u45825.0", 123, 0);
  make_node("dev/xfpga/xvc_pub.u46081.0", 123, 1);
  make_node("dev/xfpga/icap.m45824.0", 124, 0);
  plug_in_drm("renderD131", 131, "0000:00:02.0", "i915");
  start(R"(
  amd: {device_dir: dev, sys_dir: sys}
  static:
    devices:
      - {id: a, paths: dev/dri/renderD128}
      - {id: b, kind: fpga, paths: dev/dri/renderD130}
      - {id: c, kind: video, paths: dev/dri/renderD131})");
  EXPECT_THAT(opened_with({}), IsEmpty());
  EXPECT_THAT(opened_with({"--gpu", "1"}), ElementsAre("kfd", "card0", "renderD128"));
  EXPECT_THAT(opened_with({"--fpga", "1"}), ElementsAre("renderD130", "xvc_pub.u45825.0"));
  EXPECT_THAT(opened_with({"--device", "video=1"}), ElementsAre("renderD131"));
}

TEST_F(Guarding, AnNvidiaCardsFilesInDriOpenOnlyForItsOwner) {
  const NvidiaMachine machine(cluster_.file(""));
  machine.set({NvidiaMachine::card(0, 0), NvidiaMachine::card(1, 1)});
  for (const unsigned card : {0U, 1U}) {
    const std::string address = fmt::format("0000:1{}:00.0", card);
    machine.put(fmt::format("proc/driver/nvidia/gpus/{}/information", address),
                fmt::format("GPU UUID: GPU-{0}\nDevice Minor: {0}\n", card));
    make_node(fmt::format("dev/nvidia{}", card), 123, card);
    plug_in_drm(fmt::format("card{}", card), card, address, "nvidia");
    plug_in_drm(fmt::format("renderD{}", 128 + card), 128 + card, address, "nvidia");
  }
  start(
      "\n  nvidia: {library: nvml.so, device_dir: dev, proc_dir: proc, sys_dir: sys, only: GPU-1}");
  EXPECT_THAT(opened_with({}), IsEmpty());
  EXPECT_THAT(opened_with({"--gpu", "1"}), ElementsAre("nvidia1", "card1", "renderD129"));
}

TEST_F(Guarding, StoresArePrivateInFoldersThatWereThereAlready) {
  const Words folders{"scheduler", "scheduler/store", "node-1", "node-1/store",
                      "node-1/store.damaged-1"};
  const auto expect_private = [&] {
    for (const auto& name : folders) EXPECT_EQ(mode_of(name), fs::perms::owner_all) << name;
  };
  for (const char* name : {"scheduler", "node-1", "node-1/store.damaged-1"})
    make_folder(name, 0755);
  cluster_.up({"--demo-gpus", "1"});
  expect_private();
  cluster_.must({"backup", cluster_.file("backup")});
  EXPECT_EQ(mode_of("backup"), fs::perms::owner_all);

  cluster_.kill("scheduler");
  cluster_.kill("node-1");
  for (const auto& name : folders) make_folder(name, 0755);
  cluster_.up();
  expect_private();
}

TEST_F(Guarding, UsersStillReachWhatIsTheirsInsideAStateFolder) {
  cluster_.up({"--demo-gpus", "1"});
  cluster_.configure("node-1", "work_dir", "node-1");
  write(cluster_.file("staged"), "OUTPUT");
  EXPECT_EQ(run(cluster_.cli(kNobody) +
                Words{"run", "--copy", "staged", "--", "sh", "-c", R"(cat "$PWD/staged")"})
                .out,
            "OUTPUT");
  for (const auto& entry : fs::directory_iterator(cluster_.file("node-1"))) {
    EXPECT_EQ(entry.status().permissions() & fs::perms::others_read, fs::perms::none) << entry;
  }
}

}  // namespace
}  // namespace berth::test
