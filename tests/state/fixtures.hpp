#pragma once

#include <rocksdb/db.h>

#include "state/scheduler_store.hpp"
#include "state/stored_history.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {

inline core::Writes node_named(const std::string& name) {
  core::Writes writes;
  core::put(writes).mutable_node()->set_name(name);
  return writes;
}

/// A job of Alice's whose tasks are all in `state`. A finished one ends as number `position`.
inline core::Writes job_writes(std::uint64_t id, pb::State state, std::uint64_t position = 0,
                               std::uint32_t tasks = 1) {
  core::Writes writes;
  auto& job = *core::put(writes).mutable_job();
  job.set_id(id);
  job.mutable_user()->set_uid(kAlice.uid);
  *job.mutable_spec() = gpu_job(kWhole, tasks);
  auto& status = *core::put(writes).mutable_job_status();
  status.set_id(id);
  status.set_state(state);
  for (std::uint32_t index = 0; index < tasks; ++index) {
    auto& task = *core::put(writes).mutable_task();
    task.set_job(id);
    task.set_index(index);
    task.set_state(state);
  }
  if (position != 0) {
    auto& entry = *core::put(writes).mutable_history_entry();
    entry.set_position(position);
    entry.set_job(id);
  }
  return writes;
}

inline std::vector<pb::Record> records(const state::Store& store, std::string_view prefix = "") {
  return must(state::Store::View(store).records(prefix));
}

inline pb::Envelope answer_to(const state::Store& store, const pb::Envelope& request) {
  return std::get<core::Send>(
             core::answer(state::StoredHistory(store), core::Query{{}, kAlice, request}))
      .envelope;
}

inline std::vector<std::uint64_t> history_page(const state::Store& store, std::uint64_t before = 0,
                                               std::uint32_t limit = 100) {
  pb::Envelope request;
  request.mutable_list_jobs()->set_finished(true);
  request.mutable_list_jobs()->set_before(before);
  request.mutable_list_jobs()->set_limit(limit);
  const auto reply = answer_to(store, request);
  std::vector<std::uint64_t> ids;
  for (const auto& job : reply.job_list().jobs()) ids.push_back(job.status().id());
  return ids;
}

class Stores : public testing::Test {
 protected:
  std::shared_ptr<state::Store> open() { return must(state::Store::open(folder)); }

  /// Writes past Berth's own code.
  void put_raw(const std::string& key, const std::string& value) {
    rocksdb::DB* opened = nullptr;
    ASSERT_TRUE(rocksdb::DB::Open({}, folder, &opened).ok());
    ASSERT_TRUE(std::unique_ptr<rocksdb::DB>(opened)->Put({}, key, value).ok());
  }

  TempFolder temp;
  std::filesystem::path folder = temp.path("store");
};

}  // namespace berth::test
