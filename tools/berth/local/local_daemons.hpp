#pragma once

// Starting, finding and stopping the daemons of a one-machine cluster.

#include <sys/types.h>

#include <string>
#include <vector>

#include "proto/wire.pb.h"
#include "tools/berth/local/cluster_files.hpp"

namespace berth::tools {

struct Daemon {
  std::string name;
  std::string config;
  std::string state_dir;
  std::string node_name;  ///< Empty for the scheduler.
  std::string socket;     ///< Empty for a node.
  pid_t started_pid = 0;  ///< Set if this process started it.
};

/// Returns the scheduler first. Each daemon is described by the configuration that it was last
/// started with, since its file may have been edited meanwhile. With `take_edits`, a dead one is
/// described by its file.
Expected<std::vector<Daemon>> read_daemons(const ClusterDir& dir, bool take_edits);

/// `berth up` and `berth down` keep out of the folder that the systemd units use.
Expected<> check_not_of_services(const ClusterDir& dir);

/// Whether the cluster has been started and not taken down. Jobs may run even with no daemon alive.
bool is_up(const ClusterDir& dir);

/// Starts the dead ones, and returns the nodes once they all take jobs.
Expected<pb::NodeList> start_daemons(const ClusterDir& dir, std::vector<Daemon>& daemons);

/// Kills the daemon. For a node it also removes the cgroups, with whatever is left in them.
Expected<> stop_daemon(const ClusterDir& dir, const Daemon& daemon);

}  // namespace berth::tools
