// FPGA images, on stand-in cards.

#include <fmt/format.h>
#include <sys/stat.h>

#include <csignal>
#include <filesystem>

#include "tests/cluster/cluster.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;
using ::testing::UnorderedElementsAre;

/// Stands in for a vendor's tool. It notes the card and the image's content, and waits while the
/// file `slow` exists.
const char* const kProgrammer = R"sh(#!/bin/sh
cd "$(dirname "$0")"
echo "$1 $(cat "$2")" >> loads
while [ -e slow ]; do sleep 0.02; done
if grep -q broken "$2"; then echo 'Error: made for another board' >&2; exit 3; fi
)sh";

class Bitstreams : public ::testing::Test {
 protected:
  void SetUp() override {
    write(cluster_.file("programmer"), kProgrammer);
    ::chmod(cluster_.file("programmer").c_str(), 0755);
    for (const std::string name : {"matrix", "fft", "broken"})
      write(cluster_.file(name + ".aocx"), name);
  }

  void TearDown() override { fs::remove(cluster_.file("slow")); }

  /// Each node has two cards, which the programmer loads. `keys` are further lines for each node.
  void start(int nodes = 1, const std::string& keys = "") {
    cluster_.up({"--demo-fpgas", "2", "--nodes", std::to_string(nodes), "--cpus", "4"});
    for (int node = 1; node <= nodes; ++node) {
      const auto name = fmt::format("node-{}", node);
      const auto file = cluster_.file(name + ".yaml");
      write(file, keys + read(file) + "    program: programmer\n");
      cluster_.kill(name);
    }
    cluster_.up();
  }

  /// Runs a job with the image, and returns its card.
  std::string card_for(const std::string& image) {
    const auto job = cluster_.submit({"--fpga", "1", "--bitstream", image, "--", "true"});
    return cluster_.await(job, "succeeded")["devices"][0]["id"];
  }

  [[nodiscard]] Words loads() const { return lines_of(read(cluster_.file("loads"))); }
  [[nodiscard]] Json image_on(const std::string& card) const {
    return cluster_.device(card)["image"];
  }
  [[nodiscard]] std::string sha256_of(const std::string& name) const {
    return run({"sha256sum", cluster_.file(name)}).out.substr(0, 64);
  }

  Cluster cluster_;
};

TEST_F(Bitstreams, TheDemosCardIsProgrammedBeforeTheJobAndNotASecondTime) {
  cluster_.up({"--demo-fpgas", "2"});
  const std::string loaded = cluster_.file("node-1/device-work/fpga0.loaded");
  EXPECT_EQ(
      cluster_.must({"run", "--fpga", "1", "--bitstream", "matrix.aocx", "--", "cat", loaded}),
      "matrix");
  EXPECT_EQ(image_on("fpga0"), sha256_of("matrix.aocx"));
  EXPECT_THAT(cluster_.must({"devices"}),
              HasSubstr(fmt::format("matrix.aocx ({:.8})", sha256_of("matrix.aocx"))));

  fs::remove(loaded);
  EXPECT_EQ(card_for("matrix.aocx"), "fpga0");
  EXPECT_THAT(native::list_folder(cluster_.file("node-1/device-work")), IsEmpty());
}

TEST_F(Bitstreams, AJobGoesToTheNodeAndTheCardThatHoldItsImage) {
  start(2);
  const auto blocker = cluster_.submit_held({"--fpga", "2"});
  cluster_.await(blocker, "running");
  EXPECT_EQ(card_for("fft.aocx"), "fpga2");
  EXPECT_EQ(card_for("matrix.aocx"), "fpga3");
  cluster_.release(blocker, 0);
  cluster_.await(blocker, "succeeded");

  fs::copy_file(cluster_.file("matrix.aocx"), cluster_.file("renamed.aocx"));
  cluster_.kill("scheduler");
  cluster_.up();
  EXPECT_EQ(card_for("renamed.aocx"), "fpga3");
  EXPECT_EQ(card_for("fft.aocx"), "fpga2");
  EXPECT_THAT(loads(), ElementsAre("fpga2 fft", "fpga3 matrix"));

  write(cluster_.file("fft.aocx"), "rebuilt");
  const std::string card = card_for("fft.aocx");
  EXPECT_EQ(loads().back(), card + " rebuilt");
}

