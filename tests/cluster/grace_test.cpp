// What a job's programs get to do between the order to stop and their end.

#include <sys/stat.h>

#include <csignal>

#include "tests/cluster/surroundings.hpp"

namespace berth::test {
namespace {

using ::testing::Not;

/// Answers SIGTERM as a training program does: it finishes its step, for which it needs its worker,
/// says so and saves. The worker does not handle the signal, and ignores SIGINT, which a terminal
/// would send it too. It also keeps the input, which the trainer closes first. The environment can
/// name another SIGNAL, the seconds of a STEP, and a number of BYTES to print first.
const char* const kTrainer = R"(#!/usr/bin/perl
$| = 1;
my $signal = $ENV{SIGNAL} || "TERM";
$SIG{$signal} = "DEFAULT";
my $worker = fork or do { $SIG{INT} = "IGNORE"; exec "sleep", "600" };
select undef, undef, undef, 0.01 until `cat /proc/$worker/comm` eq "sleep\n";
my $told = 0;
$SIG{TERM} = sub {};
$SIG{$signal} = sub { $told++ };
print "ready\n";
open my $ready, ">", "ready.new"; print $ready $$; close $ready; rename "ready.new", "ready";
select undef, undef, undef, 0.02 until $told;
close STDIN;
select undef, undef, undef, $ENV{STEP} || 0.5;
print "." x $ENV{BYTES}, "saving\n";
exit 1 if waitpid($worker, 1) != 0;
open my $saved, ">", "saved"; print $saved $told;
kill "KILL", $worker if $signal eq "INT";
)";

/// A stand-in for torchrun. It marks its worker and gives it a session, restarts it when it ends,
/// and passes SIGTERM to its whole group. A real one is tried by scripts/test-frameworks.
const char* const kStandInTorchrun = R"(use POSIX;
my $worker;
$SIG{TERM} = sub { kill "TERM", -$worker; waitpid $worker, 0; open my $f, ">", "tidied"; exit 1 };
while (1) {
  $worker = fork or do { setsid; $ENV{TORCHELASTIC_RUN_ID} = "none"; exec "./train" };
  select undef, undef, undef, 0.01 until waitpid $worker, WNOHANG;
  open my $f, ">", "went-on";
}
)";

class Grace : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    write(cluster_.file("train"), kTrainer);
    ::chmod(cluster_.file("train").c_str(), 0755);
    cluster_.up({"--demo-gpus", "1", "--cpus", "4"});
    if (GetParam() == "off") cluster_.configure("node-1", "isolation", "off");
  }

  pid_t await_trainer() const {
    eventually("the trainer is ready", [&] { return exists(cluster_.file("ready")); });
    return std::stoi(read(cluster_.file("ready")));
  }

  /// It must have had the signal once, and nothing may have been killed.
  void expect_saved(const std::string& job, const std::string& state) const {
    const std::string reason = cluster_.await(job, state)["reason"];
    EXPECT_EQ(read(cluster_.file("saved")), "1");
    EXPECT_THAT(reason, Not(HasSubstr("had to be killed")));
    for (const char* file : {"ready", "saved"}) ::unlink(cluster_.file(file).c_str());
  }

  /// Cancels a bash script once its trainer is ready, and returns the job's output.
  std::string expect_saved_on_cancel(const std::string& script, const char* grace = "50s") const {
    SCOPED_TRACE(script);
    const std::string job = cluster_.submit({"--grace", grace, "--", "bash", "-c", script});
    await_trainer();
    cluster_.must({"cancel", job});
    expect_saved(job, "cancelled");
    EXPECT_FALSE(exists(cluster_.file("went-on")));
    return cluster_.must({"logs", job});
  }

  /// Reads a file and removes it.
  std::string take(const std::string& name) const {
    std::string text = read(cluster_.file(name));
    ::unlink(cluster_.file(name).c_str());
    return text;
  }

  Cluster cluster_;
};

INSTANTIATE_TEST_SUITE_P(Isolation, Grace, ::testing::Values("auto", "off"),
                         [](const auto& tested) { return tested.param; });

