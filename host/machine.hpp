#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "config/daemon/daemon_config.hpp"
#include "core/node/node.hpp"
#include "host/bitstreams.hpp"
#include "host/launcher.hpp"
#include "host/stager.hpp"
#include "host/witnesses.hpp"
#include "native/container/device_claims.hpp"
#include "native/sys/users.hpp"

namespace berth::host {

/// Carries out a node's effects on the real machine, and gathers evidence from it. It translates
/// between `core` and `native`, and decides nothing. Its calls block.
class Machine {
 public:
  /// The result of checking a container's device rules and cores. Both texts are empty if they were
  /// right.
  struct RuleCheck {
    core::ContainerId id;
    std::string fault;  ///< What was repaired.
    std::string error;  ///< Why the rules could not be enforced.
  };

  struct StartFailure {
    enum class Kind : std::uint8_t { of_node, of_job, not_now };
    std::string reason;
    Kind kind = Kind::of_node;
  };

  static Expected<Machine> open(const config::NodeConfig& config);

  [[nodiscard]] const std::string& state_dir() const { return state_dir_; }
  [[nodiscard]] const native::Cgroups& cgroups() const { return launcher_.cgroups(); }
  [[nodiscard]] const native::ContainerFolders& folders() const { return launcher_.folders(); }

  [[nodiscard]] const std::vector<std::string>& warnings() const { return launcher_.warnings(); }
  [[nodiscard]] core::CpuTopology cpu_topology() const;

  [[nodiscard]] Witnesses witnesses() const {
    return {folders(), cgroups(), boot_id_, stager_.task_folders().path()};
  }

  [[nodiscard]] const Bitstreams& bitstreams() const { return bitstreams_; }
  Stager& stager() { return stager_; }

  /// Looks up the account that the user's jobs run as on this machine.
  tl::expected<native::Logins::Login, StartFailure> login_of(const pb::User& user);

  /// Returns a connection to the new shim.
  tl::expected<Fd, StartFailure> start(const core::StartContainer& effect);

  /// Creates, ahead of `start`, the cgroup that will carry the container's device rules, and
  /// returns its path. No other container ever has that cgroup. `retire` removes it if no start
  /// follows.
  [[nodiscard]] Expected<std::string> make_cgroup(const pb::Assignment& assignment) const;

  /// See `Launcher::check_resources`.
  void check_resources() { launcher_.check_resources(); }
  MemoryGuard& memory_guard() { return launcher_.memory_guard(); }

  /// Runs a trivial container to its end, to learn whether the node can start jobs at all.
  Expected<> probe(const core::ProbeNode& probe);

  /// Returns a connection to the container's shim, which is replaced if it has died. Returns none
  /// if no shim can be had.
  Fd watch(const core::WatchContainer& effect);

  /// Inspects a container whose shim no longer answers, and removes its cgroups if it has ended.
  core::Evidence conclude(core::ContainerId id);

  /// Kills all of the container's processes, without the help of its shim.
  void kill(core::ContainerId id) const;

  /// Removes what is left of a container whose result is stored. Returns whether it left output.
  bool retire(core::ContainerId id);

  RuleCheck apply_rules(const core::ApplyRules& effect);
  std::vector<RuleCheck> check_rules();

  /// Claims the real devices for this node, and withholds those that another node has. It gives
  /// up those that their plugin has let go.
  void claim(pb::Discovery& found);

 private:
  struct Rules {
    DeviceRules devices;
    std::string cores;
  };

  Machine(Launcher launcher, const config::NodeConfig& config);

  RuleCheck enforce(core::ContainerId id, const Rules& rules);
  void settle_variables(const core::StartContainer& effect, const native::Account& account,
                        native::LaunchPlan& plan) const;
  void retire_leftovers();
  void remove_cgroups(core::ContainerId id);

  Launcher launcher_;
  native::DeviceClaims claims_;
  Bitstreams bitstreams_;
  Stager stager_;
  native::Logins logins_;
  std::string boot_id_;
  std::string state_dir_;
  bool remote_;
  bool allow_root_jobs_;
  bool pin_cpus_;
  std::int64_t max_output_bytes_;
  std::map<core::ContainerId, Rules> rules_;
};

}  // namespace berth::host
