// Training jobs, with small programs in place of the frameworks. scripts/test-frameworks has those.

#include <fmt/format.h>
#include <netinet/in.h>
#include <sys/stat.h>

#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

using ::testing::AllOf;
using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

class Training : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--nodes", "2", "--demo-gpus", "2", "--cpus", "8"}); }

  std::string train(const Words& arguments) const {
    return lines_of(cluster_.must(Words{"train"} + arguments)).at(0);
  }

  void await_running(const std::string& job, int count) const {
    eventually("its tasks run",
               [&] { return cluster_.show(job)["task_counts"]["running"] == count; });
  }

  Cluster cluster_;
  const std::string rank_ = program("berth-test-rank");
  const std::string user_ = lines_of(run({"id", "-un"}).out).at(0);
};

TEST_F(Training, WithSeveralGpusOnlyAScriptThatNeedsALocalRankGetsOne) {
  // The notice, and then each task's LOCAL_RANK.
  const auto outcome = [&](const std::string& script, const std::string& launcher) {
    write(cluster_.file("train.py"), script);
    write(cluster_.file("wrap.sh"),
          fmt::format(": {} train.py; echo ${{LOCAL_RANK-none}}", launcher));
    const Ran ran = cluster_.berth({"train", "--framework", "pytorch", "--num_workers", "2",
                                    "--gpu", "2", "--wait", "--", "sh", "wrap.sh"});
    return ran.err + cluster_.must({"logs", lines_of(ran.out).at(0), "--task", "worker-0"});
  };
  EXPECT_EQ(outcome("import lightning as L\nfrom transformers import AutoModel", "python"),
            "none\n");
  EXPECT_EQ(outcome("os.environ['LOCAL_RANK']", "torchrun"), "none\n");
  for (const char* script : {"os.environ['LOCAL_RANK']", "from accelerate import Accelerator"})
    EXPECT_THAT(outcome(script, "python"), ContainsRegex("with LOCAL_RANK=0; .* torchrun\n0\n"));
  EXPECT_THAT(outcome("import mine", "python"), ContainsRegex("without LOCAL_RANK; .*\nnone\n"));
}

TEST_F(Training, RanksWithSharesGetAWarning) {
  const Words job{"--framework", "pytorch", "--num_workers", "2", "--gpu", "0.5", "--", "true"};
  for (const Words& manner : {Words{"train", "--wait"}, Words{"train", "--dry-run"}})
    EXPECT_THAT(cluster_.berth(manner + job).err, HasSubstr("which NCCL refuses"));
}

TEST_F(Training, TwoPyTorchJobsShareTheHostAndTheirRanksAgree) {
  const Words flags{"--framework",
                    "PyTorch",
                    "--num_workers",
                    "4",
                    "--worker_resources",
                    "memory=1G,vcores=1,gpu=0.5",
                    "--",
                    "sh",
                    "-c",
                    "until [ -e go ]; do sleep 0.02; done; exec " + rank_ + " sum"};
  const Words jobs{train(flags), train(flags)};
  for (const auto& job : jobs) await_running(job, 4);
  cluster_.kill("node-1");
  cluster_.kill("scheduler");
  cluster_.up();
  Background follower(cluster_.cli() + Words{"logs", "-f", jobs[0]});
  write(cluster_.file("go"), "");
  const Words lines{"[chief-0] rank 0 has 6", "[worker-0] rank 1 has 6", "[worker-1] rank 2 has 6",
                    "[worker-2] rank 3 has 6"};
  for (const auto& job : jobs) {
    EXPECT_EQ(cluster_.berth({"wait", job}).exit_code, 0);
    EXPECT_EQ(lines_of(cluster_.must({"logs", job})), lines);
  }
  EXPECT_EQ(cluster_.must({"logs", "--task", "worker-1", jobs[1]}), "rank 2 has 6\n");
  EXPECT_EQ(follower.wait(), 0);
  EXPECT_THAT(lines_of(follower.out()), ::testing::UnorderedElementsAreArray(lines));
}