TEST_P(Grace, AProgramSavesBehindAnyWrapper) {
  for (const char* script :
       {"./train; touch went-on", "bash -c './train; true'; touch went-on", "setsid ./train & wait",
        "trap '' TERM; ./train", "./train | cat | cat",
        "exec > >(tee log) 2>&1; ./train; touch went-on", "trap 'touch trapped' TERM; ./train",
        "echo x | xargs ./train"}) {
    SCOPED_TRACE(script);
    const std::string job = cluster_.submit({"--grace", "50s", "--", "bash", "-c", script});
    eventually("its line has come through", [&] {
      return cluster_.must({"logs", job}) == "ready\n";
    });
    cluster_.must({"cancel", job});
    expect_saved(job, "cancelled");
    EXPECT_EQ(cluster_.must({"logs", job}), "ready\nsaving\n");
  }
  EXPECT_FALSE(exists(cluster_.file("went-on")));
  EXPECT_TRUE(exists(cluster_.file("trapped")));
}

TEST_P(Grace, AWrapperThatSignalsItsWholeGroupGetsTheSignalLast) {
  for (const char* script : {"timeout 1h ./train", "timeout 1h ./train; touch went-on",
                             "timeout 1h bash -c './train | tee log'",
                             "timeout 1h bash -c 'exec > >(sleep 2; cat); ./train; touch went-on'",
                             "trap exit TERM; timeout 1h sh -c './train; touch went-on' & wait"})
    EXPECT_EQ(expect_saved_on_cancel(script), "ready\nsaving\n") << script;

  write(cluster_.file("torchrun"), kStandInTorchrun);
  expect_saved_on_cancel("perl torchrun");
  EXPECT_TRUE(exists(cluster_.file("tidied")));
}

TEST_P(Grace, AnExitTrapRunsAfterTheProgramHasSaved) {
  for (
      const char* script :
      {"trap 'cp saved copy' EXIT; ./train; touch went-on",
       "trap 'cp saved copy' EXIT; ./train & wait; touch went-on",
       "trap 'cp saved copy' EXIT; trap 'kill $!; wait; exit' TERM; ./train & wait",
       "trap 'cp saved copy' EXIT; exec > >(tee log); ./train; touch went-on",
       "trap 'cp saved copy' EXIT; r=$(./train); touch went-on",
       R"(trap 'mv inner copy' EXIT; bash -c "trap 'sleep 0.5; cp saved inner' EXIT; ./train"; :)"}) {
    expect_saved_on_cancel(script);
    EXPECT_EQ(take("copy"), "1") << script;
  }
}

TEST_P(Grace, ATrapCanPassTheSignalOnAsAnother) {
  expect_saved_on_cancel("trap 'kill -USR1 $!; wait' TERM; SIGNAL=USR1 ./train & wait");
}

TEST_P(Grace, ReadersGetAllThatAProgramWritesWhileItSaves) {
  for (const char* script :
       {"trap 'zcat log.gz' EXIT; ./train | gzip > log.gz", "./train | gzip | zcat",
        "./train | sort", "./train | (sleep 3; cat)",
        R"sh(./train | while read -r line; do echo "$(echo "$line")"; done)sh",
        R"(while read -r line; do echo "$line"; done < <(./train); touch went-on)",
        R"(perl -e 'open my $from, "-|", "./train"; print <$from>')",
        "./train | perl -pe 'BEGIN { $SIG{TERM} = sub { exit } }'",
        "mkfifo f; cat f & ./train > f; touch went-on"})
    EXPECT_EQ(expect_saved_on_cancel(script), "ready\nsaving\n") << script;
  expect_saved_on_cancel("r=$(BYTES=1000000 ./train); touch went-on");
  EXPECT_EQ(expect_saved_on_cancel("STEP=3.5 ./train | sort", "6s"), "ready\nsaving\n");
}

TEST_P(Grace, AProgramThatReadsAPipeSavesToo) {
  expect_saved_on_cancel("yes | ./train");
  expect_saved_on_cancel("(trap 'exit' TERM; echo; sleep 600 & wait) | ./train");
  // This writer goes on until the reader has gone.
  expect_saved_on_cancel("(trap '' TERM; exec yes) | ./train", "6s");
}

