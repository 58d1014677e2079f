#pragma once

// Who asks, and whose a job is.

#include <set>
#include <string>

#include "proto/model.pb.h"

namespace berth::core {

/// The uid of a user who is known only by name. It is not -1, which setresuid takes for "stay
/// root".
inline constexpr std::uint32_t kNoUid = 0xffff'fffe;

/// Who is at the other end of a connection, as the transport verified it.
struct Caller {
  std::uint32_t uid = 0;
  std::uint32_t gid = 0;
  bool admin = false;  ///< May see and cancel any job; on the socket, may also act as any node.
  std::string name;    ///< Of the account or the certificate. Empty for a uid without an account.
  bool remote = false;
  bool node = false;  ///< Has the certificate of node `name`, and may do nothing but be that node.
  /// For a remote one, the IP addresses of its end of the connection and of ours.
  std::string host;
  std::string reached_at;
  std::string certificate;  ///< Its serial.
  bool by_token = false;
  std::int64_t certificate_ends_at = 0;
  std::set<std::string> groups;  ///< Of its account on the scheduler's host, as last looked up.
};

pb::User user_of(const Caller& caller);

/// By name where both have one.
bool same_user(const pb::User& one, const pb::User& other);

bool may_control(const Caller& caller, const pb::User& owner);

/// The name, or else "uid N".
std::string label_of(const pb::User& user);

}  // namespace berth::core
