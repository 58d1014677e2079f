// JobState, and the parts that it is made of.

#include "core/scheduler/jobs/launch.hpp"
#include "core/scheduler/jobs/retries.hpp"
#include "tests/core/scheduler/jobs/fixtures.hpp"

namespace berth::test {
namespace {

TEST(JobDescription, TheRecordIsWrittenWithItsWholeEnvironment) {
  pb::JobSpec spec = gpu_job(kWhole);
  for (const char* entry : {"A=1", "EMPTY=", "LINES=a\nb=\xff"}) spec.add_environment(entry);
  const core::JobDescription description(record_of(spec));
  EXPECT_THAT(description.spec().environment(), IsEmpty());
  EXPECT_THAT(description.environment(), ElementsAre("A=1", "EMPTY=", "LINES=a\nb=\xff"));
  core::Writes writes;
  description.write_record(writes);
  EXPECT_EQ(only(writes).record.job().SerializeAsString(), record_of(spec).SerializeAsString());
  // The three variables take 23 bytes, with the zero byte that ends each.
  EXPECT_EQ(description.bytes(), record_of(gpu_job(kWhole)).ByteSizeLong() + 23);
}

TEST(MakeLaunch, TheGroupsVariablesReplaceTheJobsAndAnImageGetsNoInheritedOnes) {
  pb::JobSpec spec = gpu_job(kWhole, 2);
  for (const char* entry : {"KEPT=1", "OVER=job", "INHERITED=1"}) spec.add_environment(entry);
  spec.add_inherited("INHERITED");
  spec.mutable_groups(0)->add_environment("OVER=group");
  spec.mutable_groups(0)->set_image("ubuntu");
  core::JobState job = new_job(spec);
  core::Writes writes;
  const pb::Launch launch =
      core::make_launch(job, core::last_attempt_of(*job.find(open_next(job, writes))));
  EXPECT_THAT(launch.environment(), ElementsAre("KEPT=1", "BERTH_TASK_COUNT=2", "OVER=group"));
  EXPECT_THAT(launch.command(), ElementsAre("/bin/train"));
}

TEST(TaskGroup, AnAttemptThatSkipsNumbersKeepsItsPosition) {
  core::TaskGroup group;
  const pb::Task& task = group.open_attempt(attempt_named(container("1.0.7.3")), {});
  ASSERT_THAT(task.attempts(), SizeIs(3));
  EXPECT_EQ(core::id_of(task.attempts(1).assignment()), container("1.0.7.2"));
  EXPECT_TRUE(task.attempts(1).has_result());
  EXPECT_EQ(group.open(), 1U);
}

TEST(TaskGroup, ATaskIsNeverBothOpenAndWaiting) {
  core::TaskGroup group;
  group.open_attempt(attempt_named(container("1.0.7.1")), {});
  group.close_attempt(7, exited(1));
  group.queue_retry(7);
  EXPECT_EQ(group.open(), 0U);
  group.reopen_attempt(7);
  EXPECT_EQ(group.open(), 1U);
  EXPECT_THAT(group.retries(), IsEmpty());
  group.close_attempt(7, exited(1));
  group.queue_retry(7);
  group.open_attempt(attempt_named(container("1.0.7.2")), {});
  EXPECT_EQ(group.open(), 1U);
  EXPECT_THAT(group.retries(), IsEmpty());
}

TEST(EventLog, NumbersGoOnFromTheStatusAndEachEventIsWrittenOnce) {
  core::EventLog log;
  pb::JobStatus status;
  status.set_events(4);
  log.add(pb::JobEvent::HELD, status);
  log.add(pb::JobEvent::RELEASED, status);
  core::Writes writes;
  log.write(core::JobId{9}, {.wall_ms = 77}, writes);
  log.write(core::JobId{9}, {.wall_ms = 78}, writes);
  const pb::JobEvents written = only(writes).record.job_events();
  EXPECT_EQ(written.job(), 9U);
  ASSERT_THAT(written.events(), SizeIs(2));
  EXPECT_EQ(written.events(0).sequence(), 5U);
  EXPECT_EQ(written.events(1).at(), 77);
  EXPECT_EQ(status.events(), 6U);
}

TEST(StageGraph, AFailureAbandonsAllLaterStagesUntilItIsTakenBack) {
  const pb::JobSpec spec = chain_of({"fetch", "train", "report"});
  const core::StageGraph graph(spec);
  pb::JobStatus status = core::first_status(record_of(spec));
  EXPECT_THAT(graph.awaited_by(spec, status, 0), IsEmpty());
  EXPECT_THAT(graph.awaited_by(spec, status, 2), ElementsAre("train"));
  status.mutable_groups(0)->set_opened(1);
  status.mutable_groups(0)->set_unsuccessful(1);
  graph.abandon_successors(spec, status, 0);
  graph.reconsider(spec, status);
  EXPECT_EQ(status.cancelled(), 4U);
  EXPECT_THAT(status.groups(2).abandoned(), HasSubstr("stage train did not succeed"));
  status.mutable_groups(0)->clear_unsuccessful();
  graph.reconsider(spec, status);
  EXPECT_EQ(status.cancelled(), 0U);
  EXPECT_EQ(core::unopened_tasks(spec, status, 2), 2U);
}

TEST(JobState, AJobThatIsLoadedFromTheWritesEqualsTheOneThatMadeThem) {
  const pb::JobSpec spec = gpu_job(kWhole, 4, 1);
  core::JobState job = new_job(spec);
  core::Writes writes;
  const core::TaskId done = open_next(job, writes);
  const core::TaskId failed = open_next(job, writes);
  open_next(job, writes);
  job.close_attempt(done, exited(0), {});
  job.end_task(done, pb::SUCCEEDED, writes);
  core::retry(job, job.close_attempt(failed, exited(1), {}), "it failed", writes);
  job.write_status({}, writes);
  MemoryStore store;
  store.commit(writes);

  core::JobState loaded(core::JobDescription(record_of(spec)),
                        only(store.records("live/status/")).job_status());
  for (const pb::Record& record : store.records("live/task/")) loaded.load_task(record.task());
  for (const core::JobState* one : {&job, &loaded}) {
    EXPECT_EQ(one->status().succeeded(), 1U);
    EXPECT_EQ(one->group(0).open(), 1U);
    EXPECT_EQ(one->startable(0), 2U);
    EXPECT_EQ(one->next_attempt(0), container("1.0.1.2"));
  }
}

TEST(JobState, TakingBackAnEndRestoresTheCounts) {
  core::JobState job = new_job(chain_of({"train", "report"}));
  core::Writes writes;
  const core::TaskId id = open_next(job, writes);
  job.close_attempt(id, {}, {});
  job.end_task(id, pb::LOST, writes);
  EXPECT_EQ(job.status().lost(), 1U);
  EXPECT_EQ(job.unplaced(1), 0U);
  job.take_back_ended(pb::Task(writes.back().record.task()), writes);
  job.reopen_attempt(id, writes);
  job.reconsider_stages();
  EXPECT_EQ(job.status().lost() + job.status().cancelled() + job.progress(0).ended(), 0U);
  EXPECT_EQ(job.group(0).open(), 1U);
  EXPECT_EQ(job.unplaced(0), 1U);
  EXPECT_EQ(job.unplaced(1), 2U);
}

TEST(Retries, AnEvictionUsesUpNone) {
  core::JobState job = new_job(gpu_job(kWhole, 1, 1));
  core::Writes writes;
  const auto fails_and_is_retried = [&](bool is_evicted) {
    const core::TaskId id = open_next(job, writes);
    if (is_evicted) job.order_stop(id, {pb::End::PREEMPTED, "preempted"}, {}, writes);
    const pb::Task& task = job.close_attempt(id, exited(1), {});
    core::retry(job, task, "it failed", writes);
    return core::deserves_retry(job, task);
  };
  EXPECT_TRUE(fails_and_is_retried(true));
  EXPECT_TRUE(fails_and_is_retried(false));
  EXPECT_TRUE(fails_and_is_retried(true));
  EXPECT_FALSE(fails_and_is_retried(false));
}

}  // namespace
}  // namespace berth::test
