#pragma once

#include <string>

namespace berth::tools {

/// Exactly one of the five repairs is chosen.
struct RepairOptions {
  std::string folder;
  bool rebuild_store = false;
  std::string release;  ///< A device's id.
  bool apply_rules = false;
  bool salvage = false;
  std::string restore;     ///< A backup's folder.
  std::string cluster_id;  ///< For a salvage that has lost it.
  bool yes = false;
};

/// Shows the plan and, once it is agreed to, saves the folder's records and carries it out. Returns
/// the exit code.
int repair(const RepairOptions& options);

}  // namespace berth::tools
