#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "state/memory_store.hpp"
#include "tools/berth-sim/faults/world.hpp"

namespace berth::sim {

/// Holds the answers to ShowJob to promise 2: an answer shows nothing that is not durable, and
/// misses nothing that any client had been told before the request was made. A job's progress is
/// measured by the number of its newest event.
class AnswerChecker {
 public:
  /// A ShowJob, and what its answer has to have.
  struct Expectation {
    pb::ShowJob request;
    std::optional<std::uint64_t> acknowledged_events;  ///< Unset if nobody was told of the job.
  };

  explicit AnswerChecker(World& world) : world_(world) {}

  /// To be called when the request is made.
  [[nodiscard]] Expectation expect(const pb::ShowJob& request) const;

  /// `store` has what is durable at the time of the answer.
  void check(const Expectation& expected, const pb::Envelope& answer,
             const state::MemoryStore& store);

  /// To be called with the answer to every request.
  void note_answer(const pb::Envelope& answer);

  /// A restore is allowed to take back what was acknowledged.
  void note_restore() { acknowledged_events_.clear(); }

 private:
  World& world_;
  std::map<std::uint64_t, std::uint64_t> acknowledged_events_;  // By job.
};

}  // namespace berth::sim
