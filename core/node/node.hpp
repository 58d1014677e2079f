#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/model/disk.hpp"
#include "core/model/link.hpp"
#include "core/node/node_actions.hpp"
#include "core/node/node_settings.hpp"
#include "core/node/recovery.hpp"

namespace berth::core {

struct Container;
struct NodeParts;
struct NodeState;

/// The node manager's state machine. Every public method but `let_go` is one event; see `Step` for
/// what it returns. It recovers and follows the live containers itself, and hands the rest of the
/// work to the classes that `NodeParts` lists.
class Node {
 public:
  /// Plans recovery from the store's records and the evidence on the machine, and carries the plan
  /// out through `first_step`, which comes before that of any event.
  Node(const NodeSettings& settings, std::span<const pb::Record> records,
       const std::vector<Evidence>& evidence, NodeStep& first_step);
  Node(Node&& other) noexcept;
  ~Node();

  /// The devices that the plugins must not open, from their very first look on.
  [[nodiscard]] const std::vector<pb::KnownDevice>& let_go() const;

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
  NodeStep on_cgroup_made(ContainerId id, const Expected<std::string>& cgroup);
  NodeStep on_measurement_due();
  /// An error reads on from the script's name, as in "did not finish in 5m".
  NodeStep on_script_done(const RunScript& script, const Expected<>& outcome, Now now);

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

  void handle_stop(const pb::Stop& stop);
  void handle_recheck(const pb::Recheck& recheck);
  void handle_relayed(ConnectionId connection, const pb::Envelope& request);

  void watch(Container& container, Finding finding);
  void refresh_rules(Container& container, bool unchanged);

  /// Ends the event, and returns what it has produced.
  NodeStep take_step();

  std::unique_ptr<NodeParts> parts_;
  NodeState& state_;  // That of `parts_`, which a move leaves in its place.
};

}  // namespace berth::core
