#include "core/node/container_result.hpp"

#include <gmock/gmock.h>

#include <csignal>

namespace berth::core {
namespace {

using ::testing::HasSubstr;
using Cause = ExitRecord::Cause;
using pb::ContainerResult;

void expect_result(const ContainerEnd& end, ContainerResult::Outcome outcome,
                   std::optional<int> code, const std::string& reason) {
  const ContainerResult result = result_of(end);
  SCOPED_TRACE(result.reason());
  EXPECT_EQ(result.outcome(), outcome);
  EXPECT_EQ(result.has_exit_code() ? std::optional(result.exit_code()) : std::nullopt, code);
  EXPECT_THAT(result.reason(), HasSubstr(reason));
  EXPECT_EQ(result.reason().empty(), reason.empty());
}

TEST(ContainerResult, SaysWhatTheShimSaw) {
  expect_result({{Cause::exited, 0}}, ContainerResult::EXITED, 0, "");
  expect_result({{Cause::exited, 3}}, ContainerResult::EXITED, 3, "exited with code 3");
  expect_result({{Cause::exited, 139, SIGSEGV}}, ContainerResult::EXITED, 139, "signal 11 (SEGV)");
  expect_result({{Cause::stopped, 0}}, ContainerResult::STOPPED, 0, "stopped");
  expect_result({{Cause::start_failed, 127, 0, "no x"}}, ContainerResult::START_FAILED, 127,
                "no x");
  expect_result({{Cause::refused, {}, 0, "no pipe"}}, ContainerResult::REFUSED, {}, "no pipe");
  expect_result({}, ContainerResult::UNKNOWN, {}, "its shim was killed");
}

TEST(ContainerResult, AJobThatWasCutShortDoesNotSucceed) {
  const Duration minute(60'000);
  expect_result({{Cause::timed_out, 0}, 0, minute}, ContainerResult::TIMED_OUT, 124, "limit of 1m");
  expect_result({{Cause::timed_out, 143}, 0, minute}, ContainerResult::TIMED_OUT, 143,
                "time limit");
  expect_result({{Cause::out_of_memory, 0}}, ContainerResult::OUT_OF_MEMORY, 137, "out of memory");
  expect_result({{Cause::out_of_memory, 143, SIGTERM}}, ContainerResult::OUT_OF_MEMORY, 137,
                "out of memory");
  expect_result({.exit = {Cause::stopped, 0}, .node_kill = NodeKill::disk}, ContainerResult::EXITED,
                137, "filled the node's disk");
}

TEST(ContainerResult, NamesTheMemoryThatRanOut) {
  ContainerEnd end{{Cause::out_of_memory, 137}};
  expect_result(end, ContainerResult::OUT_OF_MEMORY, 137, "ran out of unreserved memory");
  end.memory_limit = 32 * kMiB;
  expect_result(end, ContainerResult::OUT_OF_MEMORY, 137, "killed at its limit of 32M");
  end.exit.below_memory_limit = true;
  expect_result(end, ContainerResult::OUT_OF_MEMORY, 137, "the host ran out");
}

TEST(ContainerResult, TheNodesKillExplainsOnlyAFailure) {
  ContainerEnd end{.exit = {Cause::exited, 137, SIGKILL}, .node_kill = NodeKill::memory};
  expect_result(end, ContainerResult::OUT_OF_MEMORY, 137, "to make room for a reservation");
  end.node_kill = NodeKill::process_ids;
  expect_result(end, ContainerResult::EXITED, 137, "short of process ids");
  end.exit = {Cause::exited, 0};
  expect_result(end, ContainerResult::EXITED, 0, "");
}

TEST(ContainerResult, AnImagesFailureExplainsOnlyAFailedExit) {
  ContainerEnd end{.exit = {Cause::exited, 125}, .image_failure = "no such tag"};
  expect_result(end, ContainerResult::START_FAILED, 125, "no such tag");
  end.exit = {Cause::stopped, 143};
  expect_result(end, ContainerResult::STOPPED, 143, "stopped");
  end.exit = {Cause::exited, 0};
  expect_result(end, ContainerResult::EXITED, 0, "");
}

TEST(ContainerResult, GivesItsCauseAsData) {
  const auto cause = [](const ContainerEnd& end) { return result_of(end).end().cause(); };
  EXPECT_EQ(cause({{Cause::exited, 139}}), pb::End::EXITED);
  EXPECT_EQ(cause({{Cause::exited, 139, SIGSEGV}}), pb::End::SIGNALLED);
  EXPECT_EQ(cause({{Cause::timed_out, 0}}), pb::End::TIMED_OUT);
  EXPECT_EQ(cause({{Cause::out_of_memory, 137}}), pb::End::OUT_OF_MEMORY);
  EXPECT_EQ(cause({.exit = {Cause::exited, 137, SIGKILL}, .node_kill = NodeKill::process_ids}),
            pb::End::KILLED_BY_NODE);
  EXPECT_EQ(cause({}), pb::End::LOST);
}

TEST(ContainerResult, IsPlainIfItsReasonOnlyRepeatsTheExitCode) {
  const auto is_plain = [](const ExitRecord& exit) { return result_of({exit}).end().plain(); };
  EXPECT_TRUE(is_plain({Cause::exited, 139}));
  EXPECT_FALSE(is_plain({Cause::exited, 139, SIGSEGV}));
  EXPECT_FALSE(is_plain({.cause = Cause::exited, .code = 3, .killed = "train"}));
}

TEST(ContainerResult, ListsTheKillsBesideItsCause) {
  const ExitRecord exit{
      .cause = Cause::stopped, .code = 137, .killed = "train", .ran_out_of_memory = true};
  EXPECT_EQ(
      result_of({exit, kMiB}).killed(),
      "out of memory: killed at its limit of 1M; train outlasted the grace period, and had to "
      "be killed");
}

}  // namespace
}  // namespace berth::core
