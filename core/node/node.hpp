#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/model/capacity.hpp"
#include "core/model/disk.hpp"
#include "core/node/container_table.hpp"
#include "core/node/inventory.hpp"
#include "core/node/node_actions.hpp"
#include "core/node/node_self.hpp"
#include "core/node/recovery.hpp"
#include "core/node/scheduler_link.hpp"
#include "core/node/service_faults.hpp"

namespace berth::core {

struct NodeSettings {
  std::string name;
  std::string instance;
  std::string boot_id;
  pb::NodeStatus machine;  ///< The parts of the status that do not change while the node runs.
  std::vector<std::string> plugins;
  std::int64_t started_at = 0;
};

/// The node manager's state machine, which takes each container through its phases. Every public
/// method is one event; see `Step` for what it returns.
///
/// Invariant: a container holds its share of the node from before its devices are prepared until
/// they are cleaned up, and starts only if that share was free. Its record is stored before it
/// starts, and stays until the scheduler has stored its result.
class Node {
 public:
  /// Plans recovery from the store's records and the evidence on the machine, and carries the plan
  /// out through `first_step`, which comes before that of any event.
  Node(NodeSettings settings, std::span<const pb::Record> records,
       const std::vector<Evidence>& evidence, NodeStep& first_step);

  // ---- The scheduler ----

  NodeStep on_connected(ConnectionId connection, Now now);
  void on_disconnected(ConnectionId connection);
  NodeStep on_message(ConnectionId connection, const pb::Envelope& envelope, Now now);
  /// It is due every kHeartbeatInterval.
  NodeStep on_tick(Now now);
  /// These two pass on the answer to a request that the scheduler has relayed.
  NodeStep on_answer(ConnectionId connection, std::uint64_t request_id, pb::Envelope answer);
  NodeStep on_output(const ServeOutput& request, pb::Envelope answer) {
    return on_answer(request.connection, request.request_id, std::move(answer));
  }

  // ---- The machine and its devices ----

  /// While the disk is not `ok` nothing is started. That makes it safe for the caller to drop the
  /// writes while it is `unwritable`: the container folders and the scheduler know the rest.
  NodeStep on_disk(Disk disk);
  NodeStep on_discovery(pb::Discovery found);
  NodeStep on_bitstream_read(ContainerId id, Expected<Bitstream> bitstream);
  NodeStep on_work_done(const pb::DeviceWork& work);

  // ---- The outcomes of StartContainer and ProbeNode ----

  NodeStep on_started(ContainerId id, pb::ContainerProcess process);
  /// The start has failed for a cause that lies with the job.
  NodeStep on_start_failed(ContainerId id, std::string reason);
  /// The start has failed for a cause that may lie with the node. A probe decides whether it does.
  NodeStep on_start_broke(ContainerId id, std::string reason);
  /// Something that the start needs, such as the directory service, does not answer for now.
  NodeStep on_start_postponed(StartContainer effect, const std::string& reason);
  /// Something else on the host has the container's port, so it was not started.
  NodeStep on_port_taken(ContainerId id);
  /// With `only_images`, what has failed is needed by no task but those in an image.
  NodeStep on_probed(const Expected<>& outcome, bool only_images = false);

  // ---- Live containers ----

  /// `note` says what keeps the container from its work, and is empty once nothing does.
  NodeStep on_progress(ContainerId id, std::string note, const std::string& image_digest = {});
  /// The container has processes that a kill does not end.
  NodeStep on_stuck(ContainerId id);
  /// No shim answers for the container any more, and `evidence` is what it has left.
  NodeStep on_shim_gone(const Evidence& evidence);
  /// `error` says why the container's rules cannot be applied, and is empty once they are in force.
  NodeStep on_rules_failed(ContainerId id, const std::string& error);
  NodeStep on_rules_repaired(ContainerId id, const std::string& fault, Now now = {});

 private:
  void recover(Recovery recovery);

  // The scheduler's messages.
  void handle_launch(const pb::Launch& launch, Now now);
  void handle_stop(const pb::Stop& stop);
  void handle_result_stored(ContainerId id);
  void handle_recheck(const pb::Recheck& recheck);
  void handle_relayed(ConnectionId connection, const pb::Envelope& request);

  // A container's way through its phases.
  void admit(Container& container);
  void continue_preparing(Container& container);
  void run(Container& container, pb::Launch launch);
  void watch(Container& container, Finding finding);
  void suspect_node(Container& container, std::string reason);
  void end_unstarted(Container& container, pb::ContainerResult::Outcome outcome, std::string reason,
                     bool node_at_fault = false);
  void end(Container& container, pb::ContainerResult result);
  void clean_up(Container& container);
  void finish(Container& container);

  void retry_starts_and_probes();
  void take_probed(const pb::DeviceWork& work);
  void refresh_rules(Container& container, bool unchanged);
  [[nodiscard]] std::set<std::string> owned_devices() const;

  // Storing changes, and telling the scheduler of them.
  void store(const Container& container);
  void set_note(Container& container, std::string note);
  void report(const Container& container);
  void publish(DeviceChanges changes);
  void publish_fault(const std::string& before);
  void publish_status();
  [[nodiscard]] pb::NodeStatus status_with_telemetry() const;
  NodeStep take_step() { return std::exchange(step_, {}); }

  NodeSettings settings_;
  NodeSelf self_;
  Disk disk_ = Disk::ok;
  Inventory inventory_;
  ServiceFaults faults_;
  Capacity capacity_;
  ContainerTable containers_;
  SchedulerLink link_;
  NodeStep step_;  // What the current event has produced so far.
};

}  // namespace berth::core
