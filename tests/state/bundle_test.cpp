// A store that bundles records has to answer exactly as one that does not.

#include "state/bundle.hpp"

#include "core/scheduler/jobs/job.hpp"
#include "core/spec/job_spec.hpp"
#include "tests/state/fixtures.hpp"

namespace berth::test {
namespace {

class Bundles : public Stores {
 protected:
  void submit(std::uint32_t tasks, std::uint32_t retries = 0, pb::JobFiles files = {}) {
    pb::JobRecord record;
    record.set_id(1);
    record.mutable_user()->set_uid(kAlice.uid);
    *record.mutable_spec() = gpu_job(kWhole, tasks, retries);
    job = core::Job(record);
    job.set_files(std::move(files));
    job.write_description(record, writes);
    job.note(pb::JobEvent::SUBMITTED);
    commit();
  }

  core::ContainerId begin() {
    const auto id = core::id_of(job.begin_attempt({}, {}, writes).assignment());
    commit();
    return id;
  }

  void end(core::ContainerId id, int exit_code = 0) {
    job.end_attempt(id, exited(exit_code), {}, writes);
    if (core::is_finished(job.status().state())) {
      job.note(pb::JobEvent::ENDED);
      auto& entry = *core::put(writes).mutable_history_entry();
      entry.set_position(1);
      entry.set_job(1);
    }
    commit();
  }

  void restart() {
    store.reset();
    store = open();
  }

  /// Gives the writes to both stores, and compares all that they then say.
  void commit() {
    job.write_status({}, writes);
    must(store->commit(writes));
    plain.commit(std::exchange(writes, {}));
    pb::Envelope request;
    request.mutable_show_job()->set_job(1);
    request.mutable_show_job()->set_max_tasks(10);
    expect_same_answer(request);
    request.mutable_read_events()->set_job(1);
    for (std::uint64_t after = 0; after <= job.status().events(); after += 1 + (after / 4)) {
      request.mutable_read_events()->set_after(after);
      expect_same_answer(request);
    }
    EXPECT_EQ(finished_tasks(state::StoredHistory(*store)), finished_tasks(plain));
    EXPECT_EQ(texts(records(*store, "live/")), texts(plain.records("live/")));
  }

  /// The number of entries that the store really has under the prefix.
  [[nodiscard]] int entries(std::string_view prefix = "") const {
    int count = 0;
    must(state::Store::View(*store).scan(prefix, [&](const pb::Record&) { return ++count > 0; }));
    return count;
  }

  void expect_that_trimming_leaves_nothing() {
    core::Writes ended;
    core::put(ended) = only(records(*store, state::kHistoryPrefix));
    must(state::HistoryTrimmer(0).after_commit(*store, ended));
    EXPECT_EQ(entries(), 0);
  }

  std::shared_ptr<state::Store> store = open();
  MemoryStore plain;
  core::Job job{pb::JobRecord()};
  core::Writes writes;

 private:
  void expect_same_answer(const pb::Envelope& request) const {
    const auto expected =
        std::get<core::Send>(core::answer(plain, core::Query{{}, kAlice, request}));
    ASSERT_FALSE(expected.envelope.has_failure());
    EXPECT_EQ(answer_to(*store, request).SerializeAsString(),
              expected.envelope.SerializeAsString());
  }

  static std::vector<std::string> finished_tasks(const core::History& history) {
    std::vector<std::string> found;
    must(history.finished_tasks(core::JobId{1}, [&](const pb::Task& task) {
      found.push_back(task.SerializeAsString());
      return true;
    }));
    return found;
  }

  static std::multiset<std::string> texts(const std::vector<pb::Record>& list) {
    std::multiset<std::string> found;
    for (const pb::Record& record : list) found.insert(record.SerializeAsString());
    return found;
  }
};

TEST_F(Bundles, AJobOfOneTaskHasTwoEntriesAllItsLife) {
  submit(1);
  const auto id = begin();
  EXPECT_EQ(entries(), 2);
  end(id, 3);
  EXPECT_EQ(entries() - entries(state::kHistoryPrefix), 2);
  EXPECT_TRUE(only(records(*store, state::kHistoryPrefix)).history_entry().two_records());
  expect_that_trimming_leaves_nothing();
}

TEST_F(Bundles, OneGoesOnAfterARestart) {
  submit(1);
  restart();
  const auto id = begin();
  restart();
  end(id);
  EXPECT_EQ(entries() - entries(state::kHistoryPrefix), 2);
  expect_that_trimming_leaves_nothing();
}

TEST_F(Bundles, ASecondTaskMovesAllToKeysOfTheirOwn) {
  submit(2);
  end(begin());
  restart();
  EXPECT_EQ(entries(), 2);
  const auto second = begin();
  EXPECT_EQ(entries("done/task/"), 1);
  EXPECT_EQ(entries("live/task/"), 1);
  end(second);
  expect_that_trimming_leaves_nothing();
}

TEST_F(Bundles, ManyEventsMoveOutAndNoneIsLostOrRepeated) {
  submit(1, 30);
  for (int attempt = 0; attempt < 30; ++attempt) {
    end(begin(), 1);
    if (attempt % 13 == 0) restart();
  }
  end(begin());
  EXPECT_GT(entries("events/"), 0);
  expect_that_trimming_leaves_nothing();
}

TEST_F(Bundles, StagedFilesLeaveWithTheirJob) {
  pb::JobFiles files;
  files.set_job(1);
  files.add_files()->set_path("input");
  submit(1, 0, files);
  end(begin());
  expect_that_trimming_leaves_nothing();
}

TEST_F(Bundles, AFinishedJobKeepsItsOwnWhenItsStatusIsWrittenAgain) {
  submit(1);
  end(begin());
  commit();
  expect_that_trimming_leaves_nothing();
}

TEST_F(Bundles, AFinishedJobThatGoesOnKeepsItsEvents) {
  submit(1);
  const auto id = begin();
  const pb::Task running = *job.state().find(id.task);
  end(id, 1);
  pb::JobStatus status = job.status();
  *core::erase(writes).mutable_job_status() = status;
  core::erase(writes) = only(plain.records("done/task/"));
  *core::put(writes).mutable_task() = running;
  status.set_state(pb::RUNNING);
  job = core::Job(job.record(), status);
  job.note(pb::JobEvent::TASK_RETURNED);
  commit();
  EXPECT_EQ(entries("done/status/"), 0);
}

TEST_F(Bundles, ANewJobOfSeveralTasksIsStoredWithoutARead) {
  core::Writes first = job_writes(1, pb::RUNNING, 0, 2);
  auto& events = *core::put(first).mutable_job_events();
  events.set_job(1);
  events.add_events()->set_sequence(1);
  state::Batch batch;
  batch.add(first);
  const auto damaged = [](std::string_view) -> Expected<std::optional<pb::Record>> {
    return fail("a bad block");
  };
  std::size_t written = 0;
  must(state::Bundler().encode(batch, damaged, [&](auto, auto) { ++written; }));
  EXPECT_EQ(written, batch.size());
}

TEST_F(Bundles, AnImportMakesNone) {
  submit(1);
  begin();
  core::Writes all;
  for (const pb::Record& record : records(*store)) core::put(all) = record;
  store = must(state::Store::open(temp.path("other")));
  must(store->import(all));
  EXPECT_EQ(entries(), 4);
  end({core::JobId{1}, {}, 1});
  expect_that_trimming_leaves_nothing();
}

}  // namespace
}  // namespace berth::test
