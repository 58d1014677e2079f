#pragma once

#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "core/model/capacity.hpp"
#include "core/model/disk.hpp"
#include "core/model/link.hpp"
#include "core/node/inventory.hpp"
#include "core/node/recovery.hpp"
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

// ---- Effects on the machine ----

using StagedFiles = google::protobuf::RepeatedPtrField<pb::StagedFile>;

/// Create the folder and the cgroup, apply the rules and start the shim.
struct StartContainer {
  pb::Launch launch;
  std::vector<std::string> environment;
  DeviceRules rules;
  std::set<DeviceNumber> own_devices;
  std::shared_ptr<const StagedFiles> files;  ///< Of the whole job, instead of the launch's.
  std::vector<pb::Device> devices;           ///< Its own; only for a task in an image.
};

/// Copy and hash an FPGA image with the user's rights, and answer through `Node::on_image_read`.
struct ReadImage {
  ContainerId id;
  pb::User user;
  std::string name;  ///< A path, or an id.
  std::string working_dir;
  std::string plugin;  ///< Of the cards that it is for.
};

/// Remove the copy.
struct DropImage {
  std::string file;
};

struct Image {
  std::string file;
  std::string sha256;
};

/// Have the device's plugin do the work, and answer through `Node::on_work_done`.
struct WorkOnDevice {
  pb::DeviceWork work;
};

/// Ask every plugin now.
struct Rediscover {};

/// Follow a running container.
struct WatchContainer {
  ContainerId id;
  std::set<DeviceNumber> own_devices;
  bool needs_shim = false;  ///< Its own is dead, so start one to take over.
};

/// Make these the container's rules, now and at every periodic check.
struct ApplyRules {
  ContainerId id;
  DeviceRules rules;
  bool unchanged = false;  ///< They should be in force already, so a difference is a repair.
};

struct StopContainer {
  ContainerId id;
  pb::StopOrder order;
};

/// The container has ended: stop following it.
struct ReleaseContainer {
  ContainerId id;
  bool stored = true;  ///< Its result is synced in the store, so the shim need not sync its own.
};

/// The scheduler has the result: keep only the output.
struct RetireContainer {
  ContainerId id;
  bool keeps_files = false;  ///< It has left files, which are kept too.
};

/// The container's attached reader has gone, so its output no longer waits for that.
struct DetachReader {
  ContainerId id;
};

/// Answer a request for an ended container's files through `Node::on_answer`.
struct ServeFiles {
  ConnectionId connection{};
  std::uint64_t request_id = 0;
  pb::ReadFiles request;
};

/// Answer a request for output through `Node::on_output`.
struct ServeOutput {
  ConnectionId connection{};
  std::uint64_t request_id = 0;
  pb::ReadOutput request;
  bool live = false;  ///< More output may come.
};

/// Pass input or an Exec on to a container's shim, and answer through `Node::on_answer`.
struct ForwardToShim {
  ConnectionId connection{};
  pb::Envelope request;
};

/// Tell `berth up` why the scheduler refuses this node. The reason is empty once it no longer does.
struct ReportRefusal {
  std::string reason;
};

using NodeAction =
    std::variant<Send, Close, Log, StartContainer, WatchContainer, ApplyRules, StopContainer,
                 ReleaseContainer, RetireContainer, ServeOutput, ReadImage, DropImage, WorkOnDevice,
                 Rediscover, ForwardToShim, DetachReader, ServeFiles, ProbeNode, ReportRefusal>;
using NodeStep = Step<NodeAction>;