TEST_P(Grace, CtrlCTakesTheSamePath) {
  for (const char* script :
       {"./train | tee log", "exec > >(tee log); ./train", "timeout 1h ./train | tee log",
        "timeout 1h ./train > log; :", "setsid -w ./train | tee log"}) {
    SCOPED_TRACE(script);
    Background attached(cluster_.cli() + Words{"run", "-e", "SIGNAL=INT", "--grace", "50s", "--",
                                               "bash", "-c", script});
    await_trainer();
    ::kill(attached.pid(), SIGINT);
    attached.wait();
    EXPECT_EQ(take("saved"), "1");
    EXPECT_EQ(take("log"), "ready\nsaving\n");
    take("ready");
  }
}

TEST_P(Grace, CtrlCReachesTheChildOfALauncherAtOnceAndItHasTimeToSave) {
  for (const char* launcher :
       {"subprocess.run(['./train'])", "subprocess.run('./train; true', shell=True)",
        "subprocess.check_output(['./train'])", "subprocess.Popen(['./train']); time.sleep(600)",
        // These two never end before their child does.
        "signal.signal(2, lambda *_: 0); subprocess.run(['./train'])",
        "signal.signal(2, lambda *_: 0); subprocess.run(['./train'], timeout=600)"}) {
    SCOPED_TRACE(launcher);
    Background attached(cluster_.cli() +
                        Words{"run", "-e", "SIGNAL=INT", "--grace", "1h", "--", "python3", "-c",
                              std::string("import signal, subprocess, time; ") + launcher});
    await_trainer();
    ::kill(attached.pid(), SIGINT);
    attached.wait();
    EXPECT_EQ(take("saved"), "1");
    take("ready");
  }
}

