#pragma once

// These functions convert between the public structs and the protocol's messages.

#include "client/include/berth/client.hpp"
#include "proto/wire.pb.h"

namespace berth {

/// Only what a message cannot express is refused here. The scheduler checks the rest.
Result<pb::Submit> to_message(const JobRequest& request, const std::string& key);
Result<pb::Submit> to_message(const PoolRequest& request, const std::string& key);
Result<pb::FedTask> to_message(const Command& command);
/// The caller has to fill in the container and the session.
Result<pb::Exec> to_message(const ExecRequest& request);
pb::Window to_message(Window window);

JobInfo to_info(const pb::JobView& view);
NodeInfo to_info(const pb::NodeView& view);
Event to_event(const pb::JobEvent& from, const pb::JobSpec& job);

}  // namespace berth
