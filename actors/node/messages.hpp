#pragma once

// The actors of a node, and what they say to each other.
//
//   scheduler <-> gateway <-> node manager -> store
//                                |  \-> container actors <-> shims     (one broker for each)
//                                |-> machine: cgroups, rules, spawning (blocks)
//                                |      \-> sweeper: removes folders   (blocks)
//                                |-> output: reads the output files    (blocks)
//                                |-> a thread for each of the operator's scripts
//                                \-> files: reads what tasks have left (blocks)
//   plugin process <-> gateway <-> supervisor -> machine -> node manager

#include <memory>

#include "actors/gateway.hpp"
#include "actors/plugin/plugin_supervisor.hpp"
#include "actors/store_actor.hpp"
#include "host/machine.hpp"

namespace berth::actors {

// ---- To the node manager ----

struct Started {
  core::ContainerId id;
  pb::ContainerProcess process;
};

struct StartFailed {
  core::StartContainer effect;
  host::Machine::StartFailure failure;
};

struct Probed {
  Expected<> outcome;
  bool only_images = false;
};

struct PortTaken {
  core::ContainerId id;
};

struct Stuck {
  core::ContainerId id;
};

struct BitstreamRead {
  core::ContainerId id;
  Expected<core::Bitstream> bitstream;
};

struct CgroupMade {
  core::ContainerId id;
  Expected<std::string> cgroup;
};

struct ScriptDone {
  core::RunScript script;
  Expected<> outcome;
};

/// Carries the answer to a request that the scheduler has relayed.
struct Answered {
  core::ConnectionId connection{};
  std::uint64_t request_id = 0;
  pb::Envelope answer;
};

// ---- To a container actor ----

/// The receiver takes over the descriptor. It is -1 if no shim can be had for now.
struct ShimConnection {
  int fd = -1;
  std::string cgroup;
};

struct InspectAgain {};

// ---- To the machine actor ----

/// Pairs an effect with the container actor that gets the resulting ShimConnection.
template <class Effect>
struct ForContainer {
  Effect effect;
  caf::strong_actor_ptr container;
};
using StartShim = ForContainer<core::StartContainer>;
using FindShim = ForContainer<core::WatchContainer>;

/// Asks whether a container has ended. The answer is core::Evidence, sent to the node manager.
struct InspectContainer {
  core::ContainerId id;
  bool kill_first = false;
};

/// The machine actor sends this to itself while a container's image is being made ready.
struct PollProgress {};

/// The machine actor sends this to itself whenever the limit on unreserved memory is due to be
/// moved.
struct MoveMemoryLimit {};

/// The machine actor and the sweeper send this to themselves every few seconds.
struct PeriodicCheck {};

// ---- To the sweeper and the dialer ----

struct EmptyTrash {};

struct OutputKept {
  std::string container;
};

struct FilesKept {
  std::string container;
};

struct FilesRemoved {
  std::string container;
};

/// From the sweeper to the manager: whether a disk has long had too little room for jobs' output.
struct LowOnRoom {
  bool is_low = false;
};

struct Dial {
  Duration after{0};
};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Started)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::StartFailed)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::PortTaken)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::host::Stager::Progress)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::PollProgress)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::MoveMemoryLimit)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::EmptyTrash)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Stuck)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::BitstreamRead)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::CgroupMade)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::ScriptDone)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Answered)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::ShimConnection)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::InspectAgain)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::StartShim)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::FindShim)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::InspectContainer)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::OutputKept)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::FilesKept)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::FilesRemoved)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::LowOnRoom)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::PeriodicCheck)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Probed)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Dial)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::DetachReader)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::MakeCgroup)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::MeasureLater)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::ProbeNode)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::ServeFiles)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::host::Machine::RuleCheck)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::ApplyRules)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::DropBitstream)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::Evidence)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::ReadBitstream)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::UnwatchContainer)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::RetireContainer)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::ServeOutput)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::StopContainer)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::ForwardToShim)

namespace berth::actors {

template <class... Messages>
using ActorOf = caf::typed_actor<caf::reacts_to<Messages>...>;

using NodeManager =
    ActorOf<Connected, Received, Disconnected, DriverCallback, DiskState, Tick, pb::Discovery,
            Started, StartFailed, PortTaken, host::Stager::Progress, Stuck, core::Evidence,
            host::Machine::RuleCheck, Answered, BitstreamRead, pb::DeviceWork, Probed,
            core::StopContainer, LowOnRoom, CgroupMade, ScriptDone, core::MeasureLater>;
using MachineActor =
    ActorOf<StartShim, FindShim, InspectContainer, core::ApplyRules, core::RetireContainer,
            core::ReadBitstream, core::DropBitstream, pb::Discovery, PollProgress, MoveMemoryLimit,
            Tick, PeriodicCheck, core::ProbeNode, core::MakeCgroup>;
using ContainerActor = ActorOf<ShimConnection, core::StopContainer, core::ServeOutput,
                               core::ForwardToShim, core::DetachReader, core::UnwatchContainer>;
using OutputActor = ActorOf<core::ServeOutput>;
using FilesActor = ActorOf<core::ServeFiles>;
using Sweeper = ActorOf<EmptyTrash, OutputKept, FilesKept, FilesRemoved, Tick, PeriodicCheck>;
using Dialer = ActorOf<Dial>;

NodeManager spawn_node_manager(caf::actor_system& system, const config::NodeConfig& config,
                               core::Node node, core::NodeStep first_step, StoreOnDisk store,
                               host::Machine machine, std::optional<net::Credentials> credentials);

MachineActor spawn_machine_actor(caf::actor_system& system, host::Machine machine,
                                 NodeManager manager, Sweeper sweeper,
                                 Duration rule_check_interval);

/// Removes what tasks have left, unused images and old output, which can take minutes. It removes
/// nothing to make room on a full disk, and only tells the manager of that.
Sweeper spawn_sweeper(caf::actor_system& system, const config::NodeConfig& config,
                      host::Machine& machine, NodeManager manager);

/// Follows one container through its shim's control socket. It also holds back a follower's request
/// for output until there is some, and passes input and further commands on.
ContainerActor spawn_container_actor(caf::actor_system& system, core::ContainerId id,
                                     NodeManager manager, MachineActor machine, OutputActor output);

OutputActor spawn_output_actor(caf::actor_system& system, native::ContainerFolders folders,
                               NodeManager manager);

FilesActor spawn_files_actor(caf::actor_system& system, host::Machine& machine, NodeManager manager,
                             Sweeper sweeper);

/// For each Dial, connects to the scheduler, however long that takes, and hands the connection to
/// the gateway. With credentials, the address is HOST:PORT.
Dialer spawn_dialer(caf::actor_system& system, std::string address,
                    std::optional<net::Credentials> credentials, Gateway gateway);

}  // namespace berth::actors
