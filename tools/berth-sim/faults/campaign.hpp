#pragma once

#include <map>

#include "tools/berth-sim/faults/simulation.hpp"

namespace berth::sim {

struct Campaign {
  std::uint64_t first_seed = 1;
  std::uint64_t seeds = 1;
  std::uint32_t threads = 1;
  Bug bug = Bug::none;
  bool trace = false;  ///< This is meant for a single seed.
};

struct Summary {
  Tally tally;
  std::uint64_t failed_seeds = 0;
  std::map<int, std::uint64_t> seeds_by_promise;  ///< How many seeds broke each promise.
  /// The lowest few seeds that failed.
  std::map<std::uint64_t, std::vector<core::Breach>> failures;
  std::string trace;
};

/// The summary does not depend on the number of threads.
Summary run_campaign(const Campaign& campaign);

}  // namespace berth::sim
