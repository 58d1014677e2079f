#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace berth::native {

struct Account {
  std::string name;
  gid_t gid = 0;
};

/// May ask a directory service, and block.
std::optional<Account> find_account(uid_t uid);

/// Remembers the last user's groups for a second, so that an array's tasks share one look-up.
class GroupCache {
 public:
  struct Groups {
    gid_t primary = 0;
    std::vector<gid_t> all;
  };

  /// Nothing if the user has no account.
  const std::optional<Groups>& of(uid_t uid);

 private:
  uid_t uid_ = 0;
  std::int64_t expires_ms_ = 0;
  std::optional<Groups> groups_;
};

}  // namespace berth::native
