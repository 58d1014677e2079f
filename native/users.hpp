#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

namespace berth::native {

struct Account {
  std::string name;
  gid_t gid = 0;
  std::string home;
};

/// These may ask a directory service, and block.
std::optional<Account> find_account(uid_t uid);
std::vector<gid_t> groups_of(const Account& account);

}  // namespace berth::native