TEST_P(Grace, CtrlCEndsAChildWithNoHandlerThoughItsLauncherGoesOn) {
  Background attached(cluster_.cli() + Words{"run", "--grace", "1h", "--", "python3", "-c", R"(
import signal, subprocess
signal.signal(signal.SIGINT, lambda *_: None)
child = subprocess.Popen(["sleep", "600"])
print("ready", flush=True)
print(child.wait()))"});
  eventually("it is ready", [&] { return attached.out() == "ready\n"; });
  ::kill(attached.pid(), SIGINT);
  EXPECT_EQ(attached.wait(), 0);
  EXPECT_EQ(attached.out(), "ready\n-2\n");
}

TEST_P(Grace, AChildThatDropsItsHandlerToSaveOutlivesItsLauncher) {
  write(cluster_.file("save.py"), R"(import signal, time
def save(*_):
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    time.sleep(3)
    print("saved")
    raise SystemExit
signal.signal(signal.SIGINT, save)
print("ready", flush=True)
time.sleep(600)
)");
  Background attached(
      cluster_.cli() +
      Words{"run", "--grace", "1h", "--", "python3", "-c",
            "import subprocess, time; subprocess.Popen(['python3', 'save.py']); time.sleep(600)"});
  eventually("it is ready", [&] { return attached.out() == "ready\n"; });
  ::kill(attached.pid(), SIGINT);
  attached.wait();
  EXPECT_EQ(attached.out(), "ready\nsaved\n");
}

TEST_P(Grace, AnExitTrapRunsThoughTheProgramOutlastsTheGracePeriod) {
  for (const char* script : {"./train", "exec > >(tee log); ./train", "r=$(./train)"}) {
    SCOPED_TRACE(script);
    const std::string job =
        cluster_.submit({"--grace", "1s", "-e", "STEP=600", "--", "bash", "-c",
                         fmt::format("trap 'echo tidied' EXIT; {}; touch went-on", script)});
    await_trainer();
    cluster_.must({"cancel", job});
    EXPECT_THAT(cluster_.await(job, "cancelled")["reason"].get<std::string>(),
                ::testing::ContainsRegex("train.* outlasted the grace period"));
    EXPECT_THAT(cluster_.must({"logs", job}), ::testing::EndsWith("tidied\n"));
    EXPECT_FALSE(exists(cluster_.file("went-on")));
    take("ready");
  }
}

TEST_P(Grace, ALeftoverWithUnreadOutputGetsTheGracePeriod) {
  const Ran ran =
      cluster_.berth({"run", "--", "bash", "-c", "exec > >(sleep 3; cat > log); echo last"});
  EXPECT_EQ(read(cluster_.file("log")), "last\n");
  EXPECT_EQ(ran.err, "");
  EXPECT_EQ(ran.exit_code, 0);
}

TEST_P(Grace, AProgramSavesAtItsTimeLimit) {
  expect_saved(cluster_.submit(Words{"--time-limit", "2s"} + shell("./train; true")), "failed");
}

TEST_P(Grace, AProgramThatIsStoppedIsWokenToSave) {
  const std::string job = cluster_.submit(shell("./train; true"));
  const pid_t trainer = await_trainer();
  ::kill(trainer, SIGSTOP);
  eventually("it is stopped", [&] { return native::process_info(trainer).value().stopped; });
  cluster_.must({"cancel", job});
  expect_saved(job, "cancelled");
}

TEST_P(Grace, AProgramOnATerminalIsNotHungUpOnWhileItSaves) {
  Background attached(cluster_.cli() + Words{"run", "--pty"} + shell("./train; touch went-on"));
  await_trainer();
  cluster_.must({"cancel", "1"});
  expect_saved("1", "cancelled");
  EXPECT_FALSE(exists(cluster_.file("went-on")));
}

TEST_P(Grace, WhatAHandlerStartsIsLeftToFinish) {
  const std::string job = cluster_.submit(
      shell("trap 'sleep 0.5 && echo -n 1 > saved; exit' TERM; sleep 600 & echo $$ > ready; wait"));
  eventually("it is ready", [&] { return exists(cluster_.file("ready")); });
  cluster_.must({"cancel", job});
  expect_saved(job, "cancelled");
}

TEST_P(Grace, TheReasonNamesWhatOutlastedIt) {
  const std::string job = cluster_.submit(
      Words{"--grace", "300ms"} + shell("(trap '' TERM; touch ready; exec sleep 600); true"));
  eventually("it is ready", [&] { return exists(cluster_.file("ready")); });
  cluster_.must({"cancel", job});
  cluster_.await(job, "cancelled");
  EXPECT_THAT(cluster_.must({"why", job}),
              HasSubstr("by its owner; sleep outlasted the grace period, and had to be killed"));
}

TEST_P(Grace, WhatAJobLeavesBehindFlushesAndIsThenEndedWithAWord) {
  const Ran flushed =
      cluster_.berth({"run", "--", "bash", "-c", "exec > >(sleep 0.3; cat); echo last; exit 3"});
  EXPECT_EQ(flushed.out, "last\n");
  EXPECT_EQ(flushed.err, "");
  EXPECT_EQ(flushed.exit_code, 3);

  const Ran left =
      cluster_.berth(Words{"run", "--grace", "1h"} + shell("(trap '' TERM; exec sleep 600) &"));
  EXPECT_EQ(left.exit_code, 0);
  EXPECT_THAT(left.err, HasSubstr("it left sleep running, which had to be killed"));
}

TEST(TakingDown, AJobHasItsWholeGracePeriod) {
  const Cluster cluster;
  cluster.up({"--cpus", "2"});
  cluster.submit(Words{"--grace", "1m"} +
                 shell("trap 'sleep 11; touch saved; exit' TERM; sleep 600 & touch ready; wait"));
  eventually("it is ready", [&] { return exists(cluster.file("ready")); });
  cluster.await("1", "running");
  EXPECT_THAT(cluster.berth({"down", "--dir", "."}).err, HasSubstr("up to 1m to save"));
  EXPECT_TRUE(exists(cluster.file("saved")));
}

TEST(OutOfMemory, AKillOfAnyProcessFailsTheTask) {
  BERTH_NEEDS_ROOT();
  const Cluster cluster;
  cluster.up({"--cpus", "2"});
  if (contains(cluster.must({"nodes"}), "memory limits are not enforced"))
    GTEST_SKIP() << "needs the memory controller";
  const std::string pipeline = "head -c 200M /dev/zero | tail -c 150M | wc -c";
  for (const std::string& script : {pipeline, pipeline + "; sleep 600"}) {
    const Ran ran = cluster.berth(Words{"run", "--memory", "32M"} + shell(script));
    EXPECT_NE(ran.exit_code, 0);
    EXPECT_THAT(ran.err, HasSubstr("failed: out of memory: killed at its limit of 32M"));
  }
}

}  // namespace
}  // namespace berth::test
