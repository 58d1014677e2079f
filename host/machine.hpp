#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "config/daemon/daemon_config.hpp"
#include "core/node/node.hpp"
#include "host/images.hpp"
#include "host/memory_guard.hpp"
#include "host/surroundings.hpp"
#include "host/witnesses.hpp"
#include "native/container/device_claims.hpp"
#include "native/container/shim_launcher.hpp"
#include "native/container/spare_folders.hpp"
#include "native/sys/users.hpp"

namespace berth::host {

/// Carries out a node's effects on the real machine, and gathers evidence from it. It translates
/// between `core` and `native`, and decides nothing. Its calls block.
class Machine {
 public:
  /// What a look at a container's rules found. Both texts are empty if they were right.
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
  [[nodiscard]] const native::Cgroups& cgroups() const { return cgroups_; }
  [[nodiscard]] const native::ContainerFolders& folders() const { return folders_; }

  [[nodiscard]] Witnesses witnesses() const {
    return {folders_, cgroups_, boot_id_, surroundings_.task_folders().path()};
  }

  [[nodiscard]] const Images& images() const { return images_; }
  Surroundings& surroundings() { return surroundings_; }

  /// Who the user is on this machine.
  tl::expected<native::Logins::Login, StartFailure> login_of(const pb::User& user);

  /// Returns a connection to the new shim.
  tl::expected<native::Fd, StartFailure> start(const core::StartContainer& effect);

  MemoryGuard& memory_guard() { return memory_guard_; }

  /// Runs a container of the node's own to its end.
  Expected<> probe(const core::ProbeNode& probe);

  /// Returns a connection to the container's shim, a new one if need be; none if there cannot be
  /// one.
  native::Fd watch(const core::WatchContainer& effect);

  /// Evidence on a container whose shim no longer answers. If it is over, its cgroups are removed.
  core::Evidence conclude(core::ContainerId id);

  /// For a container that has no shim to stop it.
  void kill(core::ContainerId id) const;

  /// Returns whether the container left output.
  bool retire(core::ContainerId id);

  RuleCheck apply_rules(const core::ApplyRules& effect);
  std::vector<RuleCheck> check_rules();

  /// Claims the real devices for this node, and withholds those that another node has.
  void claim(pb::Discovery& found);

 private:
  Machine(native::Cgroups cgroups, native::ContainerFolders folders, native::ShimLauncher shims,
          const config::NodeConfig& config);

  RuleCheck enforce(core::ContainerId id, const native::DeviceRules& rules);
  Expected<native::Fd> launch(const native::Fd& folder, native::LaunchPlan& plan,
                              const native::DeviceRules& rules, const std::vector<int>& claims);
  void settle_variables(const core::StartContainer& effect, const native::Account& account,
                        native::LaunchPlan& plan) const;
  void retire_leftovers();
  void remove_probe();
  void remove_cgroups(core::ContainerId id);

  native::Cgroups cgroups_;
  native::ContainerFolders folders_;
  native::SpareFolders spare_folders_;
  native::DeviceClaims claims_;
  native::ShimLauncher shims_;
  Images images_;
  Surroundings surroundings_;
  MemoryGuard memory_guard_;
  native::Logins logins_;
  std::string boot_id_;
  std::string state_dir_;
  bool remote_;
  bool allow_root_jobs_;
  std::int64_t max_processes_;
  std::int64_t max_output_bytes_;
  std::map<core::ContainerId, native::DeviceRules> rules_;
};

}  // namespace berth::host
