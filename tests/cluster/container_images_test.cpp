// Container images and mounts under real daemons. The images are built here, and the only
// registry is one that a test runs on the loopback interface.

#include <sys/stat.h>

#include <csignal>

#include "native/images/image_task.hpp"
#include "tests/checkout.hpp"
#include "tests/cluster/inspecting.hpp"
#include "tests/cluster/surroundings.hpp"
#include "tests/devices/nvidia_machine.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr const char* kToolPath = "/usr/local/bin:/usr/bin:/bin";
/// Prints the name of each stand-in among its arguments that the device rule lets it open.
constexpr const char* kTryDevices =
    R"(for f; do cat $f 2>&1 | grep -q 'No such device' && echo ${f##*/}; done; true)";
constexpr const char* kAwaitGo = "until [ -e go ]; do usleep 10000; done";

class InImage : public Surroundings {
 protected:
  void SetUp() override {
    if (const auto supported = native::check_image_support(kToolPath); !supported)
      GTEST_SKIP() << supported.error().message;
    const std::string busybox = native::find_program("busybox", kToolPath);
    if (busybox.empty() || run({"ldd", busybox}).exit_code == 0)
      GTEST_SKIP() << "needs busybox-static";
    if (run({"unshare", "--map-root-user", "--mount", "true"}).exit_code != 0)
      GTEST_SKIP() << "needs user namespaces";
    install_into(cluster_);
    // Its /etc/passwd is a link that leads out of it, unless it is resolved within.
    must_run({"sh", "-ec", R"(cd "$0"; mkdir -p root/bin root/etc "root$0"; cp "$1" root/bin
      for name in sh cat cut dd env grep id ls pwd sleep touch true usleep wc whoami mkdir chmod; do
        ln -s busybox root/bin/$name
      done
      echo first > root/version; ln -s "$0/outside" root/etc/passwd
      umoci init --layout layout; umoci new --image layout:v1
      umoci insert --rootless --image layout:v1 root /
      umoci config --image layout:v1 --config.env FROM_IMAGE=yes --config.env BOTH=image \
        --config.user unknown --config.entrypoint false --config.workingdir /srv/app
      chmod -R a+rX layout)",
              cluster_.file(""), busybox});
  }

  static void install_into(const Cluster& cluster) {
    fs::copy_file(program("berth-image"), cluster.file("bin/berth-image"));
  }

  [[nodiscard]] Words image() const { return {"--image", cluster_.file("layout")}; }
  [[nodiscard]] Ran run_job(const Words& arguments) const {
    return run(as_user(Words{"run"} + arguments));
  }
  [[nodiscard]] Words output_of(const Words& arguments) const {
    return lines_of(must_run(as_user(Words{"run"} + arguments)));
  }
  std::string submit(const Words& arguments) const {
    return lines_of(must_run(as_user(Words{"submit"} + arguments))).at(0);
  }
  [[nodiscard]] Words cached() const {
    Words names = left_in(fmt::format("node-1.work/images/{}", user()));
    std::erase_if(names, [](const std::string& name) { return name.starts_with('.'); });
    return names;
  }

  void await_output(const std::string& job, const std::string& text) const {
    eventually("the job says " + text, [&] {
      return contains(cluster_.must({"logs", job}), text);
    });
  }

  void expect_failure(const Words& arguments, int exit_code, const std::string& cause) const {
    const std::string job = submit(arguments);
    EXPECT_EQ(cluster_.await(job, "failed")["exit_code"], exit_code) << cause;
    EXPECT_THAT(cluster_.must({"why", job}), HasSubstr(cause));
  }

  void export_to(const std::string& destination) const {
    must_run({"skopeo", "copy", "--dest-tls-verify=false", "oci:" + cluster_.file("layout:v1"),
              destination});
  }
};

TEST_F(InImage, OneDeviceOfEightOpensBeforeAndAfterTheNodeManagersRestart) {
  BERTH_NEEDS_ROOT();
  cluster_.up({"--demo-gpus", "8"});
  for (const std::string backend : {"v2", "v1"}) {
    if (backend == "v1" ? own_v1_cgroup("devices").empty()
                        : !contains(read("/proc/self/mounts"), " cgroup2 ")) {
      continue;
    }
    cluster_.configure("node-1", "isolation", "cgroup-" + backend);
    fs::remove(cluster_.file("go"));
    const std::string job = submit(
        image() + Words{"--gpu", "1"} +
        shell(fmt::format("try() {{ {}; }}; ls devices | wc -l; try devices/*; echo waits; {}; "
                          "try devices/*; try $BERTH_DEVICE_PATHS; exit 7",
                          kTryDevices, kAwaitGo)));
    await_output(job, "waits");
    const Json task = cluster_.await(job, "running");
    cluster_.kill("node-1");
    EXPECT_THAT(findings({cluster_.file("node-1")}), IsEmpty());
    EXPECT_THAT(inspect({cluster_.file("node-1")}).out, HasSubstr(job + ".0.0.1"));
    cluster_.up();
    EXPECT_EQ(cluster_.await(job, "running")["pid"], task["pid"]);
    write(cluster_.file("go"), "");
    EXPECT_EQ(cluster_.await(job, "failed")["exit_code"], 7);
    const std::string own = task["devices"][0]["id"];
    EXPECT_THAT(lines_of(cluster_.must({"logs", job})), ElementsAre("8", own, "waits", own, own));
    await_clean();
  }
}

