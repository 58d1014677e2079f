#include "core/node/container_table.hpp"

#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using namespace core;

pb::ContainerRecord record_of(std::string_view id) {
  pb::ContainerRecord record;
  *record.mutable_assignment() = assignment(id, {});
  return record;
}

TEST(ContainerTable, AJobsFilesGoWithItsLastContainer) {
  ContainerTable table;
  for (const char* id : {"1.0.0.1", "1.0.1.1", "2.0.0.1"}) table.add(record_of(id));
  pb::Launch launch;
  *launch.mutable_assignment() = assignment("1.0.0.1", {});
  launch.add_files()->set_path("train.py");
  table.keep_files(launch);
  launch.clear_files();
  table.keep_files(launch);

  table.erase(container("1.0.0.1"));
  ASSERT_NE(table.files_of(JobId{1}), nullptr);
  EXPECT_EQ(table.files_of(JobId{1})->size(), 1);
  table.erase(container("1.0.1.1"));
  EXPECT_EQ(table.files_of(JobId{1}), nullptr);
}

TEST(ContainerTable, AReportFollowsThePhase) {
  ContainerTable table;
  Container& one = table.add(record_of("1.0.0.1"));
  EXPECT_TRUE(report_of(one).awaiting_launch());
  EXPECT_EQ(table.find_live(one.id()), nullptr);

  one.phase = phase::Live{};
  EXPECT_FALSE(report_of(one).awaiting_launch());
  EXPECT_EQ(table.find_live(one.id()), &one);

  *one.record.mutable_result() = exited(3);
  one.phase = phase::CleaningUp{};
  EXPECT_FALSE(report_of(one).has_result());
  one.phase = phase::Ended{};
  EXPECT_EQ(report_of(one).result().exit_code(), 3);
}

}  // namespace
}  // namespace berth::test
