#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace berth::native {

struct Account {
  std::string name;
  gid_t gid = 0;
  uid_t uid = 0;
};

/// Both may ask a directory service, and block.
std::optional<Account> find_account(uid_t uid);
std::optional<Account> find_account(const std::string& name);

/// The names of the accounts in a group, also as their primary one. Nothing if there is no such
/// group. It may block too, and two threads must not call it at once.
std::optional<std::vector<std::string>> members_of_group(const std::string& name);

/// Remembers the last user's groups for a second, so that an array's tasks share one look-up.
class GroupCache {
 public:
  struct Groups {
    gid_t primary = 0;
    std::vector<gid_t> all;
    uid_t uid = 0;
  };

  /// By uid or by name. Nothing if the user has no account.
  const std::optional<Groups>& of(const std::variant<uid_t, std::string>& user);

 private:
  std::variant<uid_t, std::string> user_;
  std::int64_t expires_ms_ = 0;
  std::optional<Groups> groups_;
};

}  // namespace berth::native