TEST_F(Training, TheChiefMeetsItsClusterAndHelpersDoNotDecideTheResult) {
  const std::string job =
      train({"--num_workers", "3", "--num_ps", "2", "--gpu", "1", "--tensorboard",
             "--wait_job_finish", "--env", "PATH=/usr/bin", "--env", "PATH=/bin",
             "--worker_launch_cmd", "exec " + rank_ + " cluster"});
  EXPECT_EQ(cluster_.must({"logs", "--task", "master-0", job}),
            "met ps 0\nmet ps 1\nmet worker 0\nmet worker 1\n");
  const Json shown = cluster_.show(job);
  EXPECT_EQ(shown["state"], "succeeded");
  EXPECT_EQ(shown["tasks"][3]["reason"], "stopped, since the training has ended");
  EXPECT_NE(shown["tasks"][5]["state"], "succeeded");
}

TEST_F(Training, TensorBoardGetsASecretPathThatNoCommandLineShows) {
  // A stand-in for TensorBoard, which reports how it was started.
  write(cluster_.file("bin/tensorboard"), R"sh(#!/bin/sh
echo "$(cat)"; echo "$TMPDIR"; stat -c %a "$TMPDIR"; echo "$*"; exec sleep 600
)sh");
  ::chmod(cluster_.file("bin/tensorboard").c_str(), 0755);
  Words secrets;
  for (int i = 0; i < 2; ++i) {
    const std::string job = train({"--num_workers", "0", "--tensorboard", "--env",
                                   "PATH=/usr/bin:/bin:" + cluster_.file("bin")});
    await_running(job, 1);
    Words told;
    eventually("it reports", [&] {
      return (told = lines_of(cluster_.must({"logs", job}))).size() == 4;
    });
    const std::string link = cluster_.show(job)["links"]["TensorBoard"];
    const std::string& secret = secrets.emplace_back(link.substr(link.rfind('/')));
    EXPECT_THAT(secret, ::testing::MatchesRegex("/[0-9a-f]{32}"));
    EXPECT_EQ(told[0], "--path_prefix=" + secret);
    EXPECT_EQ(told[2], "700");
    EXPECT_FALSE(contains(run({"sh", "-c", "cat /proc/[0-9]*/cmdline"}).out, secret));
    EXPECT_FALSE(contains(cluster_.json({"endpoints"}).dump(), secret));
    cluster_.must({"cancel", job});
    cluster_.await(job, "cancelled");
    EXPECT_FALSE(exists(told[1]));
  }
  EXPECT_NE(secrets[0], secrets[1]);
  const std::string again = lines_of(cluster_.must({"rerun", "2"})).at(0);
  await_running(again, 1);
  EXPECT_FALSE(contains(cluster_.show(again)["links"].at("TensorBoard"), secrets[1]));
}

TEST_F(Training, AKilledWorkerRestartsAllWithTheSameCheckpointPath) {
  const std::string job = train({"--framework", "pytorch", "--num_workers", "2", "--apart", "node",
                                 "--retries", "1", "--name", "My run", "--worker_launch_cmd",
                                 "echo $BERTH_ATTEMPT >>%checkpoint_path%/$RANK; [ $BERTH_ATTEMPT "
                                 "= 2 ] || exec sleep 600; exec " +
                                     rank_ + " sum"});
  const std::string folder = cluster_.file("checkpoints/my-run-1");
  eventually("both have written", [&] {
    return exists(folder + "/0") && exists(folder + "/1") && !read(folder + "/0").empty() &&
           !read(folder + "/1").empty();
  });
  await_running(job, 2);
  kill_and_wait(cluster_.show(job)["tasks"][1]["pid"]);
  EXPECT_EQ(cluster_.berth({"wait", "My run"}).exit_code, 0);
  EXPECT_EQ(read(folder + "/0") + read(folder + "/1"), "1\n2\n1\n2\n");
  EXPECT_EQ(cluster_.show(job)["checkpoint_path"], folder);
}

