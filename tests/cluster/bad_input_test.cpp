#include <poll.h>

#include "client/client.hpp"
#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

class BadInput : public ::testing::Test {
 protected:
  void SetUp() override { cluster_.up({"--demo-gpus", "2"}); }

  Ran submit(const Words& flags) {
    return cluster_.berth(Words{"submit"} + flags + Words{"--", "true"});
  }

  Cluster cluster_;
};

TEST_F(BadInput, AmountsAreRefusedWithTheirRule) {
  expect_refusal(submit({"--gpu", "1.25"}), 2, "above 1 only whole numbers");
  expect_refusal(submit({"--gpu", "0.0000001"}), 2, "smallest share, 0.0001");
  expect_refusal(submit({"--memory", "4096"}), 2, "4096 has no unit");
  expect_refusal(submit({"--array", "9-3"}), 2, "ends before it begins");
  expect_refusal(submit({"--gpus", "1"}), 2, "the nearest is --gpu");
  expect_refusal(submit({"--device", "cpu=1"}), 2, "cpu is not a device kind");
  expect_refusal(submit({"--gpu", "1", "--device", "gpu=2"}), 2, "are both given");
  expect_refusal(cluster_.berth({"run", "--array", "1-2", "--", "true"}), 2,
                 "a flag of 'berth submit'");
  expect_refusal(cluster_.berth({"submit"}), 2, "no command");
  expect_refusal(cluster_.berth({"show", "-3"}), 2, "berth show --help");
  EXPECT_EQ(cluster_.json({"jobs"}), Json::array());
}

TEST_F(BadInput, ALongShareIsRoundedDownWithANotice) {
  const Ran ran = submit({"--gpu", "0.33339"});
  EXPECT_EQ(ran.out, "1\n");
  EXPECT_THAT(ran.err, HasSubstr("rounded down to 0.3333"));
  EXPECT_EQ(cluster_.await("1", "succeeded")["devices"][0]["share"], 0.3333);
}

TEST_F(BadInput, WhatCanNeverFitIsRefusedUnlessQueuedAnyway) {
  expect_refusal(submit({"--gpu", "3"}), 1, "the largest request that would fit is 2 gpu, 1 cpu");
  EXPECT_EQ(submit({"--gpu", "3", "--queue-anyway"}).out, "1\n");
  EXPECT_THAT(cluster_.must({"why", "1"}), HasSubstr("no node could ever hold 3 gpu"));
}

TEST_F(BadInput, AMissingCommandOrFolderFailsTheJobWithThatReason) {
  expect_refusal(cluster_.berth({"run", "--gpu", "2", "--", "no-such-program"}), 127,
                 "cannot run the command no-such-program: No such file");
  expect_refusal(cluster_.berth({"run", "--gpu", "2", "--", "./node-1.yaml"}), 126,
                 "Permission denied");
  expect_refusal(cluster_.berth({"run", "--gpu", "2", "--working-dir", "/no/such", "--", "true"}),
                 125, "working folder /no/such");
  EXPECT_EQ(cluster_.show("3")["state"], "failed");
  EXPECT_THAT(cluster_.show("3")["reason"], HasSubstr("working folder /no/such"));
}

TEST_F(BadInput, AMisspeltKeyNamesFileLineAndNearestKey) {
  write(cluster_.file("bad.yaml"), "name: x\n\nstate_dri: y\n");
  expect_refusal(run({program("berth-node"), "--config", cluster_.file("bad.yaml")}), 2,
                 "bad.yaml:3: unknown key 'state_dri'; the nearest valid key is 'state_dir'");
}

