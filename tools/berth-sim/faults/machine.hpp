#pragma once

#include <functional>
#include <map>

#include "core/node/node.hpp"
#include "tools/berth-sim/faults/world.hpp"

namespace berth::sim {

using core::ContainerId;

/// What outlives a node manager: devices, processes, device rules and container folders. It tells
/// the checker what each job could open and how it ended.
class Machine {
 public:
  static constexpr std::string_view kPlugin = "static";
  static constexpr std::uint32_t kGpus = 3;

  /// `on_change` is called when a container's shim or job has ended.
  Machine(World& world, std::string name, std::function<void(ContainerId)> on_change);

  [[nodiscard]] std::string boot_id() const { return fmt::format("boot-{}", boots_); }
  [[nodiscard]] pb::Discovery discover() const;
  [[nodiscard]] core::Evidence inspect(ContainerId id) const;
  [[nodiscard]] std::vector<core::Evidence> survey() const;
  [[nodiscard]] bool lacks_a_manifest() const;
  [[nodiscard]] bool is_empty() const { return containers_.empty(); }

  // ---- What a node manager does ----
  void start(const core::StartContainer& effect, bool stored);
  void replace_shim(ContainerId id);
  void kill(ContainerId id);
  void clean_up(const pb::DeviceWork& work);
  void retire(ContainerId id);
  /// Returns whether other rules were in force.
  bool enforce(ContainerId id, const DeviceRules& rules);

  // ---- Faults. Those that need a running container return whether there was one. ----
  void reboot();
  bool kill_shim();
  bool damage_manifest();
  bool tamper_with_rules();

  /// Ends the time that the node had to repair the rules that were tampered with before `time`.
  void expect_repairs(std::int64_t time);

 private:
  struct Container {
    core::Evidence evidence;
    DeviceRules rules;
    std::size_t run = 0;                   // Its index in `Observations::runs`.
    std::optional<std::size_t> tampering;  // The index of its open incident.
    std::int64_t tampered_at = 0;
    bool first_shim = true;  // Only the first shim can learn the exit code.
  };

  Container* any_running();
  void set_rules(Container& container, DeviceRules rules);
  void end(Container& container, std::optional<int> exit_code);
  [[nodiscard]] DeviceNumber number_of(std::uint32_t gpu) const;

  World& world_;
  std::string name_;
  std::function<void(ContainerId)> on_change_;
  std::uint32_t boots_ = 0;
  bool owns_major_;
  bool needs_clean_up_;
  std::map<ContainerId, Container> containers_;
};

}  // namespace berth::sim
