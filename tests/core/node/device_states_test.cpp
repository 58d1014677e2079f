#include "core/node/device_states.hpp"

#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using namespace core;

constexpr std::int64_t kHoldMs = 1000;

/// The card holds a bitstream, and has a part.
class StatesOfDevices : public testing::Test {
 protected:
  StatesOfDevices() {
    found.mutable_devices(1)->set_parent("card");
    found.set_fault_hold_ms(kHoldMs);
    states.pass_to("card", user(1000));
    states.set_bitstream("card", "1111", "matrix");
  }

  static pb::User user(std::uint32_t uid) {
    pb::User made;
    made.set_uid(uid);
    return made;
  }

  void look(std::int64_t at, const std::string& fault = {}) {
    found.set_found_at(at);
    found.mutable_devices(0)->set_fault(fault);
    states.note_faults(found);
  }

  pb::Discovery found = discovery({gpu("card", 0), gpu("part", 1), gpu("other", 2)});
  DeviceStates states;
};

TEST_F(StatesOfDevices, ABitstreamIsTrustedOnlyByTheUserWhoLastHadTheCard) {
  EXPECT_FALSE(states.pass_to("card", user(1000)));
  EXPECT_EQ(states.of("card").bitstream_sha256(), "1111");
  EXPECT_TRUE(states.pass_to("card", user(1001)));
  EXPECT_EQ(states.of("card").bitstream_sha256(), "");
}

TEST_F(StatesOfDevices, ACardsFaultIsItsPartsTooUntilEachHasStayedWell) {
  look(kHoldMs, "XID 79");
  look((2 * kHoldMs) - 1);
  EXPECT_EQ(states.of("card").bitstream_sha256(), "");
  EXPECT_EQ(states.of("part").fault(), "XID 79");
  EXPECT_EQ(states.of("other").fault(), "");
  look(2 * kHoldMs);
  EXPECT_EQ(states.of("card").fault() + states.of("part").fault(), "");
}

TEST_F(StatesOfDevices, AFaultThatLastsEndsOnlyWhenItsCardIsCleared) {
  look(kHoldMs, "XID 74");
  found.mutable_devices(0)->set_fault_lasts(true);
  look(kHoldMs + 1, "XID 119");
  look(100 * kHoldMs);
  EXPECT_EQ(states.of("card").fault(), "XID 119");
  EXPECT_EQ(states.of("part").fault(), "XID 119");
  states.clear_faults("card");
  EXPECT_EQ(states.of("card").fault() + states.of("part").fault(), "");
}

TEST_F(StatesOfDevices, AClockThatIsSetBackDoesNotProlongAFault) {
  look(100 * kHoldMs, "XID 79");
  look(kHoldMs);
  EXPECT_EQ(states.of("card").fault(), "XID 79");
  look(2 * kHoldMs);
  EXPECT_EQ(states.of("card").fault(), "");
}

TEST_F(StatesOfDevices, ALastingFaultOutlastsAPassingOneWhichStillCostsTheBitstream) {
  states.set_lasting_fault("card", "cannot scrub");
  look(kHoldMs, "XID 79");
  look(100 * kHoldMs);
  EXPECT_EQ(states.of("card").fault(), "cannot scrub");
  EXPECT_EQ(states.of("card").bitstream_sha256(), "");
  states.clear_faults("card");
  EXPECT_FALSE(has_lasting_fault(states.of("card")));
}

}  // namespace
}  // namespace berth::test
