#include "tests/checkout.hpp"
#include "tests/core/checks.hpp"
#include "tools/berth-sim/pack/replay.hpp"

namespace berth::test {
namespace {

using sim::parse_nodes;
using sim::parse_tasks;
using sim::replay;
using sim::TraceNode;
using sim::TraceTask;

std::string tasks_csv(const std::string& rows) {
  return "cpu_milli,memory_mib,num_gpu,gpu_milli,gpu_spec\n" + rows;
}

TEST(PackTrace, ReadsColumnsByNameAsSpreadsheetsWriteThem) {
  for (const auto* csv : {
           "\xEF\xBB\xBFgpu_spec,name,GPU_milli,num_gpu,memory_mib,cpu_milli\r\n\r\n"
           "\"T4|A10|T4\",\"a, \"\"b\"\"\nc\",250,1,\"2048\", 1500 \r\n,,,,,\r\n",
           "cpu_milli;memory_mib;num_gpu;gpu_milli;gpu_spec;qos\r1500.0;2048;1;250;A10 | T4",
           "cpu_milli\tmemory_mib\tnum_gpu\tgpu_milli\tgpu_spec\n1500\t2048\t1\t250\tA10|T4|\t\n",
       }) {
    const auto task = only(must(parse_tasks(csv)));
    EXPECT_EQ(std::tie(task.cpu_milli, task.memory_mib, task.gpus, task.gpu_milli),
              std::tuple(1500, 2048, 1, 250));
    EXPECT_THAT(task.models, ElementsAre("A10", "T4"));
  }
  EXPECT_THAT(only(must(parse_tasks("cpu_milli,memory_mib,num_gpu,gpu_milli\n1,2,0,0,\n"))).models,
              IsEmpty());
  EXPECT_EQ(only(must(parse_nodes("gpu,model,memory_mib,cpu_milli\n8,G2,1,2\n"))).model, "G2");
}

TEST(PackTrace, NamesTheLineAndTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "the file is empty"},
      {"\ncpu_milli,memory_mib,num_gpu\n", "line 2: the header has no column named gpu_milli"},
      {"cpu_milli,cpu_milli\n", "line 1: there are two columns named cpu_milli"},
      {std::string("c\0p\0", 4), "line 1: there is a NUL byte"},
      {tasks_csv("1,1,1,1,\"a\nb\"\n1,-1,1,1,\n"), "line 4: memory_mib: '-1' is not a whole"},
      {tasks_csv("1,1,1,0.5,\n"), "line 2: gpu_milli: '0.5' is not a whole"},
      {tasks_csv("1,1,,1,\n"), "line 2: num_gpu: it is empty"},
      {tasks_csv("1,1,1,1001,\n"), "line 2: gpu_milli: 1001 is above the limit of 1000"},
      {tasks_csv("1,1,2,500,\n"), "line 2: gpu_milli is 500, and must be 1000"},
      {tasks_csv("1,1,1\n"), "line 2: it has 3 fields, and the header has 5"},
      {tasks_csv("1,1,1,1,T4,A10\n"), "line 2: it has 6 fields"},
      {tasks_csv("1,1,1,1,\"T4\n"), "line 2: a quote is never closed"},
      {tasks_csv("1,1,1,1,\"T\"4\n"), "line 2: text follows a closing quote"},
  };
  for (const auto& [csv, error] : cases) EXPECT_THAT(error_of(parse_tasks(csv)), StartsWith(error));
}

