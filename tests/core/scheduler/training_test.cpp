#include "core/spec/training.hpp"

#include "core/scheduler/api/request_hash.hpp"
#include "tests/checkout.hpp"
#include "tests/core/scheduler/sharing_fixture.hpp"

namespace berth::test {
namespace {

using testing::IsSupersetOf;
using testing::Not;

/// Such as "2 worker: 1 cpu".
std::vector<std::string> roles_of(const pb::JobSpec& spec) {
  std::vector<std::string> roles;
  for (const auto& group : spec.groups())
    roles.push_back(
        fmt::format("{} {}: {}", group.count(), group.name(), core::describe(group.resources())));
  return roles;
}

TEST(ResourceStrings, AreReadAsSubmarineMeansThem) {
  const auto shape = [](const std::string& text) {
    return parse_job("resources: '" + text + "'").map([](const pb::JobSpec& spec) {
      return core::describe(spec.groups(0).resources());
    });
  };
  EXPECT_EQ(must(shape("memory=4G, vcores=2,gpu=2")), "2 gpu, 2 cpu, 4G memory");
  EXPECT_EQ(must(shape("yarn.io/fpga=1,gpu=4,gpu=0.5,licence=3")),
            "1 fpga, 0.5 gpu, 1 cpu, 3 licence");
  for (const char* text : {"memory=2048m", "memory=2 g", "memory-mb=2048", "memory-mb=2G"})
    EXPECT_EQ(must(shape(text)), "1 cpu, 2G memory");
  EXPECT_THAT(error_of(shape("memory=4096")), HasSubstr("has no unit"));
  EXPECT_THAT(error_of(shape("gpu=2G")), HasSubstr("gpu: '2G' is not an amount"));
  for (const char* text : {"vcores", "", "gpu=1,"})
    EXPECT_THAT(error_of(shape(text)), HasSubstr("is not NAME=AMOUNT"));
}

TEST(TrainingFiles, AsPeopleSaveThemGiveTheSameJob) {
  const pb::JobSpec clean =
      must(parse_job("spec: {name: r\xc3\xa9seau}\nconfigs: {}\nroles:\n  worker: {replicas: 2, "
                     "resources: gpu=1, launch_cmd: x}\n"
                     "  ps: {replicas: 1, resources: gpu=1, launch_cmd: x}\n"));
  const pb::JobSpec saved =
      must(parse_job("\xef\xbb\xbf# Mine\r\nspec:\r\n  name: r\xc3\xa9seau  # too\r\n  "
                     "framework:\r\nconfigs:\r\n  envs:\r\nroles:\r\n"
                     "  worker: &role\r\n    replicas: \"2\"\r\n    resources: gpu=1\r\n    "
                     "launch_cmd: x\r\n  ps:\r\n    <<: *role\r\n    replicas: '1'\r\n"));
  EXPECT_EQ(saved.DebugString(), clean.DebugString());
  EXPECT_THAT(error_of(parse_job("spec:\n\tname: x\nconfigs: {}")),
              AllOf(HasSubstr("job.yaml:2"), HasSubstr("tab")));
  EXPECT_THAT(error_of(parse_job("configs: {}\nroles:\n  worker:\n    replica: 2")),
              AllOf(HasSubstr("job.yaml:4"), HasSubstr("'replicas'")));
  EXPECT_THAT(error_of(parse_job("roles: {ps: {}}")), HasSubstr("need at least 2 workers"));
  EXPECT_THAT(error_of(parse_job("{framework: pytorch, quicklinks: ['a=http://worker-0:1']}")),
              HasSubstr("no task of this job"));
}

TEST(TrainingFiles, SubmarinesOwnGiveTheRightAnswers) {
  const std::filesystem::path folder = test::samples_dir() + "/submarine-yaml";
  if (!std::filesystem::exists(folder)) GTEST_SKIP() << "needs " << folder;
  const auto read = [&](const std::string& name) {
    return parse_job(read_bytes(folder / (name + ".yaml")));
  };
  const std::vector<std::string> all{"1 chief: 32 cpu, 20G memory", "2 worker: 32 cpu, 20G memory",
                                     "4 ps: 34 cpu, 20.01G memory",
                                     "1 tensorboard: 37 cpu, 20.5G memory"};
  for (const char* name : {"tensorflow-valid-config", "tensorflow-valid-config-with-overrides",
                           "tensorflow-envs-are-missing", "common-missing-framework"}) {
    EXPECT_EQ(roles_of(must(read(name))), all) << name;
    EXPECT_EQ(must(read(name)).training().framework(), "tensorflow");
  }
  EXPECT_EQ(roles_of(must(read("common-some-sections-missing"))),
            std::vector(all.begin(), all.begin() + 3));
  for (const char* name : {"pytorch-valid-config", "pytorch-envs-are-missing"})
    EXPECT_EQ(roles_of(must(read(name))), std::vector(all.begin(), all.begin() + 2));
  EXPECT_EQ(roles_of(must(read("tensorflow-valid-gpu-config")))[1],
            "2 worker: 2 gpu, 32 cpu, 20G memory");
  const pb::JobSpec overrides = must(read("tensorflow-valid-config-with-overrides"));
  EXPECT_EQ(overrides.queue(), "queue1");
  EXPECT_EQ(overrides.groups(2).image(), "overridden_testDockerImagePs");
  EXPECT_THAT(overrides.groups(0).environment(), Contains("env1=overridden_env1Worker"));
  EXPECT_THAT(error_of(read("pytorch-invalid-config-ps-section")),
              HasSubstr("no parameter servers"));
  EXPECT_THAT(error_of(read("common-invalid-framework")), HasSubstr("'bla' is neither"));
  EXPECT_THAT(error_of(read("common-missing-configs")), HasSubstr("'configs' section"));
  for (const char* name : {"common-wrong-indentation", "common-wrong-property-name"})
    EXPECT_THAT(error_of(read(name)), HasSubstr("job.yaml:"));
}

TEST(TrainingFiles, TensorBoardsSecretDoesNotMakeARepeatAnotherRequest) {
  pb::Submit first;
  pb::Submit second;
  for (auto* request : {&first, &second})
    *request->mutable_spec() = must(parse_job("roles: {tensorboard: {}}"));
  EXPECT_NE(first.DebugString(), second.DebugString());
  EXPECT_EQ(core::hash_of(first), core::hash_of(second));
}

class TrainingJobs : public SharingFixture {
 protected:
  TrainingJobs() { add_node("a", 8); }

