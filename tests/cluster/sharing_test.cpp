// Executors, queues, gangs and preemption, through the programs.

#include <csignal>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::SizeIs;

class Sharing : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--nodes", "2", "--demo-gpus", "2", "--cpus", "8"}); }

  Ran reload(const std::string& more) {
    const std::string file = cluster_.file("scheduler.yaml");
    if (original_.empty()) original_ = read(file);
    write(file, original_ + more);
    return cluster_.berth({"reload"});
  }

  Cluster cluster_;
  std::string original_;
};

TEST_F(Sharing, StagesRunInExecutorsAndEachTaskOpensOnlyItsDevice) {
  write(cluster_.file("job.yaml"), fmt::format(R"(
executors: {{count: 2, gpu: 2, cpu: 8}}
stages:
  - name: load
    executors: {{cpu: 1}}
    command: {0} resources gpu
  - name: infer
    after: load
    tasks: 20
    gpu: 0.3
    command: '{0} resources gpu; {1} open devices/gpu* >opened-$BERTH_TASK_INDEX'
)",
                                               program("berth"), cluster_.probe()));
  const Ran dry = cluster_.berth({"submit", "-f", "job.yaml", "--dry-run"});
  EXPECT_THAT(dry.err, AllOf(HasSubstr("0.333 gpu: 3 tasks per device"),
                             HasSubstr("gpu limits an executor to 6 tasks")));
  write(cluster_.file("again.yaml"), dry.out);
  EXPECT_EQ(cluster_.must({"submit", "-f", "again.yaml", "--dry-run"}), dry.out);

  const Ran submitted = cluster_.berth({"submit", "-f", "job.yaml"});
  EXPECT_EQ(submitted.err, dry.err);
  cluster_.await("1", "succeeded");
  EXPECT_EQ(cluster_.must({"logs", "1", "--stage", "load"}),
            "{\"name\":\"gpu\",\"addresses\":[]}\n");
  const Json tasks = cluster_.show("1")["tasks"];
  ASSERT_THAT(tasks, SizeIs(21));
  for (const Json& task : tasks) {
    if (task["group"] != "infer") continue;
    const std::string card = task["devices"][0]["id"];
    EXPECT_EQ(Json::parse(cluster_.must(
                  {"logs", "1", "--stage", "infer", "--task", task["index"].dump()}))["addresses"],
              Json::array({card}));
    if (::geteuid() == 0) {
      EXPECT_EQ(lines_of(read(cluster_.file("opened-" + task["index"].dump()))), Words{card});
    }
  }
  expect_refusal(run({"env", "-u", "BERTH_RESOURCES", program("berth"), "resources", "gpu"}), 1,
                 "only inside a job");
}

TEST_F(Sharing, AnExecutorAndAReservationSurviveKilledDaemons) {
  write(cluster_.file("job.yaml"), "executors: {gpu: 2}\ntime_limit: 1h\n");
  const std::string staged = cluster_.submit_held({"-f", "job.yaml"});
  cluster_.await(staged, "running");
  const std::string single = cluster_.submit_held({"--gpu", "1", "--time-limit", "1h"});
  cluster_.await(single, "running");
  const std::string large = cluster_.submit_held({"--gpu", "2"});
  const std::string small = cluster_.submit({"--gpu", "1", "--", "true"});
  for (const char* daemon : {"scheduler", "node-1", "node-2"}) cluster_.kill(daemon);
  EXPECT_THAT(run({program("recover-inspect"), cluster_.file("scheduler")}).out,
              HasSubstr("executor 0"));
  cluster_.up();

  EXPECT_THAT(cluster_.must({"why", large}),
              ContainsRegex("reserved on node-., expected [-0-9 ]*[0-9]{2}:[0-9]{2}\n"));
  EXPECT_THAT(cluster_.must({"why", small}), HasSubstr("reserved for job " + large));
  EXPECT_THAT(cluster_.must({"devices"}), HasSubstr("job 1 executor 0"));
  EXPECT_EQ(cluster_.must({"run", "--gpu", "1", "--time-limit", "1m", "--", "echo", "backfilled"}),
            "backfilled\n");
  cluster_.release(single, 0);
  cluster_.await(large, "running");
  EXPECT_EQ(cluster_.show(small)["state"], "pending");
}

