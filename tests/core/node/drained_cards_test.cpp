// When a node has its plugins let go of a drained card.

#include "tests/core/node/driven_node.hpp"

namespace berth::test {
namespace {

using namespace core;
using Ids = std::vector<std::string>;

/// A node with gpu0 and gpu1, and a card that is divided into mig0 and mig1.
class Drains : public DrivenNode {
 protected:
  Drains() {
    restart({});
    connect();
    discover();
  }

  NodeStep discover() {
    std::vector devices{gpu("gpu0", 0), gpu("gpu1", 1), gpu("card", 2), gpu("mig0", 3),
                        gpu("mig1", 4)};
    devices[2].set_divided(true);
    devices[3].set_parent("card");
    devices[4].set_parent("card");
    return apply(node->on_discovery(discovery(devices)));
  }

  NodeStep drain(const Ids& devices) {
    pb::Envelope envelope;
    envelope.mutable_drained_devices()->mutable_devices()->Add(devices.begin(), devices.end());
    return tell(envelope);
  }

  static Ids ids_of(const std::vector<pb::KnownDevice>& devices) {
    Ids ids;
    std::ranges::transform(devices, std::back_inserter(ids), &pb::KnownDevice::id);
    return ids;
  }

  static Ids let_go_in(const NodeStep& step) {
    return ids_of(only(actions_of<Rediscover>(step)).let_go);
  }
};

TEST_F(Drains, ACardIsLetGoOnceItsLastContainerHasEndedAndUntilItIsResumed) {
  launch(assignment("1.0.0.1", {"gpu0"}));
  EXPECT_THAT(actions_of<Rediscover>(drain({"gpu0"})), IsEmpty());
  EXPECT_EQ(let_go_in(end("1.0.0.1")), Ids{"gpu0"});
  EXPECT_EQ(let_go_in(resume("gpu1")), Ids{"gpu0"});
  EXPECT_EQ(let_go_in(drain({})), Ids{});
}

TEST_F(Drains, APeerThatMayOpenTheCardKeepsItOpen) {
  pb::Assignment survivor = assignment("1.0.1.1", {"gpu1"});
  *survivor.add_peers() = assignment("1.0.0.1", {"gpu0"});
  launch(survivor);
  EXPECT_THAT(actions_of<Rediscover>(drain({"gpu0"})), IsEmpty());
  EXPECT_EQ(let_go_in(end("1.0.1.1")), Ids{"gpu0"});
}

TEST_F(Drains, ADividedCardGoesOnlyAsAWhole) {
  const Ids whole{"card", "mig0", "mig1"};
  EXPECT_THAT(actions_of<Rediscover>(drain({"mig0"})), IsEmpty());
  EXPECT_EQ(let_go_in(drain({"mig0", "mig1"})), whole);
  EXPECT_EQ(let_go_in(drain({"mig1"})), Ids{});
  EXPECT_EQ(let_go_in(drain({"card"})), whole);
}

TEST_F(Drains, ResumingTheNodeLeavesOutACardThatNeedsAReset) {
  std::vector cards{gpu("gpu0", 0), gpu("gpu1", 1)};
  for (auto& card : cards) card.set_fault("an XID");
  cards[1].set_fault_lasts(true);
  apply(node->on_discovery(discovery(cards)));
  resume();
  EXPECT_TRUE(status.devices(0).healthy());
  EXPECT_FALSE(status.devices(1).healthy());
  resume("gpu1");
  EXPECT_TRUE(status.devices(1).healthy());
}

TEST_F(Drains, ARestartNeverOpensTheCardButARebootLooksOnceForItsNumbers) {
  drain({"gpu0"});
  restart({});
  EXPECT_EQ(ids_of(node->let_go()), Ids{"gpu0"});
  settings.boot_id = "boot-2";
  restart({});
  EXPECT_THAT(node->let_go(), IsEmpty());
  const auto card = only(only(actions_of<Rediscover>(discover())).let_go);
  EXPECT_TRUE(card.files(0).has_number());
}

}  // namespace
}  // namespace berth::test
