// A job of one task keeps that and its latest events in the record of its status.

#include "core/model/encoding.hpp"
#include "core/repair/restore.hpp"
#include "tests/core/scheduler_fixture.hpp"

namespace berth::test {
namespace {

class Bundles : public SchedulerFixture {
 protected:
  std::uint64_t submit_with_retries(std::uint32_t retries) {
    pb::JobSpec spec = gpu_job(kWhole);
    spec.set_retries(retries);
    return submit(spec);
  }

  void run_next(int exit_code) {
    const auto held = only(launches("a"));
    start("a", held);
    finish("a", held, exited(exit_code));
  }

  std::vector<std::uint64_t> event_numbers(std::uint64_t job, std::uint64_t after = 0) {
    pb::Envelope request;
    request.mutable_read_events()->set_job(job);
    request.mutable_read_events()->set_after(after);
    const pb::Envelope answer = ask(request);
    std::vector<std::uint64_t> numbers;
    for (const auto& event : answer.event_list().events()) numbers.push_back(event.sequence());
    return numbers;
  }

  static std::vector<std::uint64_t> from_to(std::uint64_t first, std::uint64_t last) {
    std::vector<std::uint64_t> numbers;
    while (first <= last) numbers.push_back(first++);
    return numbers;
  }

  [[nodiscard]] bool has_other_keys() const {
    return std::ranges::any_of(std::array{"live/task/", "done/task/", "events/", "files/"},
                               [&](const char* prefix) { return !store.records(prefix).empty(); });
  }

  [[nodiscard]] bool is_noted_as_two_records() const {
    return only(store.records("done/order/")).history_entry().two_records();
  }
};

TEST_F(Bundles, AJobOfOneTaskHasTwoRecordsAndShowsAllThroughARestart) {
  join({"a"});
  const auto job = submit_with_retries(0);
  const auto held = only(launches("a"));
  start("a", held);
  restart();
  EXPECT_EQ(show(job).tasks().at(0).state(), pb::RUNNING);
  join({.name = "a", .containers = {running(held)}});
  finish("a", held, exited(3));
  EXPECT_EQ(show(job).tasks().at(0).attempts().at(0).result().exit_code(), 3);
  EXPECT_EQ(event_numbers(job), from_to(1, 5));
  EXPECT_FALSE(has_other_keys());
  EXPECT_TRUE(is_noted_as_two_records());
}

TEST_F(Bundles, ManyEventsMoveOutAndNoneIsLostOrRepeated) {
  join({"a"});
  const auto job = submit_with_retries(30);
  for (int attempt = 0; attempt < 30; ++attempt) {
    run_next(1);
    if (attempt % 7 != 0) continue;
    restart();
    join({"a"});
  }
  run_next(0);
  const std::uint64_t last = show(job).status().events();
  EXPECT_EQ(last, 2 + (31 * 3));
  for (std::uint64_t after = 0; after <= last; ++after)
    EXPECT_EQ(event_numbers(job, after), from_to(after + 1, last));
  EXPECT_LT(store.records("done/status/").at(0).bundle().ByteSizeLong(), 1500U);
  EXPECT_FALSE(is_noted_as_two_records());
}

TEST_F(Bundles, AJobThatWasStoredWithoutOneGoesOnWithoutOne) {
  join({"a"});
  const auto job = submit_with_retries(0);
  const auto held = only(launches("a"));
  core::Writes as_in_format_one;
  for (pb::Record& record : store.records("live/status/")) {
    if (record.has_bundle())
      *core::put(as_in_format_one).mutable_job_events() = record.bundle().events();
    record.clear_bundle();
    core::put(as_in_format_one) = record;
  }
  store.commit(as_in_format_one);
  restart();
  join({.name = "a", .containers = {running(held)}});
  finish("a", held);
  EXPECT_EQ(show(job).tasks().at(0).state(), pb::SUCCEEDED);
  EXPECT_EQ(event_numbers(job), from_to(1, 5));
  EXPECT_THAT(store.records("live/task/"), IsEmpty());
  EXPECT_FALSE(is_noted_as_two_records());
}

TEST_F(Bundles, ASalvageThatFindsTwoVersionsOfOneGivesEachEventOnce) {
  join({"a"});
  const auto job = submit_with_retries(0);
  std::vector<pb::Record> found = store.records();
  run_next(0);
  std::ranges::copy(store.records(), std::back_inserter(found));
  core::Writes writes;
  for (auto& record : must(core::plan_restore(found, {}, now.wall_ms)).records)
    core::put(writes) = std::move(record);
  store = {};
  store.commit(writes);
  restart();
  EXPECT_EQ(show(job).tasks().at(0).state(), pb::SUCCEEDED);
  EXPECT_EQ(event_numbers(job), from_to(1, 5));
}

TEST(Encoding, FieldsAreWrittenAndTakenAsProtobufDoes) {
  pb::Launch launch;
  std::string encoded;
  for (const std::size_t size : {0, 1, 127, 128, 16'383, 16'384, 3'000'000}) {
    launch.add_environment(std::string(size, '\x80'));
    core::append_field(encoded, pb::Launch::kEnvironmentFieldNumber, std::string(size, '\x80'));
  }
  ASSERT_TRUE(encoded == launch.SerializeAsString());
  std::string_view rest = encoded;
  for (const auto& entry : launch.environment()) EXPECT_TRUE(core::take_field(rest) == entry);
  EXPECT_THAT(rest, IsEmpty());
}

}  // namespace
}  // namespace berth::test
