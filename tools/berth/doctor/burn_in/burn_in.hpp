#pragma once

// `berth doctor --burn-in`: real jobs on one node's free devices, which say what they can reach.

#include <string>

#include "tools/berth/doctor/findings.hpp"

namespace berth::tools::doctor {

struct BurnInOptions {
  std::string address;  ///< Empty: the usual cluster.
  std::string node;     ///< Empty: this host's, or else the only one with devices.
  std::string python;
};

/// Fails only if it finds no node to try. No job of it is left running.
Expected<Findings> burn_in(const BurnInOptions& options);

}  // namespace berth::tools::doctor
