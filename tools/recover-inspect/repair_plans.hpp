#pragma once

#include <functional>
#include <vector>

#include "base/failure.hpp"
#include "tools/recover-inspect/repair.hpp"

namespace berth::tools {

struct RepairPlan {
  std::vector<std::string> steps;  ///< None if there is nothing to do.
  std::vector<std::string> losses;
  std::string afterwards;
  std::function<Expected<>()> carry_out;
};

/// Changes nothing in the folder.
Expected<RepairPlan> plan_repair(const RepairOptions& options);

}  // namespace berth::tools
