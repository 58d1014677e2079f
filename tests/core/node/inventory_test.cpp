#include "core/node/inventory.hpp"

#include "core/node/environment.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using core::Inventory;

DeviceNumber card(std::uint32_t minor_number, std::uint32_t major_number = kGpuMajor) {
  return {false, major_number, minor_number};
}

/// The static plugin has found the cards A and B, and a container owns A.
class Inventories : public testing::Test {
 protected:
  Inventories() { find({gpu("A", 0), gpu("B", 1)}); }

  bool find(const std::vector<pb::FoundDevice>& devices, const std::string& plugin = "static") {
    return inventory.merge(discovery(devices, plugin), owned) != Inventory::Change::none;
  }

  void restart(const std::string& boot = "boot-1") {
    inventory = Inventory(inventory.record(), boot, plugins, owned);
  }

  [[nodiscard]] DeviceRules rules() const {
    return inventory.rules_for(assignment("1.0.0.1", {"A"}));
  }

  [[nodiscard]] const pb::KnownDevice& device(const std::string& id) const {
    const auto* found = inventory.find(id);
    if (found == nullptr) throw std::runtime_error("there is no device " + id);
    return *found;
  }

  std::vector<std::string> plugins{"static"};
  std::set<std::string> owned{"A"};
  Inventory inventory{{}, "boot-1", plugins, owned};
};

TEST_F(Inventories, EveryOtherDeviceIsDeniedWhateverItsState) {
  auto sick = gpu("C", 2);
  sick.set_healthy(false);
  auto excluded = gpu("D", 3);
  excluded.set_excluded(true);
  EXPECT_TRUE(find({gpu("A", 0), gpu("B", 1), sick, excluded}));
  EXPECT_FALSE(find({gpu("A", 0), gpu("B", 1), sick, excluded}));
  EXPECT_THAT(rules().allowed, ElementsAre(card(0)));
  EXPECT_THAT(rules().denied, ElementsAre(card(1), card(2), card(3)));
  const auto without_gpu = inventory.rules_for(assignment("2.0.0.1", {}));
  EXPECT_THAT(without_gpu.allowed, IsEmpty());
  EXPECT_THAT(without_gpu.denied, SizeIs(4));
}

TEST_F(Inventories, AWholeMajorIsDeniedApartFromItsControlNodes) {
  auto found = discovery({gpu("A", 0), gpu("B", 1)});
  found.add_exclusive_majors(kGpuMajor);
  *found.add_shared_nodes() = gpu("control", 255).files(0).number();
  inventory.merge(found, owned);
  inventory.merge(failed_discovery(), owned);
  EXPECT_EQ(rules(), (DeviceRules{{card(0), card(255)}, {}, {kGpuMajor}}));
}

TEST_F(Inventories, RulesFollowTheCardWhenNumbersChange) {
  restart();
  find({gpu("B", 0), gpu("A", 1)});
  EXPECT_EQ(rules(), (DeviceRules{{card(1)}, {card(0)}, {}}));
  restart();
  find({gpu("A", 5, 241), gpu("B", 6, 241)});
  EXPECT_EQ(rules(), (DeviceRules{{card(5, 241)}, {card(6, 241)}, {}}));
}

TEST_F(Inventories, AStoredNumberNeverOpensAnotherCard) {
  restart();
  find({gpu("B", 0)});
  EXPECT_EQ(rules(), (DeviceRules{{}, {card(0)}, {}}));
  EXPECT_FALSE(device("A").healthy());
}

TEST_F(Inventories, AFailedDiscoveryNeverShortensADenyList) {
  const auto before = rules();
  restart();
  EXPECT_TRUE(inventory.discovering());
  EXPECT_EQ(rules(), before);
  inventory.merge(failed_discovery(), owned);
  EXPECT_FALSE(inventory.discovering());
  EXPECT_EQ(rules(), before);
  EXPECT_EQ(device("B").reason(), "discovery failed: the tool hangs");
  find({gpu("A", 0), gpu("B", 1)});
  EXPECT_TRUE(device("B").healthy());
}

TEST_F(Inventories, ARestartingPluginTakesOnlyUnconfirmedCardsOutOfService) {
  auto died = failed_discovery();
  died.set_plugin_restarting(true);
  inventory.merge(died, owned);
  EXPECT_TRUE(device("B").healthy());
  restart();
  inventory.merge(died, owned);
  EXPECT_FALSE(device("B").healthy());
}

TEST_F(Inventories, AMissingFileKeepsItsNumberDenied) {
  auto missing = gpu("B", 1);
  missing.set_healthy(false);
  missing.mutable_files(0)->clear_number();
  find({gpu("A", 0), missing});
  EXPECT_THAT(rules().denied, ElementsAre(card(1)));
  EXPECT_TRUE(device("A").healthy());
}

TEST_F(Inventories, AVanishedCardStaysOwnedOrDeniedAndComesBack) {
  const auto before = rules();
  find({});
  EXPECT_EQ(rules(), before);
  EXPECT_EQ(device("A").reason(), "it is no longer found");
  find({gpu("A", 0)});
  EXPECT_TRUE(device("A").healthy());
}

TEST_F(Inventories, ACardGoneAtStartUpIsNamedUntilItReturnsOrIsForgotten) {
  for (const char* boot : {"boot-1", "boot-2", "boot-2"}) {
    restart(boot);
    inventory.merge(failed_discovery(), owned);
    find({});
    EXPECT_TRUE(core::is_offered(device("A")));
    EXPECT_TRUE(device("B").gone());
    EXPECT_EQ(device("B").withheld(), "it is no longer found");
    EXPECT_THAT(rules().denied, IsEmpty());
  }
  find({gpu("B", 1)});
  EXPECT_TRUE(core::is_offered(device("B")));
  restart();
  find({});
  inventory.forget_gone("other");
  EXPECT_THAT(inventory.devices(), SizeIs(2));
  inventory.forget_gone("");
  EXPECT_EQ(only(inventory.devices())->id(), "A");
}