TEST_F(InImage, ItIsTheUsersWithNoPrivilegeAndNothingOfTheHostsEnvironment) {
  cluster_.up({"--cpus", "2"});
  write(cluster_.file("outside"), "untouched");
  ::chmod(cluster_.file("outside").c_str(), 0666);
  const Ran ran = run(Words{"env", "OF_THE_HOST=1"} +
                      as_user(Words{"run", "--env", "BOTH=job", "--env", "LD_PRELOAD=/absent.so"} +
                              image() + Words{"--", "env"}));
  EXPECT_EQ(ran.err, "");
  Words variables = lines_of(ran.out);
  std::erase_if(variables, [](const auto& entry) { return entry.starts_with("BERTH_"); });
  EXPECT_THAT(variables,
              ElementsAre("BOTH=job", "FROM_IMAGE=yes", ::testing::StartsWith("HOME=/home/"),
                          "LD_PRELOAD=/absent.so", ::testing::StartsWith("OMP_NUM_THREADS="),
                          ::testing::StartsWith("PATH=/usr/local/sbin:")));

  const Words look = shell(
      "id -u; [ $HOME = /home/$(whoami) ] && touch ~/a /tmp/a && pwd; cat /version; "
      "echo changed > /version; grep -E 'CapEff|CapBnd|NoNewPrivs' /proc/self/status | cut -f2");
  for (int turn = 0; turn < 2; ++turn) {
    EXPECT_THAT(output_of(image() + look),
                ElementsAre(std::to_string(user()), "/work", "first", "0000000000000000",
                            "0000000000000000", "1"));
  }
  EXPECT_EQ(read(cluster_.file("outside")), "untouched");
  EXPECT_THAT(output_of(image() + Words{"--working-dir", "/", "--", "pwd"}),
              ElementsAre("/srv/app"));
  EXPECT_THAT(output_of(image() + Words{"--copy", "outside:in/side"} + shell("cat /work/in/side")),
              ElementsAre("untouched"));
  EXPECT_THAT(cached(), SizeIs(1));
}

TEST_F(InImage, ExitCodesSignalsOutputAndCancellingAreAsForAPlainJob) {
  cluster_.up({"--cpus", "2"});
  const Ran ran = run_job(image() + shell("echo out; echo err > /dev/stderr; exit 125"));
  EXPECT_EQ(ran.exit_code, 125);
  EXPECT_EQ(ran.out, "out\n");
  EXPECT_THAT(ran.err, ::testing::StartsWith("err\n"));
  expect_failure(image() + shell("kill -USR1 $$"), 128 + SIGUSR1, "killed by signal 10");
  expect_failure(image() + Words{"--", "absent"}, 127,
                 "cannot run the command absent in the image");
  expect_failure(image() + Words{"--", "/version"}, 126, "Permission denied");

  // The signal reaches the child too, and the parent has its time to answer.
  const std::string job = submit(
      image() + shell("trap 'echo parent; exit 3' TERM; "
                      "(trap 'echo child; exit' TERM; echo ready; while :; do usleep 9000; done)"));
  await_output(job, "ready");
  cluster_.must({"cancel", job});
  EXPECT_EQ(cluster_.await(job, "cancelled")["exit_code"], 3);
  EXPECT_EQ(cluster_.must({"logs", job}), "ready\nchild\nparent\n");

  const std::string deaf = submit(image() + shell("trap '' TERM; echo $$; exec sleep 600"));
  await_output(deaf, "\n");
  const pid_t pid = std::stoi(cluster_.must({"logs", deaf}));
  cluster_.must({"cancel", "--kill", deaf});
  cluster_.await(deaf, "cancelled");
  EXPECT_FALSE(is_alive(pid));
}

