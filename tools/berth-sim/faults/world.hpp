#pragma once

#include <fmt/format.h>

#include <functional>
#include <limits>
#include <map>
#include <random>
#include <set>

#include "core/model/step.hpp"
#include "tools/berth-sim/faults/simulation.hpp"

namespace berth::sim {

using namespace std::chrono_literals;

inline constexpr Duration kLostAfter = 20s;
inline constexpr std::int64_t kForever = std::numeric_limits<std::int64_t>::max();

/// What all parts of a simulation share: the clock, the random numbers, and the record of what
/// happened.
class World {
 public:
  World(std::uint64_t seed, Bug bug, bool trace) : random_(seed), bug_(bug), tracing_(trace) {}

  [[nodiscard]] bool planted(Bug bug) const { return bug_ == bug; }

  // ---- Time ----

  [[nodiscard]] std::int64_t now() const { return now_; }

  /// Events that are due together happen in the order in which they were planned.
  void after(Duration delay, std::function<void()> event) {
    events_.emplace(now_ + delay.count(), std::move(event));
  }

  void run_for(Duration time) {
    const std::int64_t end = now_ + time.count();
    while (!events_.empty() && events_.begin()->first <= end) {
      const auto event = events_.extract(events_.begin());
      now_ = event.key();
      event.mapped()();
    }
    now_ = end;
  }

  // ---- Random numbers, without the standard distributions, which differ by library ----

  std::uint32_t below(std::size_t bound) { return static_cast<std::uint32_t>(random_() % bound); }
  bool one_in(std::size_t n) { return below(n) == 0; }
  Duration up_to(Duration most) { return Duration(1 + below(most.count())); }

  /// A latency is mostly short, and now and then long enough for much else to happen first.
  Duration latency() { return up_to(one_in(8) ? 300ms : 10ms); }

  template <class Range>
  auto& pick(Range& range) {
    return *std::next(std::begin(range), below(std::size(range)));
  }

  // ---- The record ----

  [[nodiscard]] bool tracing() const { return tracing_; }

  void trace(std::string_view who, std::string_view text) {
    if (tracing_) outcome.trace += fmt::format("{:7} {:9} {}\n", now_, who, text);
  }

  void note(core::Incident incident) {
    if (incident.when.to == 0) incident.when = {now_, now_};
    seen.incidents.push_back(std::move(incident));
  }

  /// Counts the recovery that a line of a daemon's log tells of, if any.
  void log(std::string_view who, const core::Log& entry);

  core::Observations seen{.lost_after = kLostAfter};
  Outcome outcome;
  std::set<std::pair<std::string, std::uint32_t>> gangs;  ///< The request and group of each gang.

 private:
  std::mt19937_64 random_;
  Bug bug_;
  bool tracing_;
  std::int64_t now_ = 1;  // The stores take 0 for no time at all.
  std::multimap<std::int64_t, std::function<void()>> events_;
};

}  // namespace berth::sim