  [[nodiscard]] const pb::Launch& launch(std::string_view id) const {
    return containers.at(container(id)).launch;
  }
  [[nodiscard]] std::string address(std::string_view id) const {
    return core::address_of(launch(id).assignment().host(), launch(id).assignment().port());
  }

  const std::string with_helpers_ =
      "{retries: 1, roles: {worker: {replicas: 2}, ps: {}, tensorboard: {}}}";
};

TEST_F(TrainingJobs, EveryTaskIsToldTheSameCluster) {
  run(with_helpers_);
  const auto config = fmt::format(
      R"(TF_CONFIG={{"cluster":{{"chief":["{}"],"worker":["{}"],"ps":["{}"]}},"task":{{"type":"worker","index":0}},"environment":"cloud"}})",
      address("1.0.0.1"), address("1.1.0.1"), address("1.2.0.1"));
  EXPECT_THAT(launch("1.1.0.1").environment(),
              IsSupersetOf({config, std::string("_TASK_TYPE=WORKER")}));
  EXPECT_THAT(launch("1.3.0.1").environment(), Not(Contains(StartsWith("TF_CONFIG"))));
  EXPECT_THAT(
      (std::set{address("1.0.0.1"), address("1.1.0.1"), address("1.2.0.1"), address("1.3.0.1")}),
      SizeIs(4));

  run("{framework: pytorch, gpu: 2, roles: {worker: {replicas: 3}}}");
  EXPECT_THAT(launch("2.1.1.1").environment(),
              IsSupersetOf({"RANK=2", "NODE_RANK=2", "WORLD_SIZE=3", "PET_NPROC_PER_NODE=2",
                            "MASTER_ADDR=127.0.0.1"}));
}

TEST_F(TrainingJobs, OnlyATaskWithOneProcessHasALocalRank) {
  run("{framework: pytorch, gpu: 2, roles: {worker: {replicas: 2}}}");
  run("{framework: pytorch, gpu: 1, roles: {worker: {replicas: 2}}}");
  run("{framework: pytorch}");
  EXPECT_THAT(launch("1.1.0.1").environment(), Not(Contains(StartsWith("LOCAL_RANK"))));
  EXPECT_THAT(launch("1.1.0.1").environment(), Contains("PET_RDZV_ENDPOINT=" + address("1.0.0.1")));
  EXPECT_THAT(launch("2.1.0.1").environment(), IsSupersetOf({"LOCAL_RANK=0", "NODE_RANK=1"}));
  EXPECT_THAT(launch("3.0.0.1").environment(), IsSupersetOf({"LOCAL_RANK=0", "NODE_RANK=0"}));
}

TEST_F(TrainingJobs, JaxGetsItsCoordinatorAndAllOfTheTasksCards) {
  run("{framework: jax, gpu: 3, roles: {worker: {replicas: 2}}}");
  const auto& variables = launch("1.1.0.1").environment();
  EXPECT_THAT(variables, Contains("JAX_COORDINATOR_ADDRESS=" + address("1.0.0.1")));
  EXPECT_THAT(variables, IsSupersetOf({"JAX_LOCAL_DEVICE_IDS=0,1,2", "OMPI_COMM_WORLD_SIZE=2",
                                       "OMPI_COMM_WORLD_RANK=1", "JAX_PROCESS_ID=1"}));
  EXPECT_THAT(error_of(parse_job("{framework: jax, roles: {worker: {replicas: 2}, ps: {}}}")),
              HasSubstr("JAX has no parameter servers"));
}

TEST_F(TrainingJobs, EveryVariableOfAFrameworkIsKnownAsSuch) {
  for (const char* framework : core::kFrameworks)
    run(fmt::format("{{framework: {}, gpu: 1, roles: {{worker: {{replicas: 2}}}}}}", framework));
  EXPECT_THAT(containers, SizeIs(6));
  for (const auto& [id, task] : containers) {
    for (const std::string& entry : task.launch.environment()) {
      const std::string name = entry.substr(0, entry.find('='));
      EXPECT_TRUE(name.starts_with("BERTH_") || core::is_framework_variable(name)) << name;
    }
  }
}

TEST(TrainingFiles, RanksThatCouldShareACardAreWarnedOf) {
  const auto is_warned = [](const std::string& keys) {
    return !core::training_notices(must(parse_job("{framework: pytorch, " + keys + "}"))).empty();
  };
  const std::string two = ", roles: {worker: {replicas: 2}}";
  EXPECT_TRUE(is_warned("gpu: 0.5" + two));
  EXPECT_FALSE(is_warned("gpu: 0.6" + two));
  EXPECT_FALSE(is_warned("gpu: 0.5, apart: node" + two));
  EXPECT_FALSE(is_warned("cpu: 0.5" + two));
  EXPECT_FALSE(is_warned("gpu: 0.5, roles: {tensorboard: {gpu: 0.5}}"));
}

TEST_F(TrainingJobs, ATaskOnTheSchedulersHostIsReachedWhereTheOthersReachThat) {
  nodes["far"] = machine(8);
  join({.name = "far",
        .status = machine(8),
        .caller = {.name = "far",
                   .remote = true,
                   .node = true,
                   .host = "10.0.0.2",
                   .reached_at = "10.0.0.1"}});
  online.insert("far");
  run("{gpu: 8, roles: {worker: {replicas: 2}}}");
  for (const auto& [id, task] : containers)
    EXPECT_EQ(task.launch.assignment().host(), task.node == "far" ? "10.0.0.2" : "10.0.0.1");
  EXPECT_THAT(containers, SizeIs(2));
}

TEST_F(TrainingJobs, OnlyAServersFailureRestartsItAndOnlyTheChiefEndsIt) {
  const auto job = run(with_helpers_);
  end(container("1.3.0.1"), exited(127));
  crash();
  EXPECT_THAT(stopping(), IsEmpty());
  end(container("1.2.0.1"), exited(1));
  end_stopped();
  ASSERT_THAT(of(job), SizeIs(4));
  end(container("1.3.0.2"), exited(127));
  end(container("1.0.0.2"));
  crash();
  EXPECT_THAT(stopping(), SizeIs(2));
  end(container("1.2.0.2"), exited(9));
  end_stopped();
  EXPECT_EQ(state(job), pb::SUCCEEDED);
  EXPECT_EQ(show(job).status().exit_code(), 0);
  EXPECT_THAT(store.records("live/task/"), IsEmpty());
}

TEST_F(TrainingJobs, AFrameworksImageIsTheDefaultAndShutsOutTheSubmittersEnvironment) {
  configure("images: {pytorch: torch:2}");
  EXPECT_THAT(refusal("framework: pytorch"), HasSubstr("none runs images"));
  nodes["a"].set_runs_images(true);
  rejoin("a");
  pb::JobSpec spec =
      must(parse_job("{framework: pytorch, env: {OWN: 1}, roles: {tensorboard: {image: none}}}"));
  spec.add_environment("SECRET=1");
  spec.add_inherited("SECRET");
  submit(spec);
  obey();
  EXPECT_EQ(launch("1.0.0.1").image(), "torch:2");
  EXPECT_THAT(launch("1.0.0.1").environment(), AllOf(Contains("OWN=1"), Not(Contains("SECRET=1"))));
  EXPECT_EQ(launch("1.1.0.1").image(), "");
  EXPECT_THAT(launch("1.1.0.1").environment(), Contains("SECRET=1"));
  EXPECT_THAT(refusal("mounts: [/a:/b]"), HasSubstr("needs an image"));
}

TEST_F(TrainingJobs, TheSizeCountsOnceThePlaceholdersAreFilled) {
  const auto job_with = [](int placeholders) {
    pb::JobSpec spec = must(parse_job("{framework: tensorflow, roles: {worker: {replicas: 3}}}"));
    spec.mutable_training()->set_input_path('/' + std::string(4000, 'a'));
    for (int i = 0; i < placeholders; ++i) spec.mutable_groups(1)->add_command("%input_path%");
    return spec;
  };
  EXPECT_THAT(ask(submission(job_with(5000))).failure().message(),
              HasSubstr("above the limit of 2M once its placeholders"));
  const pb::JobSpec spec = job_with(500);
  submit(spec);
  obey();
  EXPECT_GT(launch("1.1.0.1").ByteSizeLong(), 2'000'000U);
  EXPECT_LE(launch("1.1.0.1").ByteSizeLong(), spec.ByteSizeLong() + core::most_added_bytes(spec));
}

TEST(TrainingSize, CountsTheAddressesOfAGangAndTheDefaultPaths) {
  pb::JobSpec gang = must(parse_job("roles: {worker: {replicas: 4096}}"));
  gang.add_environment("A=" + std::string(kMiB, 'a'));
  EXPECT_THAT(error_of(core::normalize(gang)), HasSubstr("variables of its tasks"));
  gang.mutable_training()->set_framework(core::kPyTorch);
  must(core::normalize(gang));

  pb::JobSpec deep = must(parse_job("framework: pytorch"));
  deep.set_working_dir('/' + std::string(kMiB, 'd'));
  EXPECT_THAT(error_of(core::normalize(deep)), HasSubstr("above the limit"));
}

TEST_F(TrainingJobs, StagedFilesGoToANodeOnlyWhenItLacksThem) {
  pb::Envelope request = submission(must(parse_job("{files: [x], tasks: 4, max_running: 2}")));
  pb::StagedFile& file = *request.mutable_submit()->add_files();
  file.set_path("../x");
  EXPECT_THAT(ask(request).failure().message(), HasSubstr("not a path inside"));
  file.set_path("x");
  ask(request);
  obey();
  EXPECT_EQ(launch("1.0.0.1").files_size() + launch("1.0.1.1").files_size(), 1);
  crash();
  end(container("1.0.0.1"));
  EXPECT_EQ(launch("1.0.2.1").files_size(), 1);
  end(container("1.0.2.1"));
  EXPECT_EQ(launch("1.0.3.1").files_size(), 1)
      << "the task that remains is from before the connection";
}

}  // namespace
}  // namespace berth::test
