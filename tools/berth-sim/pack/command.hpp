#pragma once

#include <cstdint>
#include <string>

#include "tools/berth-sim/pack/replay.hpp"

namespace berth::sim {

struct PackOptions {
  std::string nodes_file;
  std::string tasks_file;
  std::string policy{kPackPolicies[0]};
  std::uint64_t seed = 42;
  std::uint64_t runs = 1;
  bool json = false;
};

/// `berth-sim pack`. Prints the mean of the runs, and returns the exit code.
int run_pack(const PackOptions& options);

}  // namespace berth::sim