TEST_F(Sharing, AGuaranteeIsTakenBackWithANoticeAndTheVictimRunsAgain) {
  EXPECT_EQ(reload("preemption: {grace: 1h}\nqueues: {guest: {}, owner: {guarantee: {gpu: 50%}}}\n")
                .exit_code,
            0);
  const std::string victim = cluster_.submit(
      {"--queue", "guest", "--gang", "--array", "0-1", "--gpu", "2", "--", "sh", "-c",
       "[ $BERTH_ATTEMPT = 2 ] && exit; trap 'echo saved; exit 1' TERM; touch "
       "ready-$BERTH_TASK_INDEX; sleep 600 & wait"});
  eventually("both are ready",
             [&] { return exists(cluster_.file("ready-0")) && exists(cluster_.file("ready-1")); });
  EXPECT_EQ(cluster_.must({"run", "--queue", "owner", "--gpu", "1", "--", "echo", "mine"}),
            "mine\n");
  cluster_.await(victim, "succeeded");
  EXPECT_EQ(cluster_.must({"logs", victim}), "saved\nsaved\n");
  EXPECT_EQ(cluster_.show(victim)["tasks"][1]["attempts"][0]["reason"],
            "preempted for job 2, since queue owner is below its guarantee");
  const Json usage = cluster_.json({"usage", "--by", "queue"});
  ASSERT_THAT(usage, SizeIs(2));
  EXPECT_GT(usage[0]["hours"]["gpu"], 0);
}

TEST_F(Sharing, TheConfigurationReloadsAndABadOneChangesNothing) {
  EXPECT_EQ(
      reload("queues: {lab: {ceiling: {gpu: 1}, groups: [root]}}\nprofiles: {one: {gpu: 1}}\n")
          .exit_code,
      0);
  const std::string job = cluster_.submit_held({"--profile", "one", "--array", "0-1"});
  expect_refusal(reload("queues: {lab: {ceiling: {gpu: 2}}, other: {weigth: 2}}\n"), 1,
                 "the former configuration stays in force");
  EXPECT_EQ(cluster_.json({"queues"})[0]["ceiling"]["gpu"], 1);
  EXPECT_THAT(cluster_.must({"why", job}), HasSubstr("the ceiling of queue lab is 1 gpu"));

  write(cluster_.file("scheduler.yaml"), original_ + "queues: {lab: {}}\n");
  ::kill(cluster_.pid_of("scheduler"), SIGHUP);
  eventually("both run", [&] { return cluster_.show(job)["task_counts"]["running"] == 2; });
  EXPECT_THAT(reload("history_jobs: 5\n").err,
              HasSubstr("history_jobs takes effect at the next start"));
  EXPECT_THAT(cluster_.must({"queues"}), HasSubstr("no longer configured"));
}

TEST_F(Sharing, AttributesAndCountedResourcesChooseTheNode) {
  EXPECT_EQ(reload("resources: {scratch: {unit: Gi}}\n").exit_code, 0);
  cluster_.configure("node-1", "resources", "{scratch: 1Ti}");
  cluster_.configure("node-1", "attributes", "{rack: r1}");
  EXPECT_THAT(cluster_.must({"label", "node-2", "rack=r2", "note=\x1b[2J"}),
              HasSubstr("note=\\x1b[2J\nrack=r2\n"));
  cluster_.kill("scheduler");
  cluster_.up();
  const auto node_of = [&](const Words& flags) {
    return cluster_.await(cluster_.submit(flags + Words{"--", "true"}), "succeeded")["node"];
  };
  EXPECT_EQ(node_of({"--constraint", "rack in (r2, r3)"}), "node-2");
  EXPECT_EQ(node_of({"--constraint", "rack != r2"}), "node-1");
  EXPECT_EQ(node_of({"--resource", "scratch=500"}), "node-1");
  cluster_.must({"label", "node-2", "rack-"});
  expect_refusal(cluster_.berth({"submit", "--constraint", "rack=r2", "--", "true"}), 1,
                 "none meets that constraint");
  expect_refusal(cluster_.berth({"submit", "--constraint", "rack>1", "--", "true"}), 2,
                 "--constraint: ");
}

TEST_F(Sharing, JobsWaitForAReleaseAndForEachOther) {
  const std::string first =
      cluster_.submit({"--hold", "--priority", "-5", "--", "sh", "-c", "echo 1 >>order"});
  const std::string second =
      cluster_.submit({"--after-ok", first, "--", "sh", "-c", "echo 2 >>order; exit 1"});
  const std::string never = cluster_.submit(
      {"--after-ok", first, "--after-ok", second, "--", "sh", "-c", "echo no >>order"});
  const std::string last =
      cluster_.submit({"--after-any", second, "--", "sh", "-c", "echo 3 >>order"});
  cluster_.must({"release", first});
  cluster_.await(last, "succeeded");
  EXPECT_EQ(read(cluster_.file("order")), "1\n2\n3\n");
  EXPECT_EQ(cluster_.must({"why", never}),
            "job 3 was cancelled, because it comes after job 2, which failed\n");
  EXPECT_EQ(cluster_.berth({"run", "--after-ok", first, "--", "true"}).exit_code, 0);
  expect_refusal(cluster_.berth({"hold", first}), 1, "too late");
}

}  // namespace
}  // namespace berth::test
