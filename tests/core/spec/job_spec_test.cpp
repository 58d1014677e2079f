#include "core/spec/job_spec.hpp"

#include "core/check/invariants.hpp"
#include "core/spec/surroundings.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {
namespace {

using core::normalize;

/// Why a one-GPU job is refused after `change`.
std::string refusal_after(const std::function<void(pb::JobSpec&)>& change) {
  pb::JobSpec spec = gpu_job(kWhole);
  change(spec);
  return error_of(normalize(spec));
}

pb::Resources& resources(pb::JobSpec& spec) {
  return *spec.mutable_groups(0)->mutable_resources();
}

TEST(JobSpec, DefaultsAreFilledIn) {
  const auto spec = must(normalize(gpu_job(0, 0)));
  EXPECT_EQ(spec.name(), "train");
  EXPECT_EQ(spec.working_dir(), "/");
  EXPECT_EQ(spec.grace_ms(), 10'000);
  EXPECT_EQ(spec.umask(), 022U);
  EXPECT_EQ(spec.groups(0).name(), "main");
  EXPECT_EQ(spec.groups(0).count(), 1U);
  EXPECT_EQ(core::describe(spec.groups(0).resources()), "1 cpu");
}

TEST(JobSpec, ANameCannotBeTakenForAnId) {
  for (const char* name : {"7", "007", " 12 ", "99999999999999999999999"}) {
    EXPECT_THAT(refusal_after([&](auto& spec) { spec.set_name(name); }),
                HasSubstr("would be taken for a job's id"));
  }
  auto spec = gpu_job(kWhole);
  spec.mutable_groups(0)->set_command(0, "./123");
  EXPECT_EQ(must(normalize(must(normalize(spec)))).name(), "job-123");
  for (const char* name : {"7b", "1.5", "2024-01", "1 2"}) {
    spec.set_name(name);
    EXPECT_EQ(must(normalize(spec)).name(), name);
  }
  spec.set_name(core::usable_name(std::string(256, '1')));
  EXPECT_THAT(must(normalize(spec)).name(), StartsWith("job-1"));
}

TEST(JobSpec, OutputFilesCountAsTheyAreOnceFilledIn) {
  auto spec = gpu_job(kWhole);
  spec.add_environment("A=" + std::string(core::kMaxSpecBytes - 100'000, 'a'));
  std::string pattern = "/";
  for (int i = 0; i < 2000; ++i) pattern += "%s";
  spec.set_output_file(pattern);
  must(normalize(spec));
  spec.mutable_groups(0)->set_name(std::string(128, 's'));
  EXPECT_THAT(error_of(normalize(spec)), HasSubstr("once its placeholders"));
}

TEST(JobSpec, AStagedNameHasToFitAFileSystem) {
  pb::JobFiles staged;
  const std::string longest(255, 'n');
  staged.add_files()->set_path(longest + '/' + longest);
  must(core::check_staged_files(staged.files()));
  for (const auto& path : {longest + "n/a", "a/n" + longest}) {
    staged.mutable_files(0)->set_path(path);
    EXPECT_THAT(error_of(core::check_staged_files(staged.files())), HasSubstr("at most 255 bytes"));
  }
}

TEST(JobSpec, AnExplicitZeroIsNotADefault) {
  auto spec = gpu_job(kWhole);
  spec.set_grace_ms(0);
  spec.set_umask(0);
  EXPECT_EQ(must(normalize(spec)).grace_ms(), 0);
  EXPECT_EQ(must(normalize(spec)).umask(), 0U);
}

TEST(JobSpec, DeviceKindsComeOutSorted) {
  auto spec = gpu_job(2500);
  auto& fpga = *resources(spec).add_devices();
  fpga.set_kind("fpga");
  fpga.set_amount(2 * kWhole);
  resources(spec).set_memory_bytes(4096 * kMiB);
  EXPECT_EQ(core::describe(must(normalize(spec)).groups(0).resources()),
            "2 fpga, 0.25 gpu, 1 cpu, 4G memory");
}

TEST(JobSpec, LimitsAreInclusive) {
  EXPECT_EQ(core::task_count(must(normalize(gpu_job(kWhole, 4'000'000, 100)))), 4'000'000U);
  EXPECT_EQ(error_of(normalize(gpu_job(kWhole, 4'000'001))),
            "the job has 4000001 tasks, above the limit of 4000000");
  EXPECT_EQ(error_of(normalize(gpu_job(kWhole, 1, 101))), "a job has at most 100 retries");
  EXPECT_THAT(refusal_after([](auto& spec) { spec.set_name(std::string(257, 'n')); }),
              HasSubstr("at most 256 bytes"));
  EXPECT_THAT(refusal_after([](auto& spec) { spec.add_environment(std::string(2 * kMiB, '=')); }),
              HasSubstr("above the limit of 2M"));
  EXPECT_THAT(refusal_after([](auto& spec) { spec.mutable_groups(0)->set_first_index(~0U); }),
              HasSubstr("indices are too large"));
}

TEST(JobSpec, ImpossibleAmountsAreRefused) {
  for (const std::int64_t amount : {-1, 12'500}) {
    EXPECT_EQ(error_of(normalize(gpu_job(amount))),
              "gpu must be a share below 1 or a whole number");
  }
  EXPECT_THAT(refusal_after([](auto& spec) { resources(spec).set_cpu(-kWhole); }),
              StartsWith("cpu must be"));
  EXPECT_THAT(refusal_after([](auto& spec) { resources(spec).set_memory_bytes(4096); }),
              StartsWith("memory must be"));
  EXPECT_EQ(refusal_after([](auto& spec) { resources(spec).add_devices()->set_kind("gpu"); }),
            "gpu is asked for twice");
}

TEST(JobSpec, WhatNoProcessCouldBeGivenIsRefused) {
  EXPECT_EQ(error_of(normalize({})), "the job has no command");
  EXPECT_EQ(refusal_after([](auto& spec) { spec.mutable_groups(0)->add_command("a\0b", 3); }),
            "the command holds a NUL byte");
  EXPECT_THAT(refusal_after([](auto& spec) { spec.set_working_dir("here"); }),
              HasSubstr("not an absolute path"));
  EXPECT_THAT(refusal_after([](auto& spec) { spec.add_environment("NAME"); }),
              HasSubstr("not NAME=VALUE"));
  EXPECT_THAT(refusal_after([](auto& spec) { spec.set_time_limit_ms(-1); }),
              HasSubstr("time limit"));
  EXPECT_EQ(refusal_after([](auto& spec) { spec.MergeFrom(gpu_job(kWhole)); }),
            "two groups are named main");
}

pb::Record stored_container(std::string_view id, std::int64_t share) {
  pb::Record record;
  *record.mutable_container()->mutable_assignment() = assignment(id, {"gpu0"}, share);
  return record;
}

pb::Record stored_task(pb::State state, const std::vector<std::string>& open_on) {
  pb::Record record;
  record.mutable_task()->set_job(1);
  record.mutable_task()->set_state(state);
  for (const auto& node : open_on) {
    auto& attempt = *record.mutable_task()->add_attempts();
    attempt.set_node(node);
    *attempt.mutable_assignment() = assignment("1.0.0.1", {"gpu0"});
  }
  return record;
}

std::vector<std::string> violations(const std::vector<pb::Record>& records) {
  return core::find_violations(records);
}

TEST(Invariants, FindADeviceHeldBeyondItsCapacity) {
  const auto most = stored_container("1.0.0.1", 7000);
  EXPECT_THAT(violations({most, stored_container("2.0.0.1", 3000)}), IsEmpty());
  EXPECT_THAT(violations({most, stored_container("2.0.0.1", 3001)}),
              ElementsAre("device gpu0 on this node is held 1.0001 times over"));
  const auto on_a = stored_task(pb::RUNNING, {"a"});
  EXPECT_THAT(violations({on_a, stored_task(pb::RUNNING, {"b"})}), IsEmpty());
  EXPECT_THAT(violations({on_a, on_a}), ElementsAre("device gpu0 on a is held 2 times over"));
}

TEST(Invariants, FindAttemptsThatShouldBeClosed) {
  EXPECT_THAT(violations({stored_task(pb::RUNNING, {"a", "b"})}),
              ElementsAre("task 0 of job 1 is running with 2 open attempts"));
  EXPECT_THAT(violations({stored_task(pb::FAILED, {"a"})}),
              ElementsAre("task 0 of job 1 is failed with 1 open attempts"));
}

TEST(Invariants, FindAJobThatDisagreesWithTheRest) {
  pb::Record status;
  status.mutable_job_status()->set_id(1);
  status.mutable_job_status()->set_running(1);
  EXPECT_THAT(violations({status}), ElementsAre("job 1 is above the last id issued",
                                                "the counts of job 1 disagree with its tasks"));
}

TEST(JobSpec, NumbersThatOnlyAProgramCouldSendAreRefused) {
  const auto counting = [](std::int64_t held, std::int64_t each) {
    return refusal_after([&](pb::JobSpec& spec) {
      spec.mutable_groups(0)->set_executors(1);
      *spec.add_executors()->mutable_resources() = resources(spec);
      const auto shapes = core::shapes_of(spec);
      for (pb::Resources* shape : shapes) shape->add_counted()->set_name("x");
      shapes[0]->mutable_counted(0)->set_amount(each);
      shapes[1]->mutable_counted(0)->set_amount(held);
    });
  };
  EXPECT_THAT(counting(INT64_MIN, -1), HasSubstr("x must be from 0"));
  EXPECT_THAT(counting(INT64_MAX, 1), HasSubstr("x must be from 0"));
  EXPECT_THAT(refusal_after([](auto& spec) {
                spec.mutable_groups(0)->set_duty(static_cast<pb::GroupSpec::Duty>(7));
              }),
              HasSubstr("unknown duty"));
  EXPECT_THAT(refusal_after(
                  [](auto& spec) { spec.mutable_console()->mutable_terminal()->set_rows(65536); }),
              HasSubstr("at most 65535 rows"));
}

}  // namespace
}  // namespace berth::test
