#pragma once

#include <string>
#include <vector>

#include "config/daemon/daemon_config.hpp"
#include "core/node/node_actions.hpp"

namespace berth::host {

/// Runs the operator's prolog, epilog and health check. It holds no state, so any thread may use
/// it.
///
/// A script outlives a node manager that is killed, but not its own time limit. The next script for
/// the same job, or the next health check, waits for it.
class ScriptRunner {
 public:
  explicit ScriptRunner(const config::NodeConfig& config);

  /// Fails if one of the scripts is not a file that can be run.
  [[nodiscard]] Expected<> check() const;

  /// Blocks until the script has ended. An error has the script's last words, and reads on from its
  /// name, as in "exited with 1: /scratch is not mounted".
  [[nodiscard]] Expected<> run(const core::RunScript& request) const;

 private:
  [[nodiscard]] const config::Script& script_of(core::RunScript::Kind kind) const;
  [[nodiscard]] std::vector<std::string> environment_for(const core::RunScript& request) const;

  config::ScriptsConfig scripts_;
  std::string node_;
  std::string lock_file_;
};

}  // namespace berth::host
