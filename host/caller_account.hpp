#pragma once

// Looks up a caller's current name and groups on the scheduler's host.

#include <set>
#include <string>

#include "client/include/berth/protocol.hpp"
#include "proto/model.pb.h"

namespace berth::host {

struct CallerAccount {
  std::string name;
  std::set<std::string> groups;
};

/// Looks up the uid of a process that has just connected. A uid with no account is refused.
client::Result<CallerAccount> look_up_caller(std::uint32_t uid);

/// Looks up a user who was seen earlier, or whom a certificate names. The latter needs no account
/// on this host.
///
/// Both may block, and any thread may call them. While a directory service does not answer, its
/// last answer counts, since the node asks again before it starts anything.
client::Result<CallerAccount> look_up_caller(const pb::User& user);

/// This is true of root and the scheduler's own user, who must get in whatever the directory
/// service says.
bool runs_the_cluster(std::uint32_t uid);

}  // namespace berth::host