/// The node manager's state machine. Every method is one event; see `Step` for what it returns.
/// node.cpp has the scheduler and the containers, node_devices.cpp the inventory and the status,
/// and node_preparation.cpp what is done to devices before and after a container.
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
  /// Due every kHeartbeatInterval.
  NodeStep on_tick(Now now);

  // ---- The machine ----
  /// While the disk is not `ok` nothing is started. That makes it safe for the caller to drop the
  /// writes while it is `unwritable`: the container folders and the scheduler know the rest.
  NodeStep on_disk(Disk disk);

  NodeStep on_discovery(pb::Discovery found);
  NodeStep on_image_read(ContainerId id, Expected<Image> image);
  NodeStep on_work_done(const pb::DeviceWork& work);
  NodeStep on_started(ContainerId id, pb::ContainerProcess process);
  /// For a cause that lies with the job.
  NodeStep on_start_failed(ContainerId id, std::string reason);
  /// For a cause that may lie with the node. A probe decides whether it does.
  NodeStep on_start_broke(ContainerId id, std::string reason);
  /// With `only_images`, what has failed is needed by no task but those in an image.
  NodeStep on_probed(const Expected<>& outcome, bool only_images = false);
  /// Something that the start needs, such as the directory service, does not answer for now.
  NodeStep on_start_postponed(StartContainer effect, const std::string& reason);
  /// Something else on the host has the container's port, so it was not started.
  NodeStep on_port_taken(ContainerId id);
  /// What keeps a live container from its work, or an empty text once nothing does.
  NodeStep on_progress(ContainerId id, std::string note, const std::string& image_digest = {});
  /// The container has processes that a kill does not end.
  NodeStep on_stuck(ContainerId id);
  /// Nothing answers for the container any more, and this is what it left.
  NodeStep on_shim_gone(const Evidence& evidence);
  /// Why a container's rules cannot be applied, or an empty text once they are in force again.
  NodeStep on_rules_failed(ContainerId id, const std::string& error);
  NodeStep on_rules_repaired(ContainerId id, const std::string& fault, Now now = {});
  NodeStep on_output(const ServeOutput& request, pb::Envelope answer) {
    return on_answer(request.connection, request.request_id, std::move(answer));
  }
  NodeStep on_answer(ConnectionId connection, std::uint64_t request_id, pb::Envelope answer);

 private:
  enum class Phase : std::uint8_t {
    awaiting_launch,   // Stored before a restart; the scheduler has to confirm it.
    awaiting_devices,  // Launched while a plugin has yet to answer.
    preparing,         // Its image is being read, or its devices made ready.
    live,
    releasing,  // It has ended, and keeps its devices and its result until they are cleaned up.
    ended,      // Kept until the scheduler has stored the result.
  };

  struct Preparation {
    Image image;
    std::map<std::string, std::deque<pb::DeviceWork::Action>>
        left;  // By device; each first is under way.
    std::string error;
    bool device_at_fault = false;
    bool stopped = false;
  };

  struct Container {
    pb::ContainerRecord record;
    Phase phase = Phase::live;
    pb::Launch launch;  // Only until it starts.
    Preparation preparation;
    std::optional<pb::ContainerProcess> process;
    std::optional<DeviceRules> rules;  // Those last handed out.
    std::string note;
    std::string image_digest;
    ProbeNode probe;                            // For the case that it cannot start.
    std::string broke;                          // Why it could not, until the probe has answered.
    std::unique_ptr<StartContainer> postponed;  // Tried again at the next tick.
    int postponements = 0;
    bool stuck = false;
    bool withholds = false;  // The status names it as a reason, and changes when it ends.
  };

  void recover(Recovery recovery);
  void handle_welcome(const pb::Welcome& welcome);
  void handle_launch(const pb::Launch& launch, Now now);
  void handle_stop(const pb::Stop& stop);
  void handle_recheck(const pb::Recheck& recheck);
  void handle_relayed(ConnectionId connection, const pb::Envelope& request);
  void note_incident(pb::Incident::Kind kind, std::int64_t at, std::string text);
  void forget(ContainerId id);
  void start(Container& container);
  void run(Container& container);
  void finish(Container& container);

  void prepare(Container& container);
  void prepare_devices(Container& container);
  void continue_preparing(Container& container);
  void take_prepared(Container& container, const pb::DeviceWork& work);
  void note_releases(pb::ContainerRecord& record) const;
  void release_devices(Container& container);
  void take_released(Container& container, const pb::DeviceWork& work);
  void order_work(const Container& container, const pb::Device& device,
                  pb::DeviceWork::Action action);
  void set_note(Container& container, std::string note);

  void store_inventory();
  void watch(Container& container, Finding finding);
  void end(Container& container, pb::ContainerResult result);
  void end_unstarted(Container& container, pb::ContainerResult::Outcome outcome, std::string reason,
                     bool node_at_fault = false);
  void suspect_node(Container& container, std::string reason);
  void try_again();
  void take_probed(const pb::DeviceWork& work);
  void announce_fault(const std::string& before);
  void refresh_rules(ContainerId id, Container& container, bool unchanged);
  void refresh_status();
  void cut_off(std::string_view why);

  Container* live_container(ContainerId id);
  [[nodiscard]] std::set<std::string> owned_devices() const;
  static pb::ContainerReport report_of(const Container& container);
  void report(const Container& container);
  void send(pb::Envelope envelope);
  void log(std::string text, bool warning = false);
  NodeStep take_step() { return std::exchange(step_, {}); }

  NodeSettings settings_;
  pb::NodeSelfRecord self_;
  Disk disk_ = Disk::ok;
  Inventory inventory_;
  ServiceFaults faults_;
  Capacity capacity_;
  std::map<ContainerId, Container> containers_;
  std::map<JobId, std::shared_ptr<const StagedFiles>> files_;  // While the job has a container.
  std::optional<Link> link_;
  Duration last_heard_{0};
  std::string last_refusal_;
  NodeStep step_;
};

}  // namespace berth::core