TEST_F(BadInput, AnEmptiedOrForeignConfigurationLiftsNoRule) {
  const std::string file = cluster_.file("scheduler.yaml");
  const std::string good = read(file) + "queues: {default: {ceiling: {gpu: 1}}}\n";
  write(file, good);
  cluster_.must({"reload"});
  for (const auto& [text, cause] : {std::pair("", "has no settings"),
                                    {"{}", "state_dir would change"},
                                    {"state_dir: scheduler\n", "socket would change"}}) {
    write(file, text);
    expect_refusal(cluster_.berth({"reload"}), 1, cause);
    EXPECT_EQ(cluster_.json({"queues"})[0]["ceiling"]["gpu"], 1);
  }
  write(file, "# Nothing.\n");
  for (const char* daemon : {"berth-scheduler", "berth-node"})
    expect_refusal(run({program(daemon), "--config", file, "--check-config"}), 2, "no settings");
  write(file, good);
}

TEST_F(BadInput, ASecondDaemonOnAStateFolderIsRefused) {
  for (const auto& [daemon, name] :
       {std::pair<std::string, const char*>{"scheduler", "berth-scheduler"},
        {"node-1", "berth-node"}}) {
    expect_refusal(run({program(name), "--config", cluster_.file(daemon + ".yaml")}), 1,
                   "is in use by process " + std::to_string(cluster_.pid_of(daemon)));
  }
  cluster_.must({"run", "--gpu", "1", "--", "true"});
}

TEST_F(BadInput, ASecondNodeOfOneNameIsRefused) {
  write(cluster_.file("twin.yaml"),
        "name: node-1\nstate_dir: twin\nscheduler: berth.sock\nisolation: off\nplugins:\n");
  const Background twin({program("berth-node"), "--config", cluster_.file("twin.yaml")});
  eventually("it is refused", [&] {
    return twin.err().find("another node named node-1 is connected") != std::string::npos;
  });
  cluster_.must({"run", "--gpu", "2", "--", "true"});
}

TEST_F(BadInput, OtherSettingsForARunningClusterAreRefused) {
  expect_refusal(cluster_.berth({"up", "--dir", ".", "--demo-gpus", "3"}), 1,
                 "is up with other settings");
  cluster_.up({"--demo-gpus", "2"});
}

TEST_F(BadInput, AStoppedSchedulerIsNamedAndDryRunNeedsNone) {
  cluster_.kill("scheduler");
  expect_refusal(cluster_.berth({"jobs"}), 1,
                 "the scheduler is not running at " + cluster_.file("berth.sock"));
  expect_refusal(cluster_.berth({"run", "--", "true"}), 125, "start it with 'berth up'");
  EXPECT_EQ(submit({"--dry-run"}).exit_code, 0);
}

TEST_F(BadInput, AWrongClientLosesOnlyItsConnection) {
  const auto socket = net::connect_to(cluster_.file("berth.sock"));
  ASSERT_TRUE(socket);
  ASSERT_TRUE(native::write_all(socket->get(), "GET / HTTP/1.1\r\n\r\n"));
  eventually("it is hung up on", [&] {
    pollfd hangup{socket->get(), POLLRDHUP, 0};
    return ::poll(&hangup, 1, 0) == 1;
  });
  cluster_.must({"run", "--", "true"});
}

TEST_F(BadInput, AUserWhoFloodsAConnectionLosesIt) {
  BERTH_NEEDS_ROOT();
  const std::string job = cluster_.submit_held({});
  ASSERT_EQ(::seteuid(kNobody), 0);
  const auto socket = net::connect_to(cluster_.file("berth.sock"));
  ASSERT_EQ(::seteuid(0), 0);
  ASSERT_TRUE(socket);
  pb::Envelope wait;
  wait.set_protocol(pb::PROTOCOL_CURRENT);
  wait.mutable_show_job()->set_job(1);
  wait.mutable_show_job()->set_wait(true);
  std::string frames;
  for (int i = 0; i < 17; ++i) frames += net::encode_frame(wait);
  ASSERT_TRUE(native::write_all(socket->get(), frames));
  eventually("it is hung up on", [&] {
    return cluster_.log_of("scheduler").find("too many unanswered requests") != std::string::npos;
  });
  cluster_.release(job, 0);
  cluster_.await(job, "succeeded");
}

}  // namespace
}  // namespace berth::test
