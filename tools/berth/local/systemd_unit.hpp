#pragma once

// Under systemd, a local cluster's jobs live in a delegated unit of their own. There they get
// resource controllers, and outlive the login session or service that ran `berth up`.

#include <string>

#include "base/failure.hpp"

namespace berth::tools {

/// Whether this is root on a machine that systemd manages.
bool needs_jobs_unit();

/// The unit's cgroup, for the nodes' `cgroup_parent`.
std::string jobs_cgroup(const std::string& cluster_dir);

/// Does nothing if it is running.
Expected<> start_jobs_unit(const std::string& cluster_dir);
void stop_jobs_unit(const std::string& cluster_dir);

}  // namespace berth::tools
