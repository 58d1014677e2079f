#include "core/model/ids.hpp"

#include <gtest/gtest.h>

#include <type_traits>

namespace berth::core {
namespace {

static_assert(!std::is_convertible_v<ExecutorId, ContainerId>);
static_assert(!std::is_convertible_v<ContainerId, ExecutorId>);
static_assert(!std::is_convertible_v<HolderId, ContainerId>);
static_assert(!std::is_convertible_v<HolderId, ExecutorId>);
static_assert(!std::is_constructible_v<Claimant, std::uint32_t>);
static_assert(!std::is_constructible_v<std::uint32_t, Claimant>);

constexpr ContainerId kContainer{JobId{7}, {2, 5}, 3};
constexpr ExecutorId kExecutor{JobId{7}, ExecutorSetId{2}, 5, 3};

TEST(HolderIds, AnExecutorIsEncodedWithAGroupFrom1000On) {
  const pb::ContainerRef ref = to_ref(kExecutor);
  EXPECT_EQ(ref.group(), 1002U);
  EXPECT_TRUE(is_executor(ref));
  EXPECT_EQ(holder_id_of(ref).executor(), kExecutor);
  EXPECT_FALSE(holder_id_of(ref).container().has_value());
  EXPECT_EQ(to_string(kExecutor), "7.1002.5.3");
}

TEST(HolderIds, AContainerIsNotTheExecutorWithTheSameNumbers) {
  const HolderId holder = holder_id_of(to_ref(kContainer));
  EXPECT_EQ(holder.container(), kContainer);
  EXPECT_FALSE(holder.executor().has_value());
  EXPECT_NE(holder, HolderId(kExecutor));
}

TEST(HolderIds, AreOrderedByJobAndThenWithContainersFirst) {
  EXPECT_LT(HolderId(ContainerId{JobId{7}, {63, 9}, 9}), HolderId(ExecutorId{JobId{7}}));
  EXPECT_LT(HolderId(kExecutor), HolderId(ContainerId{JobId{8}}));
}

TEST(HolderIds, ATaskNamesItsExecutorOnlyIfItHasOne) {
  pb::Assignment task;
  EXPECT_FALSE(executor_of(task).has_value());
  *task.mutable_executor() = to_ref(kExecutor);
  EXPECT_EQ(executor_of(task), kExecutor);
}

TEST(Claimants, SlotsAndReservationsKeepTheirEncoding) {
  for (const auto& [claimant, group] :
       {std::pair(Claimant::of_group(1), 1U), std::pair(Claimant::of_executors({}), 1000U)}) {
    pb::Slot slot;
    set_claimant(slot, claimant);
    EXPECT_EQ(slot.assignment().container().group(), group);
    EXPECT_EQ(claimant_of(slot), claimant);
    pb::Reservation reservation;
    set_claimant(reservation, claimant);
    EXPECT_EQ(reservation.group(), group);
    EXPECT_EQ(claimant_of(reservation), claimant);
  }
}

}  // namespace
}  // namespace berth::core