TEST_F(Training, PathsStayTextInAScript) {
  const std::string path = R"(a b'c"d$(touch owned);`touch owned` \ *%checkpoint_path%)";
  const std::string job = train(
      {"--wait", "--input_path", path, "--worker_launch_cmd",
       R"sh(printf '%s\n' %input_path% "%input_path%" '%input_path%' "$(printf %s %input_path%)" \'%input_path%)sh"});
  EXPECT_THAT(lines_of(cluster_.must({"logs", job})),
              ElementsAre(path, path, path, path, '\'' + path));
  const std::string other =
      train({"--wait", "--input_path", path, "--", "bash", "-o", "pipefail", "-c", "-e", "--",
             "# don't split %input_path%\nprintf '%s\\n' %input_path%\ncat <<A; cat <<'B'\nit's "
             "%input_path%\nA\n%input_path%\nB\necho \"%input_path%\""});
  EXPECT_THAT(lines_of(cluster_.must({"logs", other})),
              ElementsAre(path, "it's " + path, path, path));
  EXPECT_FALSE(exists(cluster_.file("owned")));
}

TEST_F(Training, TheRegistryAnswersOnTheCommandLineAndOverDns) {
  if (run({"sh", "-c", "command -v dig"}).exit_code != 0) GTEST_SKIP() << "needs dig";
  sockaddr_in place{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  {
    const Fd probe(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    socklen_t size = sizeof place;
    ASSERT_EQ(::bind(probe.get(), reinterpret_cast<sockaddr*>(&place), size), 0);
    ::getsockname(probe.get(), reinterpret_cast<sockaddr*>(&place), &size);
  }
  const std::string port = std::to_string(ntohs(place.sin_port));
  cluster_.configure("scheduler", "dns", "127.0.0.1:" + port);
  cluster_.configure("node-2", "address", "127.0.0.2");
  write(
      cluster_.file("job.yaml"),
      "name: mnist\nconstraint: node = node-2\nquicklinks: ['Notebook=https://master-0:7070/lab']\n"
      "roles: {worker: {replicas: 3, command: sleep 600}, tensorboard: {command: sleep 600}}\n");
  const std::string job = cluster_.submit({"-f", "job.yaml"});
  const std::string second = cluster_.submit({"-f", "job.yaml"});
  await_running(job, 4);
  const Json endpoints = cluster_.json({"endpoints", job});
  ASSERT_THAT(endpoints, SizeIs(4));
  EXPECT_EQ(endpoints[2]["name"], "worker-1.mnist." + user_ + ".berth");
  EXPECT_EQ(cluster_.json({"endpoints", "mnist"})[0]["name"],
            fmt::format("chief-0.{}.{}.berth", second, user_));
  EXPECT_THAT(cluster_.must({"show", job}),
              AllOf(ContainsRegex("TensorBoard http://127.0.0.[12]:" + endpoints[3]["port"].dump()),
                    HasSubstr("Notebook: https://127.0.0.2:7070/lab")));

  const auto dig = [&](const Words& words) {
    return run(Words{"dig", "@127.0.0.1", "-p", port} + words).out;
  };
  const std::string suffix = ".mnist." + user_ + ".berth";
  run({"bash", "-c", "printf rubbish >/dev/udp/127.0.0.1/" + port});
  EXPECT_EQ(dig({"+short", "Worker-1" + suffix, "A"}), "127.0.0.2\n");
  EXPECT_EQ(dig({"+short", fmt::format("master-0.{}.{}.berth", job, user_)}), "127.0.0.2\n");
  EXPECT_THAT(
      lines_of(dig({"+short", "_worker._tcp" + suffix, "SRV"})),
      UnorderedElementsAre(fmt::format("0 0 {} worker-0{}.", endpoints[1]["port"].dump(), suffix),
                           fmt::format("0 0 {} worker-1{}.", endpoints[2]["port"].dump(), suffix)));
  EXPECT_THAT(dig({"worker-1" + suffix, "AAAA"}),
              AllOf(HasSubstr("NOERROR"), HasSubstr("ANSWER: 0")));
  EXPECT_THAT(dig({"worker-2" + suffix}), HasSubstr("NXDOMAIN"));
  EXPECT_THAT(dig({"elsewhere.test"}), HasSubstr("REFUSED"));
}

TEST_F(Training, ARerunHasTheFilesAsTheyWereAndOverwritesNothing) {
  write(cluster_.file("data.txt"), "first\n");
  const std::string job = train({"--name", "exp", "--num_workers", "2", "--apart", "node",
                                 "--localization", "data.txt:./in.txt", "--wait",
                                 "--worker_launch_cmd", "cp in.txt %checkpoint_path%/$BERTH_ROLE"});
  write(cluster_.file("data.txt"), "changed\n");
  cluster_.kill("scheduler");
  cluster_.up();
  EXPECT_EQ(cluster_.must({"rerun", "--wait", "exp"}), "2\n");
  for (const char* file : {"exp-1/chief", "exp-1/worker", "exp-2/chief", "exp-2/worker"})
    EXPECT_EQ(read(cluster_.file("checkpoints/") + file), "first\n");
  EXPECT_THAT(cluster_.json({"jobs", "--name", "exp"}), SizeIs(2));
  EXPECT_EQ(cluster_.show("exp")["id"], 2);
  EXPECT_EQ(cluster_.show(job)["spec"]["roles"]["worker"]["replicas"], 2);
  expect_refusal(cluster_.berth({"show", "other"}), 1, "no job named 'other'");
  std::filesystem::resize_file(cluster_.file("data.txt"), 9 << 20);
  expect_refusal(cluster_.berth({"run", "--copy", "data.txt", "--", "true"}), 2,
                 "stages at most 8M");
}

TEST_F(Training, WaitingOnATerminalShowsEachRole) {
  const std::string job =
      train({"--num_workers", "3", "--worker_launch_cmd", "until [ -e go ]; do sleep 0.02; done"});
  std::string command;
  for (const auto& word : cluster_.cli()) command += "'" + word + "' ";
  Background waiter({"script", "-qefc", command + "wait " + job, "/dev/null"});
  eventually("it shows both roles", [&] {
    return contains(waiter.out(), "job 1: chief 1/1 running; worker 2/2 running");
  });
  write(cluster_.file("go"), "");
  EXPECT_EQ(waiter.wait(), 0);
}

TEST_F(Training, ASubmarineFileIsTheSameJobAndWhatCannotBeHonouredIsNamed) {
  const std::string file = R"(spec: {name: demo, framework: tensorflow}
configs:
  input_path: /data
  envs: {A: 1}
roles:
  worker: {replicas: 2, resources: "memory=1024M,vcores=2,gpu=1", launch_cmd: echo $A %input_path%}
  ps: {replicas: 1, resources: memory=1G, launch_cmd: sleep 600}
security: {principal: someone}
)";
  write(cluster_.file("submarine.yaml"), file);
  const Ran dry = cluster_.berth({"submit", "-f", "submarine.yaml", "--dry-run"});
  EXPECT_THAT(dry.err, HasSubstr("warning: principal is ignored"));
  EXPECT_EQ(cluster_.must({"train",
                           "--dry-run",
                           "--name",
                           "demo",
                           "--input_path",
                           "/data",
                           "--env",
                           "A=1",
                           "--num_workers",
                           "2",
                           "--worker_resources",
                           "memory=1G,vcores=2,gpu=1",
                           "--worker_launch_cmd",
                           "echo $A %input_path%",
                           "--num-ps",
                           "1",
                           "--ps_resources",
                           "memory-mb=1024",
                           "--ps_launch_cmd",
                           "sleep 600"}),
            dry.out);
  write(cluster_.file("own.yaml"), dry.out);
  EXPECT_EQ(cluster_.must({"submit", "-f", "own.yaml", "--dry-run"}), dry.out);

  const std::string job = train({"-f", "submarine.yaml", "--input_path", "/other", "--wait"});
  EXPECT_EQ(cluster_.must({"logs", "--task", "chief-0", job}), "1 /other\n");
  const Words remote{"train", "-f", "submarine.yaml", "--localization",
                     "hdfs://nn:8020/model:./model"};
  EXPECT_THAT(cluster_.berth(remote + Words{"--dry-run"}).err,
              HasSubstr("warning: the localization hdfs://nn:8020/model:./model"));
  EXPECT_EQ(cluster_.berth(remote + Words{"--dry-run"}).exit_code, 0);
  expect_refusal(cluster_.berth(remote), 2, "fetches nothing from hdfs://");
}

}  // namespace
}  // namespace berth::test
