#include "core/scheduler/jobs/task_feed.hpp"

#include "core/spec/job_spec.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

pb::Feed feed_of(const std::vector<std::string>& commands) {
  pb::Feed request;
  for (const std::string& command : commands) request.add_tasks()->add_command(command);
  return request;
}

TEST(TaskFeed, TheStoreHasExactlyTheCommandsThatWait) {
  core::TaskFeed feed(core::JobId{1});
  core::Writes writes;
  MemoryStore store;
  must(feed.add(5, feed_of({"a", "b"}), writes));
  EXPECT_THAT(feed.take(6, writes).value_or(pb::FedTask()).command(), ElementsAre("b"));
  EXPECT_FALSE(feed.take(6, writes));
  store.commit(std::exchange(writes, {}));
  EXPECT_EQ(only(store.records()).queued_task().index(), 5U);
  EXPECT_GT(feed.memory(), 0U);
  feed.clear(writes);
  store.commit(writes);
  EXPECT_THAT(store.records(), IsEmpty());
  EXPECT_EQ(feed.memory(), 0U);
}

TEST(TaskFeed, ARequestPastTheLimitAddsNothing) {
  core::TaskFeed feed(core::JobId{1});
  core::Writes writes;
  EXPECT_FALSE(feed.add(core::kMaxTasksPerJob - 1, feed_of({"a", "b"}), writes));
  EXPECT_THAT(writes, IsEmpty());
  EXPECT_TRUE(feed.add(core::kMaxTasksPerJob - 1, feed_of({"a"}), writes));
}

}  // namespace
}  // namespace berth::test
