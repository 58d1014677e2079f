#pragma once

#include <string>

#include "core/node/endings.hpp"
#include "core/node/job_scripts.hpp"
#include "core/node/memory_watch.hpp"

namespace berth::core {

/// Takes a container from its launch to the machine: through the check of the scheduler's choice,
/// its job's prolog, the work on its devices and the drivers' memory limits.
///
/// Invariant: a container holds its share of the node from before the first of those steps, and
/// gets it only if that share was free. Its record is stored before anything runs for it.
class Starts {
 public:
  Starts(NodeState& state, Reporter& reporter, JobScripts& scripts, const MemoryWatch& memory,
         Endings& endings)
      : state_(state), reporter_(reporter), scripts_(scripts), memory_(memory), endings_(endings) {}

  void take_launch(const pb::Launch& launch, Now now);

  /// Admits the containers that were launched while the node was starting, unless it still is.
  void admit_waiting();

  /// Call it at the end of every event. It goes on with those that no longer wait for a peer.
  void continue_woken();

  /// For a container that the machine has not been given, or has given back for now.
  void stop(Container& container);

  /// A script of the container's job has ended. `prolog` has an error if that was a failed prolog.
  void take_script(Container& container, const Expected<>& prolog);

  // These ignore an answer that the container no longer waits for.
  void take_bitstream(ContainerId id, Expected<Bitstream> bitstream);
  void take_prepared(Container& container, const pb::DeviceWork& done);
  void take_cgroup(Container& container, const Expected<std::string>& cgroup);
  void take_limited(Container& container, const pb::DeviceWork& done);

  /// Call it at every tick. A container whose drivers stay silent starts without their limits.
  void give_up_on_drivers();

 private:
  void admit(Container& container);
  void prepare(Container& container, pb::Launch launch);
  void continue_preparing(Container& container);
  void continue_after_peers(Container& container);
  void limit(Container& container, pb::Launch launch);
  void note_driver(Container& container, const std::string& device, const std::string& error);
  void run_unlimited(Container& container, const std::string& why);
  void run(Container& container, pb::Launch launch);

  NodeState& state_;
  Reporter& reporter_;
  JobScripts& scripts_;
  const MemoryWatch& memory_;
  Endings& endings_;
};

}  // namespace berth::core
