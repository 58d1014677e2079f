#pragma once

// What the scheduler's host says of a caller now.

#include <set>
#include <string>

#include "client/include/berth/protocol.hpp"
#include "proto/model.pb.h"

namespace berth::host {

struct Standing {
  std::string name;
  std::set<std::string> groups;
};

/// Of a process that has just connected. A uid with no account is refused.
client::Result<Standing> standing_of(std::uint32_t uid);

/// Of a user who was seen earlier, or whom a certificate names. The latter needs no account here.
///
/// Both may block, and any thread may call them. While a directory service does not answer, its
/// last answer counts, since the node asks again before it starts anything.
client::Result<Standing> standing_of(const pb::User& user);

/// Root and the scheduler's own user, who must get in whatever the directory service says.
bool runs_the_cluster(std::uint32_t uid);

}  // namespace berth::host