TEST_F(InImage, CtrlCReachesTheCommandOnce) {
  cluster_.up({"--cpus", "2"});
  Background attached(
      as_user(Words{"run"} + image() +
              shell("trap 'echo told; told=1' INT; echo ready; "
                    "until [ $told ]; do usleep 9000; done; usleep 900000; echo saved")));
  eventually("it is ready", [&] { return attached.out() == "ready\n"; });
  ::kill(attached.pid(), SIGINT);
  EXPECT_EQ(attached.wait(), 0);
  EXPECT_EQ(attached.out(), "ready\ntold\nsaved\n");
}

TEST_F(InImage, InputAndExecReachIntoIt) {
  cluster_.up({"--cpus", "2"});
  EXPECT_EQ(must_run(Words{"sh", "-c", R"(echo piped | "$@")", "sh"} +
                     as_user(Words{"run"} + image() + shell("cat"))),
            "piped\n");
  const std::string job = submit(image() + Words{"-e", "OWN=a"} + shell("echo up; sleep 1000"));
  await_output(job, "up");
  EXPECT_THAT(lines_of(must_run(as_user(Words{"exec", job, "-e", "BOTH=mine"} +
                                        shell("cat /version; echo $OWN $FROM_IMAGE $BOTH $(id -u); "
                                              "pwd; grep CapEff /proc/self/status")))),
              ElementsAre("first", fmt::format("a yes mine {}", user()), "/work",
                          "CapEff:\t0000000000000000"));
}

TEST_F(InImage, TheMemoryLimitHolds) {
  BERTH_NEEDS_ROOT();
  cluster_.up({"--cpus", "2"});
  if (contains(cluster_.log_of("node-1"), "not enforced")) GTEST_SKIP() << "no memory controller";
  const auto take = [&](const std::string& size) {
    return image() + Words{"--memory",     "100M",         "--",      "dd",
                           "if=/dev/zero", "of=/dev/null", "count=1", "bs=" + size};
  };
  EXPECT_EQ(run_job(take("20M")).exit_code, 0);
  expect_failure(take("300M"), 128 + SIGKILL, "out of memory");
}

TEST_F(InImage, AMountGivesWhatTheUserMayReachAndNoMore) {
  BERTH_NEEDS_ROOT();
  cluster_.up({"--cpus", "2"});
  must_run({"sh", "-ec", R"(cd "$0"; mkdir -m777 open; mkdir -m700 closed; mkdir closed/inner
    echo text > open/file; ln -s ../closed open/link)",
            cluster_.file("")});
  const auto mount = [&](const std::string& text) {
    return image() + Words{"--mount", cluster_.file(text)};
  };
  EXPECT_THAT(output_of(mount("open:/a/b") + Words{"--mount", cluster_.file("open:/a:rw")} +
                        shell("cat /a/b/file; touch /a/b/no 2>&1; echo new > /a/new")),
              ElementsAre("text", HasSubstr("Read-only")));
  EXPECT_EQ(read(cluster_.file("open/new")), "new\n");
  EXPECT_THAT(output_of(mount("open/new:/f") + shell("cat /f; touch /f 2>&1; true")),
              ElementsAre("new", HasSubstr("Read-only")));
  for (const std::string path : {"closed", "closed/inner", "open/link"}) {
    expect_failure(mount(path + ":/m") + shell("true"), 125,
                   fmt::format("cannot mount {}: Permission denied", cluster_.file(path)));
  }
  expect_failure(mount("bin:/m:rw") + shell("true"), 125, "for writing: Permission denied");
  expect_failure(mount("absent") + shell("true"), 125, "absent: No such file");
}

TEST_F(InImage, ATrainingRunKeepsItsCheckpointsOnTheNodeOrDoesNotStart) {
  cluster_.up({"--cpus", "2"});
  const Words train = Words{"train", "--framework", "pytorch", "--name", "t"} + image();
  const Words save = shell("mkdir -p %checkpoint_path%; echo saved > %checkpoint_path%/model");
  const std::string kept = lines_of(cluster_.must(train + save)).at(0);
  cluster_.await(kept, "succeeded");
  EXPECT_EQ(read(cluster_.file(fmt::format("checkpoints/t-{}/model", kept))), "saved\n");
  EXPECT_EQ(cluster_.berth({"logs", kept}).err, "");

  cluster_.must(train +
                Words{"--wait", "--checkpoint_path", cluster_.file("new/run"), "--saved_model_path",
                      cluster_.file("out/model.pt"), "--working-dir", "/"} +
                shell("echo saved > %checkpoint_path%/model; echo final > %saved_model_path%"));
  EXPECT_EQ(read(cluster_.file("new/run/model")), "saved\n");
  EXPECT_EQ(read(cluster_.file("out/model.pt")), "final\n");

  for (const std::string folder : {"runs/lr0.01", "runs/run.v2", "runs/exp.final/"}) {
    cluster_.must(train + Words{"--wait", "--checkpoint_path", cluster_.file(folder)} +
                  shell("echo saved > %checkpoint_path%/model"));
    EXPECT_EQ(read(cluster_.file(folder + "/model")), "saved\n");
  }

  const Ran refused =
      cluster_.berth(train + Words{"--wait", "--checkpoint_path", "/proc/run"} + save);
  EXPECT_EQ(refused.exit_code, 125);
  EXPECT_THAT(refused.err, HasSubstr("cannot create the folder /proc/run"));
}

