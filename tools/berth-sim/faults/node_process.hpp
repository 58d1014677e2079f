#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>

#include "core/node/node.hpp"
#include "state/node_driver.hpp"
#include "tools/berth-sim/faults/machine.hpp"
#include "tools/berth-sim/faults/scheduler_process.hpp"

namespace berth::sim {

/// Stands in for berth-node's actors, around the real state machine and its driver.
class NodeProcess final : public Daemon<core::NodeAction>, public Endpoint {
 public:
  NodeProcess(World& world, std::string name, Network& network, SchedulerProcess& scheduler);

  Machine& machine() { return machine_; }

  /// Whether it has no container left, in its store or on its machine.
  [[nodiscard]] bool is_idle() const;

  void reboot();
  void lose_store();
  void fail_plugin();
  /// For this time no container can start, and the node's own probe fails too.
  void break_starts(Duration time);

  void on_message(ConnectionId connection, pb::Envelope envelope) override;
  void on_closed(ConnectionId connection) override;

 private:
  void on_start() override;
  void on_crash() override;
  void on_disk(core::Disk disk) override { driver_->on_disk(disk); }
  void carry_out(core::NodeAction& action) override;
  [[nodiscard]] bool skips_sync(const core::NodeAction& action) const override;

  void apply(core::NodeStep step) { driver_->apply(std::move(step)); }
  std::vector<core::Evidence> survey();
  [[nodiscard]] bool has_stored(ContainerId id) const;
  void dial();
  void discover();
  [[nodiscard]] Expected<> try_start() const;
  void start(const core::StartContainer& effect);
  void watch(const core::WatchContainer& effect);
  void inspect_soon(ContainerId id);
  void inspect(ContainerId id);
  void enforce(ContainerId id, bool expected_in_force);
  void check_rules();
  void expect_repairs(std::int64_t time);
  void forget_devices();

  Network& network_;
  SchedulerProcess& scheduler_;
  Machine machine_;
  std::int64_t plugin_fails_until_ = 0;
  std::int64_t starts_fail_until_ = 0;
  std::optional<std::size_t> devices_unseen_;  // The index of the open incident.

  // ---- Gone with the process ----
  std::unique_ptr<core::Node> node_;
  std::unique_ptr<state::NodeDriver> driver_;
  std::optional<ConnectionId> connection_;
  std::set<ContainerId> watched_;
  std::map<ContainerId, DeviceRules> rules_;
};

}  // namespace berth::sim
