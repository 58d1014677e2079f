#include "core/node/container_result.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <csignal>
#include <cstring>
#include <vector>

#include "base/text.hpp"

namespace berth::core {
namespace {

using Cause = ExitRecord::Cause;
using pb::ContainerResult;
using pb::End;

/// A job that answers its time limit by exiting with 0 gets this code, as under timeout(1).
constexpr int kTimedOutCode = 124;
/// A job that exits with 0 although a part of it was killed gets this code.
constexpr int kKilledCode = 128 + SIGKILL;

struct Verdict {
  ContainerResult::Outcome outcome;
  End::Cause cause;
  std::string reason;
  int code_in_place_of_zero = 0;
};

std::string out_of_memory_reason(const ContainerEnd& end) {
  if (end.memory_limit == 0)
    return "out of memory: a process was killed when the node ran out of unreserved memory";
  if (end.exit.below_memory_limit) {
    return "out of memory: a process was killed when the host ran out, below its limit of " +
           format_size(end.memory_limit);
  }
  return "out of memory: killed at its limit of " + format_size(end.memory_limit);
}

std::string exit_reason(const ExitRecord& exit) {
  if (exit.signal == 0)
    return exit.code == 0 ? "" : fmt::format("exited with code {}", exit.code.value_or(0));
  const char* name = sigabbrev_np(exit.signal);
  return fmt::format("killed by signal {} ({})", exit.signal, name != nullptr ? name : "real-time");
}

/// Says what else happened to the container's processes, beside the cause of its end.
std::string describe_kills(const ContainerEnd& end) {
  const ExitRecord& exit = end.exit;
  std::vector<std::string> clauses;
  if (exit.ran_out_of_memory && exit.cause != Cause::out_of_memory)
    clauses.push_back(out_of_memory_reason(end));
  if (!exit.killed.empty()) {
    clauses.push_back(fmt::format(
        exit.left_behind ? fmt::runtime("it left {} running, which had to be killed")
                         : fmt::runtime("{} outlasted the grace period, and had to be killed"),
        printable(exit.killed)));
  }
  return fmt::format("{}", fmt::join(clauses, "; "));
}

Verdict verdict_of_shim(const ContainerEnd& end) {
  const ExitRecord& exit = end.exit;
  switch (exit.cause) {
    case Cause::exited:
      if (end.image_failure && exit.code != 0)
        return {ContainerResult::START_FAILED, End::START_FAILED, printable(*end.image_failure)};
      return {ContainerResult::EXITED, exit.signal == 0 ? End::EXITED : End::SIGNALLED,
              exit_reason(exit)};
    case Cause::stopped:
      return {ContainerResult::STOPPED, End::CANCELLED, "stopped"};
    case Cause::timed_out:
      return {ContainerResult::TIMED_OUT, End::TIMED_OUT,
              "reached its time limit of " + format_duration(end.time_limit), kTimedOutCode};
    case Cause::out_of_memory:
      return {ContainerResult::OUT_OF_MEMORY, End::OUT_OF_MEMORY, out_of_memory_reason(end),
              kKilledCode};
    case Cause::refused:
      return {ContainerResult::REFUSED, End::REFUSED, exit.message};
    case Cause::start_failed:
      return {ContainerResult::START_FAILED, End::START_FAILED, exit.message};
    case Cause::unknown:
      break;
  }
  return {ContainerResult::UNKNOWN, End::LOST, "exit code unknown: its shim was killed"};
}

Verdict verdict_of(const ContainerEnd& end) {
  if (end.node_kill == NodeKill::disk) {
    return {
        ContainerResult::EXITED, End::KILLED_BY_NODE,
        "its files filled the node's disk, so it was stopped and what it wrote last was removed",
        kKilledCode};
  }
  Verdict verdict = verdict_of_shim(end);
  // A job that succeeded just before the node's kill has lost nothing to it.
  if (end.exit.code == 0) return verdict;
  if (end.node_kill == NodeKill::process_ids) {
    verdict.cause = End::KILLED_BY_NODE;
    verdict.reason =
        "it was killed because the node was short of process ids, and its user had the most";
  } else if (end.node_kill == NodeKill::memory) {
    verdict = {ContainerResult::OUT_OF_MEMORY, End::OUT_OF_MEMORY,
               "out of memory: killed to make room for a reservation, since it had none and its "
               "user had the most"};
  } else if (end.node_kill == NodeKill::shared_memory) {
    verdict = {ContainerResult::OUT_OF_MEMORY, End::OUT_OF_MEMORY,
               "out of memory: killed because its job's shared memory took memory that others had "
               "reserved"};
  }
  return verdict;
}

}  // namespace

ContainerResult result_of(const ContainerEnd& end) {
  Verdict verdict = verdict_of(end);
  ContainerResult result;
  result.set_outcome(verdict.outcome);
  result.set_reason(std::move(verdict.reason));
  result.set_killed(describe_kills(end));
  result.mutable_end()->set_cause(verdict.cause);
  result.mutable_end()->set_plain(verdict.cause == End::EXITED && !result.reason().empty() &&
                                  result.killed().empty());
  result.set_ended_at(end.exit.ended_wall_ms);
  if (end.exit.code)
    result.set_exit_code(*end.exit.code == 0 ? verdict.code_in_place_of_zero : *end.exit.code);
  else if (end.node_kill == NodeKill::disk)
    result.set_exit_code(kKilledCode);
  // The shim stops what outlives an out-of-memory kill. Whether a wrapper script gets that SIGTERM
  // or exits first is a matter of timing, and must not decide the exit code.
  if (result.outcome() == ContainerResult::OUT_OF_MEMORY && result.exit_code() == 128 + SIGTERM)
    result.set_exit_code(kKilledCode);
  return result;
}

void apply_memory_breach(const std::string& breach, ContainerResult& result) {
  if (breach.empty()) return;
  if (result.outcome() == ContainerResult::STOPPED) {
    result.set_outcome(ContainerResult::OUT_OF_MEMORY);
    result.mutable_end()->set_cause(End::OUT_OF_MEMORY);
    result.set_reason(breach);
    if (result.exit_code() == 0 || result.exit_code() == 128 + SIGTERM)
      result.set_exit_code(kKilledCode);
  } else if (result.outcome() == ContainerResult::TIMED_OUT) {
    // The order has cut its grace period short.
    result.set_killed(breach + (result.killed().empty() ? "" : "; ") + result.killed());
  }
}

}  // namespace berth::core