TEST_F(InImage, WhatATaskWritesReachesItsFolderOrIsKept) {
  move_to_own_folder();
  cluster_.up({"--cpus", "2"});
  const Words mounted = image() + Words{"--mount", "/etc/passwd:/opt/file"};
  EXPECT_EQ(run_job(mounted + shell(fmt::format("echo here > {}; mkdir ~/.cache; "
                                                "echo x > ~/.cache/x; echo x > /tmp/x",
                                                own_file("by-own-path"))))
                .err,
            "");
  EXPECT_EQ(read(own_file("by-own-path")), "here\n");

  const Ran ran = run_job(mounted + shell("echo home > ~/m; mkdir /out; touch /out/done; "
                                          "echo changed > /version; echo x > /tmp/x"));
  EXPECT_THAT(ran.err, HasSubstr("job 2 has left files"));
  EXPECT_THAT(lines_of(must_run(as_user({"fetch", "--list", "2"}))),
              ElementsAre(::testing::EndsWith("/m"), ::testing::EndsWith(" @image/out/done"),
                          ::testing::EndsWith(" @image/version")));
  must_run(as_user({"fetch", "2"}));
  EXPECT_EQ(read(own_file("job-2/@image/version")), "changed\n");

  write(own_file("staged"), "");
  must_run(as_user(Words{"run", "--copy", "staged"} + image() +
                   shell("mkdir @image; echo own > @image/own; echo changed > /version")));
  must_run(as_user({"fetch", "3"}));
  EXPECT_EQ(read(own_file("job-3/@image/own")), "own\n");
  EXPECT_EQ(read(own_file("job-3/@image/version")), "changed\n");
}

TEST_F(InImage, AProgramBehindAShellHasItsGracePeriod) {
  cluster_.up({"--cpus", "2"});
  const std::string job = submit(
      image() +
      shell("sh -c \"trap 'sleep 1; echo saved; exit' TERM; sleep 600 & echo waits; wait\"; true"));
  await_output(job, "waits");
  cluster_.must({"cancel", job});
  cluster_.await(job, "cancelled");
  EXPECT_EQ(cluster_.must({"logs", job}), "waits\nsaved\n");
}

TEST_F(InImage, ArchivesAreUnpackedOnceUntilTheyChangeOrGoUnused) {
  cluster_.up({"--cpus", "4"});
  export_to("docker-archive:" + cluster_.file("docker.tar") + ":localhost/bb:v1");
  export_to("oci-archive:" + cluster_.file("oci.tar"));
  const auto version_in = [&](const std::string& name) {
    return output_of({"--image", name, "--", "cat", "/version"});
  };
  cluster_.await(submit({"--array", "0-3", "--image", cluster_.file("docker.tar"), "--", "true"}),
                 "succeeded");
  EXPECT_THAT(cached(), SizeIs(1));
  EXPECT_THAT(version_in(cluster_.file("oci.tar")), ElementsAre("first"));
  EXPECT_THAT(version_in("oci:layout:v1"), ElementsAre("first"));
  must_run({"sh", "-ec", R"(cd "$0"; echo second > version
    umoci insert --rootless --image layout:v1 version /version; chmod -R a+rX layout)",
            cluster_.file("")});
  EXPECT_THAT(version_in("oci:layout:v1"), ElementsAre("second"));

  expect_failure({"--image", cluster_.file("version"), "--", "true"}, 125, "neither a Docker nor");
  expect_failure({"--image", "oci:" + cluster_.file("absent"), "--", "true"}, 125,
                 "absent: No such file");
  EXPECT_THAT(cached(), SizeIs(4));

  const std::string job = submit(Words{"--image", "oci:layout:v1"} +
                                 shell(fmt::format("echo waits; {}; cat /version", kAwaitGo)));
  await_output(job, "waits");
  cluster_.configure("node-1", "container_images", "{keep_unused: 1s}");
  eventually("only the image in use is left", [&] { return cached().size() == 1; });
  write(cluster_.file("go"), "");
  EXPECT_EQ(cluster_.must({"logs", "-f", job}), "waits\nsecond\n");
}

