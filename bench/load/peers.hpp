#pragma once

// The simulated nodes and users. Both speak the real protocol, and neither runs or stores anything.

#include <deque>
#include <map>
#include <optional>
#include <random>

#include "bench/load/wire.hpp"
#include "core/model/link.hpp"

namespace berth::load {

class SimulatedNode;

struct Totals {
  std::uint64_t online = 0;
  std::uint64_t requested = 0;  ///< Submissions that were sent.
  std::uint64_t submitted = 0;  ///< Those that were acknowledged.
  std::uint64_t started = 0;
  std::uint64_t ended = 0;
  std::uint64_t stored = 0;  ///< Results that were acknowledged.
  std::uint64_t newest_job = 0;
  std::string refusal;
  /// In the order of their starts. Some may have been stopped since.
  std::deque<std::pair<SimulatedNode*, core::ContainerId>> running;
};

class SimulatedNode final : public Wire {
 public:
  SimulatedNode(Wires& wires, Totals& totals, std::uint32_t number, std::uint32_t gpus);

  void beat();
  void end(core::ContainerId id, pb::ContainerResult::Outcome outcome);
  /// For the count of those online.
  void note_disconnection();

 private:
  void on_connected() override;
  void on_message(const pb::Envelope& envelope) override;
  void say(pb::Envelope envelope);
  void report(const pb::ContainerReport& container);

  Totals& totals_;
  pb::NodeHello hello_;
  std::uint64_t epoch_;
  bool welcomed_ = false;
  std::optional<core::Link> link_;
  std::map<core::ContainerId, pb::ContainerReport> containers_;
};

/// One connection of one user, who submits jobs of mixed shapes to one queue.
class Submitter final : public Wire {
 public:
  Submitter(Wires& wires, Totals& totals, std::uint32_t seed, const std::string& queue,
            bool with_keys, std::uint32_t priorities);

  /// Returns whether it had room for another request.
  bool submit();

 private:
  void on_connected() override;
  void on_message(const pb::Envelope& envelope) override;

  Totals& totals_;
  std::mt19937_64 random_;
  std::uint32_t priorities_;
  pb::Envelope request_;
  std::string key_prefix_;
  std::map<std::uint64_t, std::string> unanswered_;  // Their frames.
  std::uint64_t last_request_ = 0;
};

}  // namespace berth::load
