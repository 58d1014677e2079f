#include "core/spec/inheritance.hpp"

#include "core/spec/job_spec.hpp"
#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

using Variables = std::vector<std::string>;

/// What a job keeps that inherits the first variables, and sets the others itself.
Variables kept_of(const Variables& inherited, const Variables& own = {}) {
  pb::JobSpec spec = gpu_job(kWhole);
  for (const auto& entry : inherited) {
    spec.add_environment(entry);
    spec.add_inherited(entry.substr(0, entry.find('=')));
  }
  for (const auto& entry : own) spec.add_environment(entry);
  spec = must(core::normalize(spec));
  EXPECT_EQ(spec.inherited_size() + std::ssize(own), spec.environment_size());
  return {spec.environment().begin(), spec.environment().end()};
}

TEST(Inheritance, AnOrdinaryShellsVariablesAllStay) {
  const Variables shell{"RANK=3", "BERTH_ROLE=x", "CUDA_VISIBLE_DEVICES=0", "a.b=1"};
  EXPECT_EQ(kept_of(shell), shell);
}

TEST(Inheritance, ATasksOwnVariablesGoAndTheUsersStay) {
  EXPECT_THAT(kept_of({"BERTH_JOB_ID=1", "BERTH_ADDRESS=a", "BERTH_CERTIFICATE=c", "BERTH_ROLE=ps",
                       "ROCR_VISIBLE_DEVICES=0", "WORLD_SIZE=2", "RANKING=1"},
                      {"RANK=3", "BERTH_STAGE=own"}),
              ElementsAre("BERTH_ADDRESS=a", "BERTH_CERTIFICATE=c", "RANKING=1", "RANK=3",
                          "BERTH_STAGE=own"));
}

TEST(Inheritance, ARankInAPlainTaskIsTheUsers) {
  EXPECT_THAT(kept_of({"BERTH_JOB_ID=1", "CUDA_VISIBLE_DEVICES=0", "RANK=3"}),
              ElementsAre("RANK=3"));
}

TEST(Inheritance, TheNodesThreadCountGoesAndTheUsersStays) {
  EXPECT_TRUE(kept_of({"BERTH_JOB_ID=1", "BERTH_CPUS=4", "OMP_NUM_THREADS=4"}).empty());
  EXPECT_THAT(kept_of({"BERTH_JOB_ID=1", "BERTH_CPUS=4", "OMP_NUM_THREADS=2"}),
              ElementsAre("OMP_NUM_THREADS=2"));
  EXPECT_THAT(kept_of({"BERTH_JOB_ID=1", "BERTH_CPUS=4"}, {"OMP_NUM_THREADS=4"}),
              ElementsAre("OMP_NUM_THREADS=4"));
}

TEST(DefaultCpu, IsMarkedOnlyWhereNoneWasAskedFor) {
  const auto is_default = [](std::int64_t cpu, bool claimed) {
    pb::JobSpec spec = gpu_job(kWhole);
    spec.mutable_groups(0)->mutable_resources()->set_cpu(cpu);
    spec.mutable_groups(0)->mutable_resources()->set_default_cpu(claimed);
    return must(core::normalize(must(core::normalize(spec)))).groups(0).resources().default_cpu();
  };
  EXPECT_TRUE(is_default(0, false));
  EXPECT_FALSE(is_default(kWhole, false));
  EXPECT_FALSE(is_default(kMinCpu, true));
}

TEST(Inheritance, LimitsAreKnownByNameAndGivenOnce) {
  pb::JobSpec spec = gpu_job(kWhole);
  for (const char* name : {"as", "core", "cpu", "data", "fsize", "nofile", "nproc", "stack"})
    spec.add_limits()->set_name(name);
  EXPECT_THAT(must(core::normalize(spec)).limits(), SizeIs(8));
  spec.add_limits()->set_name("stack");
  EXPECT_EQ(error_of(core::normalize(spec)), "the limit stack is given twice");
  spec.mutable_limits(8)->set_name("memlock");
  EXPECT_THAT(error_of(core::normalize(spec)), StartsWith("'memlock' is not a limit"));
}

class NestedJobs : public SharingFixture {};

// This fails if Berth learns to set a variable that core/spec/inheritance.cpp does not know.
TEST_F(NestedJobs, InheritNothingOfWhatALaunchCarries) {
  add_node("a", 8);
  for (const char* job : {"{framework: pytorch, gpu: 1, roles: {worker: {replicas: 2}}}",
                          "{roles: {worker: {replicas: 2}, ps: {}}}", "{tasks: 2}"})
    run(job);
  ASSERT_THAT(containers, SizeIs(7));
  for (const auto& [id, task] : containers) {
    Variables seen(task.launch.environment().begin(), task.launch.environment().end());
    seen.emplace_back("BERTH_JOB_ID=1");
    EXPECT_THAT(kept_of(seen), IsEmpty());
  }
}

}  // namespace
}  // namespace berth::test