class FromRegistry : public InImage {
 protected:
  void SetUp() override {
    InImage::SetUp();
    if (IsSkipped()) return;
    const std::string server = native::find_program(
        "docker-registry", fmt::format("{}:{}", kToolPath, program("../tools/usr/bin")));
    if (server.empty()) GTEST_SKIP() << "needs docker-registry";
    write(cluster_.file("registry.yaml"),
          fmt::format("version: 0.1\nstorage: {{filesystem: {{rootdirectory: {}}}}}\n"
                      "http: {{addr: '{}'}}\n",
                      cluster_.file("registry"), address_));
    registry_ =
        std::make_unique<Background>(Words{server, "serve", cluster_.file("registry.yaml")});
    eventually("the registry listens", [&] { return contains(registry_->err(), "listening on"); });
    export_to("docker://" + name_);
  }

  const std::string address_ = fmt::format("127.0.0.1:{}", Listener().port());
  const std::string name_ = address_ + "/team/bb:v1";
  std::unique_ptr<Background> registry_;
};

TEST_F(FromRegistry, ATagIsResolvedOnceForEachJob) {
  cluster_.up({"--nodes", "2", "--cpus", "1"});
  const std::string sweep = submit(Words{"--image", name_, "--array", "0-3"} +
                                   shell(fmt::format("echo is-$FROM_IMAGE; {}", kAwaitGo)));
  await_output(sweep, "is-yes\nis-yes\n");
  must_run({"umoci", "config", "--image", cluster_.file("layout:v1"), "--config.env",
            "FROM_IMAGE=moved"});
  export_to("docker://" + name_);
  write(cluster_.file("go"), "");
  const Json first = cluster_.await(sweep, "succeeded")["image_digest"];
  EXPECT_EQ(cluster_.must({"logs", sweep}), "is-yes\nis-yes\nis-yes\nis-yes\n");

  const std::string next = submit(Words{"--image", name_} + shell("echo $FROM_IMAGE"));
  const std::string second = cluster_.await(next, "succeeded")["image_digest"];
  EXPECT_EQ(cluster_.must({"logs", next}), "moved\n");
  EXPECT_NE(first, second);
  EXPECT_THAT(cluster_.must({"show", next}), HasSubstr(second));
}

TEST_F(FromRegistry, APullShowsAndOutlivesTheNodeManagerAndACancelledOne) {
  cluster_.up({"--cpus", "4"});
  expect_failure({"--image", address_ + "/team/absent", "--", "true"}, 125, "manifest unknown");

  std::optional<Paused> stalled(registry_->pid());
  const Words job{"--image", name_, "--", "cat", "/version"};
  const auto await_pull = [&](const std::string& id) {
    eventually("it pulls", [&] {
      return contains(cluster_.must({"why", id}), "pulling " + name_);
    });
    return id;
  };
  const std::string first = await_pull(submit(job));
  const std::string second = await_pull(submit(job));
  cluster_.must({"cancel", first});
  cluster_.await(first, "cancelled");
  cluster_.kill("node-1");
  cluster_.up();
  await_pull(second);
  stalled.reset();
  EXPECT_EQ(cluster_.await(second, "succeeded")["attempts"].size(), 1U);
  EXPECT_EQ(cluster_.must({"logs", second}), "first\n");
  EXPECT_THAT(cached(), SizeIs(1));

  const std::string held = submit(Words{"--image", "docker://" + name_} +
                                  shell(fmt::format("echo waits; {}", kAwaitGo)));
  await_output(held, "waits");
  eventually("its reason is gone once it runs", [&] {
    return !contains(cluster_.must({"why", held}), name_);
  });
  kill_and_wait(registry_->pid());
  EXPECT_THAT(output_of(job), ElementsAre("first"));
}

/// Docker's own client, and a mock of the engine that refuses old versions of the API.
class FromDocker : public FromRegistry {
 protected:
  void SetUp() override {
    FromRegistry::SetUp();
    if (IsSkipped()) return;
    if (native::find_program("docker", kToolPath).empty()) GTEST_SKIP() << "needs Docker's client";
    must_run({"umoci", "config", "--image", cluster_.file("layout:v1"), "--config.env",
              "FROM_IMAGE=docker"});
    export_to("oci:" + cluster_.file("in-docker:v1"));
    engine_ = std::make_unique<Background>(
        Words{"python3", in_checkout("tests/cluster/mock_docker.py"), cluster_.file("docker.sock"),
              cluster_.file("in-docker"), name_});
    eventually("the mock listens", [&] { return contains(engine_->out(), "listening"); });
    cluster_.up({"--cpus", "2"});
  }

  [[nodiscard]] Words job(const std::string& name) const {
    return Words{"--env", "DOCKER_HOST=unix://" + cluster_.file("docker.sock"), "--image", name} +
           shell("echo $FROM_IMAGE; cat /version");
  }

  std::unique_ptr<Background> engine_;
};

