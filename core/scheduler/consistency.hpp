#pragma once

#include <string>
#include <vector>

#include "core/scheduler/dispatch/cluster_view.hpp"

namespace berth::core {

/// Works out the ledger, the shares, each node's free room, the reservations' set-asides, the wait
/// queue and the job table's indexes from the jobs, nodes and reservations alone. Returns a
/// sentence for each place where the scheduler's own differ. Between two events there are none.
std::vector<std::string> find_inconsistencies(const ClusterView& view);

}  // namespace berth::core