TEST_F(Bitstreams, SurviveARestartAndAreForgottenAtAReboot) {
  start();
  card_for("matrix.aocx");
  cluster_.kill("node-1");
  cluster_.up();
  EXPECT_EQ(image_on("fpga0"), sha256_of("matrix.aocx"));
  card_for("matrix.aocx");
  EXPECT_THAT(loads(), SizeIs(1));

  cluster_.kill("node-1");
  edit_records(cluster_.file("node-1"), [](pb::Record& record) {
    if (record.has_inventory()) record.mutable_inventory()->set_boot_id("earlier");
  });
  cluster_.up();
  EXPECT_EQ(image_on("fpga0"), nullptr);
  card_for("matrix.aocx");
  EXPECT_THAT(loads(), SizeIs(2));
}

TEST_F(Bitstreams, ACrashBeforeTheHashIsStoredLeavesTheImageUnknown) {
  start();
  cluster_.must({"drain", "node-1", "--device", "fpga1"});
  card_for("fft.aocx");
  cluster_.kill("node-1");
  Background doomed({"env", "BERTH_CRASH_AT=card-programmed", cluster_.file("bin/berth-node"),
                     "--config", cluster_.file("node-1.yaml")});
  const auto job = cluster_.submit(
      {"--fpga", "1", "--bitstream", "matrix.aocx", "--", "sh", "-c", "echo once >> starts"});
  ASSERT_EQ(doomed.wait(), 128 + SIGKILL) << doomed.err();
  Words stored;
  edit_records(cluster_.file("node-1"), [&](const pb::Record& record) {
    for (const auto& card : record.inventory().states()) stored.push_back(card.bitstream_sha256());
  });
  EXPECT_THAT(stored, ElementsAre(""));

  write(cluster_.file("slow"), "");
  cluster_.up();
  eventually("it is programmed again", [&] { return loads().size() == 3; });
  EXPECT_EQ(image_on("fpga0"), nullptr);
  fs::remove(cluster_.file("slow"));
  cluster_.await(job, "succeeded");
  EXPECT_THAT(loads(), ElementsAre("fpga0 fft", "fpga0 matrix", "fpga0 matrix"));
  EXPECT_EQ(read(cluster_.file("starts")), "once\n");
}

TEST_F(Bitstreams, ACardIsWithheldWhileAToolFromBeforeARestartStillWritesIt) {
  start();
  cluster_.must({"drain", "node-1", "--device", "fpga1"});
  write(cluster_.file("slow"), "");
  const auto job = cluster_.submit({"--fpga", "1", "--bitstream", "matrix.aocx", "--", "true"});
  eventually("the tool runs", [&] { return !loads().empty(); });
  cluster_.kill("node-1");
  cluster_.up();
  EXPECT_THAT(cluster_.device("fpga0")["reason"], HasSubstr("still at work"));
  EXPECT_THAT(loads(), SizeIs(1));
  fs::remove(cluster_.file("slow"));
  cluster_.await(job, "succeeded");
  EXPECT_THAT(loads(), SizeIs(2));
}

TEST_F(Bitstreams, AnIdIsLookedUpInTheLibraryAndThenInTheJobsFolder) {
  fs::create_directory(cluster_.file("library"));
  write(cluster_.file("library/Matrix.aocx"), "shelved");
  start(1, "image_library: library\n");
  cluster_.must({"run", "--fpga", "1", "-e", "REQUESTED_FPGA_IP_ID=matrix", "--", "true"});
  cluster_.must({"run", "--fpga", "1", "-e", "REQUESTED_FPGA_IP_ID=fft", "--", "true"});
  EXPECT_EQ(card_for("fft"), "fpga1");
  EXPECT_EQ(card_for("matrix"), "fpga0");
  EXPECT_THAT(loads(), ElementsAre("fpga0 shelved", "fpga1 fft"));
  expect_refusal(cluster_.berth({"run", "--fpga", "1", "--bitstream", "mat", "--", "true"}), 125,
                 "the bitstream mat is not in the node's image_library");
}

