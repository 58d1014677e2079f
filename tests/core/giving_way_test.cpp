// Who gives way on a node: with its process ids, and with the output that it keeps.

#include <gmock/gmock.h>

#include "core/node/kept_outputs.hpp"
#include "core/node/process_shares.hpp"

namespace berth::core {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(ProcessShares, TheLargestContainerOfTheLargestUserGoes) {
  EXPECT_EQ(choose_to_give_way({{"a1", "a", 25}, {"a2", "a", 30}, {"b1", "b", 40}}, 100), "a2");
  EXPECT_EQ(choose_to_give_way({{"a1", "a", 50}, {"a2", "a", 50}}, 100), std::nullopt);
  // Something else has taken the rest.
  EXPECT_EQ(choose_to_give_way({{"a1", "a", 20}, {"b1", "b", 10}}, 100), std::nullopt);
  EXPECT_FALSE(is_short_of_processes(0, 0));
}

TEST(KeptOutputs, TheUserWithTheMostOfWhatIsShortGivesWay) {
  const std::vector<KeptOutput> found{
      {1, "a1", 10, 1}, {2, "b1", 1, 2}, {3, "b2", 1, 2}, {4, "c1", 50, 3}, {5, "b3", 1, 2}};
  const auto excess = [&](OutputPolicy policy) {
    return KeptOutputs(policy, found).take_excess(10);
  };
  EXPECT_THAT(excess({5, Duration(10), 63}), IsEmpty());
  EXPECT_THAT(excess({3, Duration(10)}), ElementsAre("b1", "b2"));
  EXPECT_THAT(excess({5, Duration(10), 20}), ElementsAre("c1"));
  EXPECT_THAT(excess({5, Duration(7)}), ElementsAre("a1", "b1"));
}

TEST(KeptOutputs, TheLargestOfTheLargestUserMakeRoomIfThatCanHelp) {
  KeptOutputs kept({9, Duration(10)},
                   {{1, "a1", 40, 1}, {2, "b1", 1, 2}, {3, "b2", 25, 2}, {4, "b3", 30, 2}});
  EXPECT_THAT(kept.take_for_room(97), IsEmpty());
  EXPECT_THAT(kept.take_for_room(31), ElementsAre("b3", "a1"));
  EXPECT_THAT(kept.take_for_room(26), ElementsAre("b2", "b1"));
}

TEST(KeptOutputs, ALargeNewestOneStaysAndCostsNobodyElse) {
  KeptOutputs kept({9, Duration(10), 20}, {{1, "a1", 5, 1}, {2, "b1", 99, 2}});
  EXPECT_THAT(kept.take_excess(3), IsEmpty());
  kept.add({3, "a2", 5, 1});
  EXPECT_THAT(kept.take_excess(3), ElementsAre("b1"));
}

}  // namespace
}  // namespace berth::core