TEST(PackReplay, FollowsTheProtocol) {
  const std::vector<TraceNode> nodes(25, {64'000, 1024, 4, "T4"});
  // Inflated from one task, and cut down from 500. One share of 0.6 fits a card.
  for (const std::size_t listed : {1U, 500U}) {
    const std::vector<TraceTask> tasks(listed, {1000, 1, 1, 600, {}});
    for (const auto policy : sim::kPackPolicies) {
      const auto run = must(replay(nodes, tasks, policy, 1));
      EXPECT_EQ(run.arrived, 216U);
      EXPECT_EQ(run.placed, 100U);
      EXPECT_NEAR(run.allocated[10], (9.6 + 10.2) / 2, 1e-9);
      EXPECT_NEAR(run.allocated[130], 60, 1e-9);
    }
  }
}

TEST(PackReplay, MatchesModelsExactly) {
  std::vector<TraceNode> nodes;
  for (const auto* model : {"V100", "V100M16", "V100 M32", "v100", ""})
    nodes.push_back({8000, 1024, 2, model});
  const std::vector<TraceTask> tasks{{1000, 1, 1, 1000, {"H100", "V100"}}, {0, 0, 0, 0, {"H100"}}};
  for (const auto policy : sim::kPackPolicies) {
    const auto run = must(replay(nodes, tasks, policy, 1));
    EXPECT_EQ(run.placed, 2U) << policy;
    EXPECT_EQ(run.allocated[125], 20) << policy;
  }
}

TEST(PackReplay, RefusesWhatItCannotMeasure) {
  const std::vector<TraceNode> nodes{{1000, 1, 1, ""}};
  const std::vector<TraceTask> tasks{{1000, 1, 0, 0, {}}};
  EXPECT_EQ(error_of(replay(nodes, tasks, "packer", 1)), "no task asks for a GPU");
  EXPECT_EQ(error_of(replay({}, tasks, "packer", 1)), "no node has a GPU");
}

TEST(PackReplay, ThePackerLeadsOnAMadeUpTrace) {
  std::vector<TraceNode> nodes(40, {96'000, 786'432, 8, "A100"});
  nodes.insert(nodes.end(), 30, {96'000, 262'144, 2, "T4"});
  nodes.insert(nodes.end(), 20, {32'000, 131'072, 4, "V100"});
  std::vector<TraceTask> tasks;
  const auto shapes = must(parse_tasks(tasks_csv(R"(16000,32768,0,0,
2000,8192,1,250,
4000,8192,1,300,T4
4000,16384,1,500,
6000,16384,1,700,
4000,16384,1,1000,
12000,49152,1,1000,
20000,65536,1,1000,
)")));
  for (int i = 0; i < 20; ++i) tasks.insert(tasks.end(), shapes.begin(), shapes.end());
  tasks.insert(tasks.end(), 3, {32'000, 131'072, 4, 1000, {"A100", "V100"}});

  const auto packed = must(replay(nodes, tasks, "packer", 7));
  EXPECT_EQ(packed.allocated, must(replay(nodes, tasks, "packer", 7)).allocated);
  EXPECT_NE(packed.allocated, must(replay(nodes, tasks, "packer", 8)).allocated);
  for (const auto* other : {"least-left", "best-fit", "random", "fgd"})
    EXPECT_GT(packed.allocated[100], must(replay(nodes, tasks, other, 7)).allocated[100]) << other;
}

/// One seed of the production traces, which are not part of the project, against published means.
class PackProduction : public testing::Test {
 protected:
  void SetUp() override {
    if (!std::filesystem::exists(folder_)) GTEST_SKIP() << "needs the traces in " << folder_;
  }

  sim::Replay run(const std::string& trace, std::string_view policy) const {
    return must(replay(
        must(parse_nodes(read_bytes(folder_ / "openb_node_list_gpu_node.csv"))),
        must(parse_tasks(read_bytes(folder_ / ("openb_pod_list_" + trace + ".csv")))), policy, 42));
  }

 private:
  std::filesystem::path folder_ = test::samples_dir() + "/../traces";
};

TEST_F(PackProduction, BestFitLandsNearItsPublishedFigures) {
  const auto best_fit = run("gpuspec20", "best-fit");
  EXPECT_NEAR(best_fit.allocated[100], 88.46, 0.5);
  EXPECT_NEAR(best_fit.allocated[130], 93.30, 0.5);
}

TEST_F(PackProduction, ThePackerBeatsFgd) {
  for (const auto& [trace, at_100, at_130] :
       {std::tuple("default", 95.23, 95.39), std::tuple("gpuspec20", 94.66, 94.84),
        std::tuple("multigpu30", 96.36, 96.46)}) {
    const auto packed = run(trace, "packer");
    EXPECT_GT(packed.allocated[100], at_100) << trace;
    EXPECT_GT(packed.allocated[130], at_130) << trace;
  }
}

}  // namespace
}  // namespace berth::test