TEST_F(Bitstreams, AFileIsReadWithItsSubmittersRights) {
  BERTH_NEEDS_ROOT();
  start();
  const auto run_with = [&](const std::string& image) {
    return run(cluster_.cli(kNobody) +
               Words{"run", "--fpga", "1", "--bitstream", image, "--", "true"});
  };
  ::chmod(cluster_.file("fft.aocx").c_str(), 0640);
  fs::create_symlink("fft.aocx", cluster_.file("link"));
  ::mkfifo(cluster_.file("pipe").c_str(), 0666);
  write(cluster_.file("empty"), "");
  for (const auto& [image, cause] : {std::pair("./fft.aocx", "Permission denied"),
                                     {"./link", "Permission denied"},
                                     {"./pipe", "not a plain file"},
                                     {"./empty", "it is empty"},
                                     {"./absent", "No such file"}}) {
    expect_refusal(run_with(image), 125, cause);
  }
  EXPECT_THAT(loads(), IsEmpty());
  EXPECT_EQ(run_with("matrix.aocx").exit_code, 0);
}

TEST_F(Bitstreams, CardsAreProgrammedSideBySideWhileOtherJobsRun) {
  start();
  write(cluster_.file("slow"), "");
  const auto job =
      cluster_.submit({"--fpga", "2", "--bitstream", "matrix.aocx", "--", "touch", "ran"});
  eventually("both tools run", [&] { return loads().size() == 2; });
  EXPECT_THAT(loads(), UnorderedElementsAre("fpga0 matrix", "fpga1 matrix"));
  EXPECT_EQ(cluster_.must({"run", "--", "echo", "meanwhile"}), "meanwhile\n");
  const auto names_both = AllOf(HasSubstr("programming fpga0"), HasSubstr("programming fpga1"));
  EXPECT_THAT(cluster_.show(job)["tasks"][0]["reason"], names_both);
  EXPECT_THAT(cluster_.must({"why", job}), names_both);
  EXPECT_FALSE(exists(cluster_.file("ran")));
  const Ran inspected = run({program("recover-inspect"), cluster_.file("node-1")});
  EXPECT_EQ(inspected.exit_code, 0);
  EXPECT_THAT(inspected.out, HasSubstr("at work on the devices of container 1.0.0.1"));
  fs::remove(cluster_.file("slow"));
  EXPECT_EQ(cluster_.await(job, "succeeded")["reason"], "");
}

TEST_F(Bitstreams, AFailureOrTheTimeLimitFailsTheAttemptAndLeavesTheCardInService) {
  start(1, "prepare_timeout: 2s\n");
  const auto run_with = [&](const std::string& image) {
    return cluster_.berth({"run", "--fpga", "2", "--bitstream", image, "--", "echo", "ran"});
  };
  EXPECT_EQ(run_with("matrix.aocx").out, "ran\n");
  expect_refusal(run_with("broken.aocx"), 125,
                 "programmer exited with 3: Error: made for another board");
  EXPECT_EQ(image_on("fpga0"), nullptr);

  write(cluster_.file("slow"), "");
  expect_refusal(run_with("fft.aocx"), 125, "programmer did not finish in 2s");
  fs::remove(cluster_.file("slow"));
  EXPECT_EQ(run_with("matrix.aocx").out, "ran\n");
}

TEST_F(Bitstreams, ACardThatNoLongerTakesAnImageThatItHasTakenIsAtFault) {
  start(1, "prepare_timeout: 1s\n");
  const Words both{"--fpga", "2", "--bitstream"};
  for (const char* image : {"matrix.aocx", "fft.aocx"})
    cluster_.must(Words{"run"} + both + Words{image, "--", "true"});
  write(cluster_.file("slow"), "");
  const std::string job = cluster_.submit(both + Words{"matrix.aocx", "--", "true"});
  eventually("the card is withheld", [&] { return cluster_.device("fpga0")["healthy"] == false; });
  fs::remove(cluster_.file("slow"));
  EXPECT_EQ(cluster_.await(job, "succeeded")["bitstream_sha256"], sha256_of("matrix.aocx"));
}

TEST_F(Bitstreams, ACardIsProgrammedAgainForAnotherUser) {
  BERTH_NEEDS_ROOT();
  start();
  const Words job{"run", "--fpga", "2", "--bitstream", "matrix.aocx", "--", "true"};
  cluster_.must(job);
  cluster_.must(job);
  EXPECT_THAT(loads(), SizeIs(2));
  EXPECT_EQ(run(cluster_.cli(kNobody) + job).exit_code, 0);
  EXPECT_THAT(loads(), SizeIs(4));
}

}  // namespace
}  // namespace berth::test
