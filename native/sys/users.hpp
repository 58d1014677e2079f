#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "native/sys/directory_services.hpp"
#include "native/sys/errors.hpp"

namespace berth::native {

struct Account {
  std::string name;
  gid_t gid = 0;
  uid_t uid = 0;
  std::string home;
  std::string shell;
};

/// Both may ask a directory service, and block. Where that fails, there is no account.
std::optional<Account> find_account(uid_t uid);
std::optional<Account> find_account(const std::string& name);

/// Whether the host knows the group. It may block too.
bool is_group(const std::string& name);

/// Returns the group's name, or an empty text if it has none. It may block too.
std::string name_of_group(gid_t gid);

/// Looks up who a job runs as. It remembers the last user for an instant, so that an array's tasks
/// share one look-up.
class Logins {
 public:
  struct Login {
    Account account;
    std::vector<gid_t> groups;
    bool expired = false;  ///< Only a process that may read the shadow entries can tell.
  };

  /// Looks the user up by uid or by name. Returns nothing if the user has no account, and an error
  /// if the directory service does not answer, so that the account or some of its groups may be
  /// missing.
  Expected<std::optional<Login>> of(const std::variant<uid_t, std::string>& user);

 private:
  DirectoryServices services_;
  std::variant<uid_t, std::string> user_;
  std::int64_t expires_ms_ = 0;
  std::optional<Login> login_;
};

}  // namespace berth::native
