// Who gives way on a node: with its process ids, and with the output that it keeps.

#include <gmock/gmock.h>

#include <random>

#include "base/amounts.hpp"
#include "core/node/kept_outputs.hpp"
#include "core/node/resource_pressure.hpp"
#include "tests/core/checks.hpp"

namespace berth::core {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(ProcessShares, TheLargestContainerOfTheLargestUserGoes) {
  EXPECT_EQ(choose_process_victim({{"a1", "a", 25}, {"a2", "a", 30}, {"b1", "b", 40}}, 100), "a2");
  EXPECT_EQ(choose_process_victim({{"a1", "a", 50}, {"a2", "a", 50}}, 100), std::nullopt);
  // Something else has taken the rest.
  EXPECT_EQ(choose_process_victim({{"a1", "a", 20}, {"b1", "b", 10}}, 100), std::nullopt);
  EXPECT_FALSE(is_short_of_processes(0, 0));
}

TEST(ProcessShares, OneUserLeavesAQuarterToTheOthers) {
  EXPECT_EQ(process_limit_for_user(100), 75);
  EXPECT_EQ(process_limit_for_user(0), 0);
}

TEST(ProcessShares, AreDividedOnlyAmongSeveralUsersWhoCouldRunOut) {
  EXPECT_FALSE(must_divide_processes({24'000, 16'000}, 1, 1000));
  EXPECT_FALSE(must_divide_processes({3'000'000, 16'000}, 10, 100));
  EXPECT_TRUE(must_divide_processes({24'000, 16'000}, 2, 2));
  EXPECT_EQ(first_process_limit({24'000, 16'000}, {-50'000, 1, 5}), 16'000);
  EXPECT_EQ(first_process_limit({24'000, 16'000}, {5000, 2, 1}), std::nullopt);
  EXPECT_EQ(first_process_limit({24'000, 16'000}, {7000, 2, 1}), 6000);
}

TEST(ProcessShares, TheLimitsFitAndLeaveEachUserAFloor) {
  std::mt19937_64 random = test::seeded(1);
  const ProcessBudget budget{12'000, 16'000};
  for (int round = 0; round < 1000; ++round) {
    std::vector<ContainerUse> uses{{"modest", "modest", 1}};
    const auto others = 1 + static_cast<std::int64_t>(random() % 5);
    for (int i = 0; i < 4 * others; ++i) {
      uses.push_back({std::to_string(i), std::to_string(i % others),
                      static_cast<std::int64_t>(random() % 1500) / others});
    }
    const auto limits = divide_processes(budget, uses);
    std::int64_t sum = 0;
    for (const auto& use : uses) {
      ASSERT_GE(limits.at(use.container), use.amount);
      sum += limits.at(use.container);
    }
    ASSERT_LE(sum, budget.all);
    ASSERT_GE(limits.at("modest"), budget.all / (2 * (others + 1)));
  }
  // What is left goes to those below their floor.
  const auto limits =
      divide_processes({100, 1000}, {{"a", "a", 45}, {"b", "b", 45}, {"c", "c", 0}});
  EXPECT_THAT(limits, ElementsAre(std::pair("a", 45), std::pair("b", 45), std::pair("c", 10)));
}

MemoryBudget in_bytes(const MemoryBudget& mebibytes) {
  return {mebibytes.offered * kMiB,          mebibytes.host * kMiB,
          mebibytes.reserved * kMiB,         mebibytes.left_by_unreserved * kMiB,
          mebibytes.left_by_reserved * kMiB, mebibytes.reserved_in_use * kMiB};
}

TEST(UnreservedMemory, SharedMemoryMustFitBesideAllReservations) {
  const MemoryBudget budget = in_bytes({.offered = 32'000, .host = 32'000, .reserved = 20'000});
  EXPECT_EQ(shared_memory_limit(budget, 3000 * kMiB), 8000 * kMiB);
  EXPECT_EQ(shared_memory_limit(budget, 30'000 * kMiB), 64 * kMiB);
}

TEST(UnreservedMemory, AnUnusedReservationLeavesRoomForSharedMemory) {
  MemoryBudget budget = in_bytes({.offered = 32'000, .host = 32'000, .reserved = 32'000});
  EXPECT_EQ(shared_memory_limit(budget, 952 * kMiB), 5600 * kMiB);
  budget.reserved_in_use = 20'000 * kMiB;
  EXPECT_EQ(shared_memory_limit(budget, 952 * kMiB), 1600 * kMiB);
  budget.reserved_in_use = 29'000 * kMiB;
  EXPECT_EQ(shared_memory_limit(budget, 952 * kMiB), 64 * kMiB);
}

TEST(UnreservedMemory, IsWatchedCloselyWhileUsersCompeteForLittle) {
  const MemoryBudget budget = in_bytes({.offered = 100'000, .host = 200'000});
  EXPECT_EQ(memory_check_interval(budget, 90'000 * kMiB, 1), std::nullopt);
  EXPECT_EQ(memory_check_interval(budget, 10'000 * kMiB, 2), Duration(250));
  EXPECT_EQ(memory_check_interval(budget, 90'000 * kMiB, 2), Duration(50));
}

TEST(UnreservedMemory, IsWhatIsOfferedAndNotInUseByReservations) {
  const auto limit = [](const MemoryBudget& mebibytes) {
    return unreserved_memory_limit(in_bytes(mebibytes)) / kMiB;
  };
  EXPECT_EQ(limit({.offered = 1000, .host = 32'000, .reserved = 1000}), 1000);
  EXPECT_EQ(limit({.offered = 1000, .host = 32'000, .reserved = 1000, .reserved_in_use = 300}),
            700);
  EXPECT_EQ(limit({.offered = 1000, .host = 32'000, .reserved = 1000, .reserved_in_use = 1000}),
            64);
  EXPECT_EQ(limit({.offered = 32'000, .host = 32'000, .reserved = 900, .reserved_in_use = 300}),
            30'700);
  EXPECT_EQ(limit({.offered = 400, .host = 400}), 300);
  // A measurement can be a little off, but a reservation never costs more than its size.
  EXPECT_EQ(limit({.offered = 1000, .host = 32'000, .reserved = 300, .reserved_in_use = 310}), 700);
  EXPECT_EQ(limit({.offered = 1000, .host = 32'000, .reserved = 300, .reserved_in_use = -9}), 1000);
  // Leftovers cost the jobs nothing while the host has room, and never cost a reservation.
  EXPECT_EQ(limit({1000, 32'000, 300, 500, 200, 300}), 1200);
  EXPECT_EQ(limit({32'000, 32'000, 300, 500, 200, 300}), 30'500);
  EXPECT_EQ(limit({32'000, 32'000, 32'000, 500, 0, 32'000}), 564);
}

TEST(UnreservedMemory, TheLimitRisesAtOnceAndFallsInStepsToJustAboveWhatIsInUse) {
  const auto next = [](const UnreservedCgroup& mebibytes, std::int64_t wanted) {
    return next_unreserved_limit(
               {mebibytes.limit * kMiB, mebibytes.charged * kMiB, mebibytes.in_use * kMiB},
               wanted * kMiB) /
           kMiB;
  };
  EXPECT_EQ(next({.limit = 100, .charged = 100, .in_use = 90}, 900), 900);
  EXPECT_EQ(next({.limit = 900, .charged = 200, .in_use = 10}, 100), 100);
  EXPECT_EQ(next({.limit = 900, .charged = 900, .in_use = 10}, 100), 772);
  EXPECT_EQ(next({.limit = 900, .charged = 600, .in_use = 512}, 515), 530);
  // Jobs cannot push the limit up by growing.
  EXPECT_EQ(next({.limit = 515, .charged = 515, .in_use = 512}, 515), 515);
}

TEST(UnreservedMemory, IsCheckedMostOftenWhileAReservationCouldNeedIt) {
  const MemoryBudget budget = in_bytes({.offered = 1000, .host = 32'000, .reserved = 600});
  EXPECT_EQ(memory_check_interval(budget, 400 * kMiB), Duration(250));
  EXPECT_EQ(memory_check_interval(budget, 401 * kMiB), Duration(50));
  EXPECT_EQ(memory_check_interval(in_bytes({1000, 32'000}), 999 * kMiB), std::nullopt);
}

TEST(UnreservedMemory, ASparedProcessStillGoesBeforeAnyReservedOne) {
  EXPECT_EQ(unreserved_oom_score(in_bytes({1000, 1000, 100}), false), 1000);
  EXPECT_EQ(unreserved_oom_score(in_bytes({1000, 1000, 100}), true), 500);
  EXPECT_EQ(unreserved_oom_score(in_bytes({1000, 1000, 800}), true), 801);
  EXPECT_EQ(unreserved_oom_score(in_bytes({2000, 1000, 2000}), true), 1000);
}

TEST(UnreservedMemory, TheLargestUserGivesWayUntilThereIsRoom) {
  const std::vector<ContainerUse> uses{
      {"a1", "a", 25}, {"a2", "a", 30}, {"b1", "b", 40}, {"c1", "c"}};
  EXPECT_THAT(choose_memory_victims(uses, 0), IsEmpty());
  EXPECT_THAT(choose_memory_victims(uses, 30), ElementsAre("a2"));
  EXPECT_THAT(choose_memory_victims(uses, 31), ElementsAre("a2", "b1"));
  EXPECT_THAT(choose_memory_victims(uses, 999), ElementsAre("a2", "b1", "a1"));

  EXPECT_EQ(user_over_memory_share(uses, 150), "a");
  EXPECT_EQ(user_over_memory_share(uses, 165), std::nullopt);
  EXPECT_EQ(user_over_memory_share({{"a1", "a", 99}}, 50), std::nullopt);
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

TEST(KeptOutputs, WhatHasBeenRemovedOnRequestCostsNoOtherItsPlace) {
  KeptOutputs kept({9, Duration(10), 50}, {{1, "a1", 10, 1}, {2, "a2", 40, 1}});
  kept.forget("a2");
  kept.forget("unknown");
  kept.add({3, "a3", 40, 1});
  EXPECT_THAT(kept.take_excess(4), IsEmpty());
  kept.add({4, "a4", 1, 1});
  EXPECT_THAT(kept.take_excess(4), ElementsAre("a1"));
}

TEST(KeptOutputs, ALargeNewestOneStaysAndCostsNobodyElse) {
  KeptOutputs kept({9, Duration(10), 20}, {{1, "a1", 5, 1}, {2, "b1", 99, 2}});
  EXPECT_THAT(kept.take_excess(3), IsEmpty());
  kept.add({3, "a2", 5, 1});
  EXPECT_THAT(kept.take_excess(3), ElementsAre("b1"));
}

}  // namespace
}  // namespace berth::core
