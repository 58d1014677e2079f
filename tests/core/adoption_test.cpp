#include "core/repair/restore.hpp"
#include "tests/core/scheduler_fixture.hpp"

namespace berth::test {
namespace {

using Adoption = SchedulerFixture;

/// A node reports such a task if it crashed between erasing the record and removing the folder.
TEST_F(Adoption, AnEndedTaskWithNoOutlineDoesNotShutOutItsRunningSibling) {
  core::Writes writes;
  for (auto& record : must(core::plan_restore(store.records(), {}, now.wall_ms)).records) {
    core::put(writes) = std::move(record);
  }
  store.commit(writes);
  restart();

  const auto held = assignment("1.0.1.1", {"gpu0"});
  auto sibling = running(held);
  *sibling.mutable_outline()->mutable_groups() = gpu_job(kWhole, 2).groups();
  sibling.mutable_outline()->mutable_groups(0)->clear_command();
  join({.name = "a", .containers = {ended(assignment("1.0.0.1", {"gpu0"}), exited(3)), sibling}});
  EXPECT_EQ(show(1).status().running(), 1U);
  finish("a", held);
  EXPECT_EQ(show(1).status().succeeded(), 1U);
}

TEST_F(Adoption, AnIdThatIsPlacedAgainHoldsItsNewDevice) {
  pb::ContainerReport forgotten;
  *forgotten.mutable_assignment() = assignment("1.0.0.1", {"gpu1"});
  forgotten.set_awaiting_launch(true);
  join({.name = "a", .status = machine(2), .containers = {forgotten}});
  submit(gpu_job(kWhole, 2));
  const auto placed = launches("a");
  ASSERT_THAT(placed, SizeIs(2));
  EXPECT_NE(placed[0].devices(0).id(), placed[1].devices(0).id());
}

}  // namespace
}  // namespace berth::test