TEST_F(Inventories, ACardThatDoesNotReturnAfterItWasLetGoIsMissed) {
  auto drained = gpu("B", 1);
  drained.set_let_go(true);
  drained.set_withheld("it is let go");
  find({gpu("A", 0), drained});
  find({gpu("A", 0)});
  EXPECT_FALSE(device("B").let_go());
  EXPECT_THAT(device("B").withheld(), IsEmpty());
  EXPECT_EQ(device("B").reason(), "it is no longer found");
}

TEST_F(Inventories, ACardThatAnotherPluginHasTakenOverIsNotGone) {
  plugins = {"script"};
  owned.clear();
  restart();
  find({gpu("A", 0)}, "script");
  EXPECT_THAT(inventory.devices(), SizeIs(2));
  EXPECT_FALSE(device("A").gone());
  EXPECT_TRUE(device("B").gone());
}

TEST_F(Inventories, NumbersOfAnotherBootAreDropped) {
  restart("boot-2");
  EXPECT_EQ(rules(), DeviceRules());
  EXPECT_THAT(inventory.devices(), SizeIs(2));
}

TEST_F(Inventories, ARemovedPluginIsKeptOnlyWhileItsCardsAreOwned) {
  plugins.clear();
  restart();
  EXPECT_EQ(device("A").reason(), "its plugin is no longer configured");
  EXPECT_EQ(rules(), (DeviceRules{{card(0)}, {card(1)}, {}}));
  owned.clear();
  restart();
  EXPECT_TRUE(device("A").gone());
  EXPECT_EQ(device("A").withheld(), "its plugin no longer runs");
  EXPECT_EQ(rules(), DeviceRules());
  inventory.forget_gone("");
  EXPECT_THAT(inventory.plugins(), IsEmpty());
}

TEST_F(Inventories, OnlyAVendorsPluginMayFailBeforeItsFirstSuccessInABoot) {
  plugins.emplace_back("amd");
  for (int start = 0; start < 2; ++start) {
    restart("boot-2");
    inventory.merge(failed_discovery("amd"), owned);
    inventory.merge(failed_discovery(), owned);
    EXPECT_EQ(inventory.unguarded_plugin(), "static");
    EXPECT_TRUE(inventory.discovering());
  }
  find({gpu("A", 0)});
  EXPECT_FALSE(inventory.discovering());
}

TEST_F(Inventories, AGuardOffersNothingAndYieldsToThePlugins) {
  const auto file = [](std::uint32_t minor_number) { return gpu("", minor_number).files(0); };
  auto known = discovery({gpu("first", 0), gpu("unlisted", 2)}, "guard");
  known.add_exclusive_majors(kGpuMajor);
  for (const std::uint32_t further : {1, 10})
    *known.mutable_devices(0)->add_files() = file(further);
  for (const std::uint32_t open : {1, 255}) *known.add_shared_nodes() = file(open).number();
  inventory.merge(known, owned);
  EXPECT_THAT(inventory.devices(), SizeIs(2));
  EXPECT_EQ(rules(), (DeviceRules{{card(0), card(10), card(255)}, {}, {kGpuMajor}}));
  EXPECT_THAT(inventory.rules_for(assignment("2.0.0.1", {})).allowed, ElementsAre(card(255)));
}

TEST_F(Inventories, OneCardIsNeverOfferedTwice) {
  find({gpu("A", 0), gpu("alias", 1), gpu("C", 2), gpu("twin", 2)}, "nvidia");
  std::vector<std::string> offered;
  for (const auto* found : inventory.devices()) {
    if (found->healthy() && !found->excluded()) offered.push_back(found->id());
  }
  EXPECT_THAT(offered, ElementsAre("A", "B", "C"));
  EXPECT_EQ(device("twin").reason(), "another device has the same device number");
}

TEST_F(Inventories, AJobsEnvironmentNamesItsOwnCards) {
  pb::Launch launch;
  *launch.mutable_assignment() = assignment("7.0.12.2", {"B", "A"});
  for (const char* entry : {"HOME=/home/alice", "CUDA_VISIBLE_DEVICES=all", "BERTH_JOB_ID=1"}) {
    launch.add_environment(entry);
  }
  EXPECT_THAT(
      core::job_environment(launch, inventory),
      testing::UnorderedElementsAre(
          "HOME=/home/alice", "BERTH_JOB_ID=7", "BERTH_TASK_INDEX=12", "BERTH_ATTEMPT=2",
          "BERTH_DEVICE_PATHS=/dev/card1,/dev/card0", "CUDA_VISIBLE_DEVICES=B,A",
          R"(BERTH_RESOURCES={"gpu":{"addresses":["B","A"],"ids":["B","A"],"share":1.0}})"));

  *launch.mutable_assignment() = assignment("7.0.0.1", {"A"}, 2900);
  EXPECT_THAT(core::job_environment(launch, inventory), Contains(HasSubstr(R"("share":0.29})")));

  *launch.mutable_assignment() = assignment("7.0.0.1", {});
  EXPECT_THAT(core::job_environment(launch, inventory),
              testing::IsSupersetOf(
                  {"CUDA_VISIBLE_DEVICES=", "BERTH_DEVICE_PATHS=", "BERTH_RESOURCES={}"}));
}

}  // namespace
}  // namespace berth::test
