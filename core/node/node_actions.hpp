#pragma once

// What the node's state machine asks of the machine that it runs on.

#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "core/model/step.hpp"
#include "core/node/cpu_allotter.hpp"
#include "core/node/inventory.hpp"
#include "proto/plugin.pb.h"

namespace berth::core {

// ---- Containers ----

using StagedFiles = google::protobuf::RepeatedPtrField<pb::StagedFile>;

/// Create the folder and the cgroup, apply the rules and start the shim.
struct StartContainer {
  pb::Launch launch;
  std::vector<std::string> environment;
  DeviceRules rules;
  std::set<DeviceNumber> own_devices;
  std::shared_ptr<const StagedFiles> files;  ///< The whole job's. The launch itself has none.
  std::vector<pb::KnownDevice>
      devices;  ///< Those that it may open, but only for a task in an image.
  CpuGrant cpu;
};

/// Create the container's cgroup ahead of its start, and answer through `Node::on_cgroup_made`.
struct MakeCgroup {
  pb::Assignment assignment;
};

/// Follow a container that is already running.
struct WatchContainer {
  ContainerId id;
  std::set<DeviceNumber> own_devices;
  bool needs_shim = false;  ///< Its shim is dead, so start another to take over.
};

/// Make these the container's rules, now and at every periodic check.
struct ApplyRules {
  ContainerId id;
  DeviceRules rules;
  bool unchanged = false;  ///< They should be in force already, so a difference is a repair.
  std::string cores;       ///< Those that it is pinned to, if any.
};

struct StopContainer {
  ContainerId id;
  pb::StopOrder order;
};

/// Stop following a container that has ended.
struct UnwatchContainer {
  ContainerId id;
  bool stored = true;  ///< Its result is synced in the store, so the shim need not sync its own.
};

/// The scheduler has stored the container's result, so remove all but its output.
struct RetireContainer {
  ContainerId id;
  bool keeps_files = false;  ///< It has left files, which are kept too.
};

/// Start a trial container of the node's own, and answer through `Node::on_probed`. The fields say
/// what the container needed whose start has failed.
struct ProbeNode {
  bool staged = false;
  bool in_image = false;
};

// ---- Clients' requests, which the scheduler relays ----

/// The container's attached reader has gone, so its output must no longer wait to be read.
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

// ---- Devices ----

/// The node's own copy of what a job wants loaded into its FPGAs.
struct Bitstream {
  std::string file;
  std::string sha256;
};

/// Copy and hash a bitstream with the user's rights, and answer through `Node::on_bitstream_read`.
struct ReadBitstream {
  ContainerId id;
  pb::User user;
  std::string name;  ///< A path, or an id in the node's library.
  std::string working_dir;
  std::string plugin;  ///< That of the cards that it is for.
};

/// Remove the copy of a bitstream.
struct DropBitstream {
  std::string file;
};

/// Have the device's plugin do the work, and answer through `Node::on_work_done`.
struct WorkOnDevice {
  pb::DeviceWork work;
};

/// Ask every plugin for its devices now.
struct Rediscover {
  std::vector<pb::KnownDevice> let_go;  ///< All that the plugins have to leave alone from now on.
};

/// Call `Node::on_measurement_due` once, after `kMeasurementInterval`.
struct MeasureLater {};
inline constexpr Duration kMeasurementInterval = std::chrono::seconds(1);

// ---- The node itself ----

/// Tell `berth up` why the scheduler refuses this node. The reason is empty once it no longer does.
struct ReportRefusal {
  std::string reason;
};

/// Run one of the operator's scripts, and answer through `Node::on_script_done`.
struct RunScript {
  enum class Kind : std::uint8_t { prolog, epilog, health_check };
  Kind kind = Kind::prolog;
  JobId job{};  ///< A health check has neither a job nor a user.
  pb::User user;
};

inline std::string_view name_of(RunScript::Kind kind) {
  if (kind == RunScript::Kind::health_check) return "health check";
  return kind == RunScript::Kind::prolog ? "prolog" : "epilog";
}

using NodeAction =
    std::variant<Send, Close, Log, StartContainer, MakeCgroup, WatchContainer, ApplyRules,
                 StopContainer, UnwatchContainer, RetireContainer, ServeOutput, ReadBitstream,
                 DropBitstream, WorkOnDevice, Rediscover, MeasureLater, ForwardToShim, DetachReader,
                 ServeFiles, ProbeNode, ReportRefusal, RunScript>;
using NodeStep = Step<NodeAction>;

inline void log_info(NodeStep& step, std::string text, Remedy remedy = Remedy::none) {
  step.actions.emplace_back(Log{false, std::move(text), remedy});
}

inline void log_warning(NodeStep& step, std::string text, Remedy remedy = Remedy::none) {
  step.actions.emplace_back(Log{true, std::move(text), remedy});
}

/// The word for a step in messages. Users know the clean-up as their `release` command.
inline std::string_view verb_of(pb::DeviceWork::Action action) {
  if (action == pb::DeviceWork::CLEAN_UP) return "releasing";
  return action == pb::DeviceWork::PROGRAM ? "programming" : "preparing";
}

inline WorkOnDevice work_order(pb::DeviceWork::Action action, const pb::KnownDevice& device,
                               const pb::Assignment& assignment,
                               const std::string& bitstream_file = {}) {
  WorkOnDevice order;
  order.work.set_action(action);
  *order.work.mutable_device() = device;
  *order.work.mutable_assignment() = assignment;
  order.work.set_bitstream_file(bitstream_file);
  return order;
}

}  // namespace berth::core