TEST_F(FromDocker, AnImageInTheStoreIsSavedOnce) {
  for (int turn = 0; turn < 2; ++turn)
    EXPECT_THAT(output_of(job(name_)), ElementsAre("docker", "first"));
  EXPECT_THAT(lines_of(engine_->out()), ElementsAre("listening", "saved"));
  EXPECT_THAT(output_of(job("docker-daemon:" + name_)), ElementsAre("docker", "first"));
  expect_failure(job("docker-daemon:absent"), 125, "No such image");
}

TEST_F(FromDocker, AStoreThatCannotGiveTheImageDoesNotHideTheRegistry) {
  fs::remove_all(cluster_.file("in-docker/blobs"));
  const Ran ran = run_job(job(name_));
  EXPECT_EQ(ran.out, "yes\nfirst\n");
  EXPECT_THAT(ran.err, HasSubstr("comes from its registry, since docker-daemon:"));
  registry_.reset();
  fs::remove_all(cluster_.file(fmt::format("node-1.work/images/{}", user())));
  expect_failure(job(name_), 125, "the store is damaged; and from its registry: ");
}

TEST_F(InImage, AGangOnANodeSharesItsCardsItsSharedMemoryAndInfiniBand) {
  BERTH_NEEDS_ROOT();
  // The daemons get a /dev of their own, with a stand-in for an adapter.
  must_run(Words{"unshare", "--mount", "sh", "-ec",
                 R"(cd "$0"; mkdir own-dev; mount -t tmpfs none own-dev
      cp -a /dev/null /dev/zero /dev/full /dev/*random /dev/tty /dev/fd /dev/std* own-dev
      mkdir own-dev/shm own-dev/infiniband; mknod -m 666 own-dev/infiniband/uverbs0 c 127 0
      mount --move own-dev /dev; ulimit -S -l 64; exec "$@")",
                 cluster_.file("")} +
           cluster_.cli() +
           Words{"up", "--dir", cluster_.file(""), "--demo-gpus", "3", "--cpus", "4"});
  const std::string script = fmt::format(
      "try() {{ {}; }}; touch /dev/shm/$RANK; until [ -e /dev/shm/$((1 - RANK)) ]; do usleep 9000; "
      "done; IFS=,; echo $(try $BERTH_DEVICE_PATHS $BERTH_PEER_DEVICE_PATHS | wc -l) "
      "$(try /dev/infiniband/*) $(ulimit -l) $NODE_RANK $BERTH_CPUS",
      kTryDevices);
  // With no working folder, the device files are only where berth-image puts them.
  const std::string job =
      lines_of(
          must_run(as_user(Words{"train", "--framework", "pytorch", "--num_workers", "2", "--gpu",
                                 "1", "--working-dir", "/", "--checkpoint_path", "/tmp"} +
                           image() + shell(script))))
          .at(0);
  cluster_.await(job, "succeeded");
  const std::string limit = lines_of(cluster_.must(Words{"run"} + shell("ulimit -l"))).at(0);
  EXPECT_NE(limit, "64");
  EXPECT_THAT(cluster_.must({"logs", job, "--task", "worker-0"}),
              ::testing::StartsWith(fmt::format("2 uverbs0 {} 1 ", limit)));
}

TEST_F(InImage, ANodeWithAnOldCrunOrKernelRunsNone) {
  fs::create_directory(cluster_.file("tools"));
  for (const std::string tool : {"skopeo", "umoci"})
    fs::create_symlink(native::find_program(tool, kToolPath), cluster_.file("tools/" + tool));
  const auto complaint_of = [&](const std::string& version) {
    write(cluster_.file("tools/crun"), "#!/bin/sh\necho " + version + "\necho spec: 1.0.0\n");
    ::chmod(cluster_.file("tools/crun").c_str(), 0755);
    const auto supported = native::check_image_support(cluster_.file("tools"));
    return supported ? "" : supported.error().message;
  };
  for (const std::string version : {"1.4", "1.14.1", "2.0", "1.8.7.0.0.0.1-abc"})
    EXPECT_EQ(complaint_of("crun version " + version), "");
  for (const std::string version : {"1.3", "0.21", "UNKNOWN", "0.17"})
    EXPECT_THAT(complaint_of("crun version " + version), HasSubstr("read-only mounts writable"));
  cluster_.up({"--cpus", "2"});
  cluster_.configure("node-1", "container_images", "{tool_dirs: tools}");
  EXPECT_THAT(cluster_.json({"nodes"})[0]["why_no_images"].get<std::string>(),
              HasSubstr("is version 0.17"));
  EXPECT_THAT(complaint_of("runc"), HasSubstr("does not tell its version"));

  const Ran old = run(Words{"setarch", "--uname-2.6"} + cluster_.cli() +
                      Words{"doctor", "--node-config", "node-1.yaml"});
  EXPECT_EQ(old.exit_code, 1);
  EXPECT_THAT(old.out, HasSubstr("and jobs need 5.11 or later"));
  EXPECT_THAT(old.out, HasSubstr("and images need 5.12 or later"));
}

TEST_F(InImage, TheReasonForAFailedPullIsKeptWhileTheNodeManagerIsDead) {
  cluster_.up({"--cpus", "2"});
  std::optional<Listener> silent(std::in_place);
  const std::string job =
      submit({"--image", fmt::format("127.0.0.1:{}/bb", silent->port()), "--", "true"});
  eventually("it pulls", [&] { return contains(cluster_.must({"why", job}), "pulling"); });
  cluster_.kill("node-1");
  silent.reset();
  eventually("it has given up",
             [&] { return exists(cluster_.file("node-1/containers/" + job + ".0.0.1/exit")); });
  cluster_.up();
  EXPECT_EQ(cluster_.await(job, "failed")["exit_code"], 125);
  EXPECT_THAT(cluster_.must({"why", job}), HasSubstr("cannot get the image"));
}

TEST_F(InImage, ANameIsLookedForInTheUsersPodmanStore) {
  BERTH_NEEDS_ROOT();
  cluster_.up({"--cpus", "2"});
  const Words job{"--image", "localhost/bb:v1", "--", "cat", "/version"};
  expect_failure(job, 125, "in neither a podman nor a docker store");
  // The account has no home, so this is what the tools get for one.
  const std::string home = cluster_.file(fmt::format("node-1.work/images/{}/.home", kNobody));
  must_run({"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "unshare", "-rm", "env",
            "-i", "-C", home, "PATH=/usr/bin", "HOME=" + home, "XDG_RUNTIME_DIR=" + home,
            "_CONTAINERS_USERNS_CONFIGURED=done", "_CONTAINERS_ROOTLESS_UID=65534", "skopeo",
            "copy", "oci:" + cluster_.file("layout:v1"), "containers-storage:localhost/bb:v1"});
  EXPECT_THAT(output_of(job), ElementsAre("first"));
}

TEST_F(InImage, ANodeSaysWhatItLacks) {
  fs::create_directory(cluster_.file("tools"));
  for (const std::string tool : {"crun", "skopeo", "umoci"})
    fs::create_symlink(native::find_program(tool, kToolPath), cluster_.file("tools/" + tool));
  cluster_.up({"--cpus", "2"});
  cluster_.configure("node-1", "container_images", "{tool_dirs: tools}");
  EXPECT_EQ(cluster_.json({"nodes"})[0]["runs_images"], true);
  fs::remove(cluster_.file("tools/crun"));
  const std::string job = submit(image() + shell("true"));
  eventually("it says so", [&] { return cluster_.json({"nodes"})[0]["runs_images"] == false; });
  cluster_.must({"run", "--", "true"});
  fs::create_symlink(native::find_program("crun", kToolPath), cluster_.file("tools/crun"));
  cluster_.await(job, "succeeded");

  fs::remove(cluster_.file("tools/crun"));
  cluster_.kill("node-1");
  cluster_.up();
  EXPECT_EQ(cluster_.json({"nodes"})[0]["runs_images"], false);
  EXPECT_THAT(cluster_.json({"nodes"})[0]["why_no_images"].get<std::string>(),
              HasSubstr("lacks crun"));
}

TEST_F(InImage, ANodeThatIsNotRootRunsThemWithTheUsersGroups) {
  BERTH_NEEDS_ROOT();
  const Cluster own(kNobody);
  install_into(own);
  Words up = own.cli() + Words{"up", "--dir", own.file(""), "--cpus", "2"};
  std::ranges::replace(up, std::string("--clear-groups"), std::string("--groups=4242"));
  must_run(up);
  write(own.file("file"), "staged\n");
  write(own.file("of-the-group"), "shared\n");
  ASSERT_EQ(::chown(own.file("of-the-group").c_str(), 0, 4242), 0);
  ::chmod(own.file("of-the-group").c_str(), 0040);
  const Ran ran = own.berth(Words{"run", "--copy", "file", "--mount", "of-the-group:/g"} + image() +
                            shell("cat file /version /g; mkdir -p a/b; chmod 0 a/b a; exit 4"));
  EXPECT_EQ(ran.exit_code, 4) << ran.err;
  EXPECT_EQ(ran.out, "staged\nfirst\nshared\n");
  eventually("its folder is gone", [&] {
    return fs::is_empty(own.file("node-1.work/tasks")) &&
           fs::is_empty(own.file("node-1.work/trash"));
  });
}

TEST_F(InImage, ACdiSpecGivesTheFilesOfTheJobsOwnDevice) {
  cluster_.up({"--demo-gpus", "2"});
  fs::create_directory(cluster_.file("cdi"));
  write(cluster_.file("libvendor.so"), "driver\n");
  write(cluster_.file("cdi/broken.yaml"), "devices: [{name: [");
  const auto device = [&](const std::string& name, const Words& nodes) {
    Json edits{{"env", Words{"CARD=" + name}}};
    for (const auto& node : nodes)
      edits["deviceNodes"].push_back(
          {{"path", "/dev/" + node}, {"hostPath", cluster_.file("devices/" + node)}});
    return Json{{"name", name}, {"containerEdits", edits}};
  };
  Json cdi{
      {"cdiVersion", "0.5.0"},
      {"kind", "example.org/gpu"},
      {"devices", {device("all", {"gpu0", "gpu1"}), device("0", {"gpu0"}), device("1", {"gpu1"})}}};
  cdi["containerEdits"]["mounts"].push_back({{"hostPath", cluster_.file("libvendor.so")},
                                             {"containerPath", "/usr/lib/libvendor.so"},
                                             {"options", {"ro", "bind"}}});
  cdi["containerEdits"]["hooks"].push_back({{"hookName", "createContainer"},
                                            {"path", "/bin/sh"},
                                            {"args", {"sh", "-c", "echo hooked > rootfs/hook"}}});
  write(cluster_.file("cdi/vendor.json"), cdi.dump(2));
  cluster_.configure("node-1", "container_images", "{cdi_dirs: cdi}");

  const Words look = shell("echo $CARD /dev/gpu*; cat /usr/lib/libvendor.so /hook; true");
  const Ran ran = run_job(image() + Words{"--gpu", "1"} + look);
  EXPECT_EQ(ran.out, "0 /dev/gpu0\ndriver\nhooked\n") << ran.err;
  EXPECT_THAT(ran.err, HasSubstr("broken.yaml is ignored"));
  EXPECT_THAT(output_of(image() + look), ElementsAre("/dev/gpu*"));
  // The hook does not read its input, which is a race with crun.
  cluster_.await(submit(image() + Words{"--gpu", "1", "--array", "0-19", "--", "true"}),
                 "succeeded");
}

// With a stand-in for NVML, and for what ldconfig lists on a machine that has the driver.
TEST_F(InImage, WithoutCdiAnNvidiaCardBringsTheDriversLibraries) {
  BERTH_NEEDS_ROOT();
  const NvidiaMachine machine(cluster_.file(""));
  machine.set({NvidiaMachine::card(0, 0)});
  machine.put("lib/libcuda.so.535", "64 bits\n");
  machine.put("tools/nvidia-smi", "#!/bin/sh\necho smi\n");
  machine.put("tools/ldconfig", fmt::format(R"(#!/bin/sh
echo '3 libs found in cache'
printf '\t%s\n' 'libcuda.so.1 (libc6) => {0}/outside' \
  'libcuda.so.1 (libc6,x86-64) => {0}/lib/libcuda.so.535' 'libm.so.6 (libc6,x86-64) => {0}/lib'
)",
                                            cluster_.file("")));
  must_run({"sh", "-ec", R"(cd "$0"; chmod -R a+rx lib tools; mkdir dev
    mknod -m666 dev/nvidia0 c 122 0; mknod -m666 dev/nvidiactl c 122 255)",
            cluster_.file("")});
  cluster_.up({"--demo-gpus", "1"});
  cluster_.configure("node-1", "lock_dir", ".");
  cluster_.configure("node-1", "container_images", "{cdi_dirs: [], tool_dirs: [tools, /usr/bin]}");
  cluster_.configure("node-1", "plugins",
                     "{nvidia: {library: nvml.so, device_dir: dev, proc_dir: proc, sys_dir: sys}}");
  EXPECT_THAT(output_of(image() + Words{"--gpu", "1"} +
                        shell(fmt::format("cat $LD_LIBRARY_PATH/*; nvidia-smi; set -- {}/*; {}",
                                          cluster_.file("dev"), kTryDevices))),
              ElementsAre("64 bits", "smi", "nvidia0", "nvidiactl"));

  // A driver in a folder of its own has its tool there, and what the host's path has may only be
  // a script that calls it.
  machine.put("bin/nvidia-smi", "#!/bin/sh\necho own\n");
  must_run({"chmod", "-R", "a+rx", cluster_.file("bin")});
  EXPECT_THAT(output_of(image() + Words{"--gpu", "1", "--", "nvidia-smi"}), ElementsAre("own"));
}

}  // namespace
}  // namespace berth::test
