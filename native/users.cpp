#include "native/users.hpp"

#include <grp.h>
#include <pwd.h>

#include "native/process.hpp"

namespace berth::native {

std::optional<Account> find_account(uid_t uid) {
  std::vector<char> buffer(16384);
  passwd entry{};
  passwd* found = nullptr;
  ::getpwuid_r(uid, &entry, buffer.data(), buffer.size(), &found);
  if (found == nullptr) return std::nullopt;
  return Account{entry.pw_name, entry.pw_gid};
}

const std::optional<GroupCache::Groups>& GroupCache::of(uid_t uid) {
  constexpr std::int64_t kLifeMs = 1000;
  if (uid == uid_ && boot_clock_ms() < expires_ms_) return groups_;
  groups_.reset();
  if (const auto account = find_account(uid)) {
    auto& all = groups_.emplace(Groups{account->gid}).all;
    int count = 64;
    do {
      all.resize(static_cast<std::size_t>(count));
    } while (::getgrouplist(account->name.c_str(), account->gid, all.data(), &count) < 0);
    all.resize(static_cast<std::size_t>(count));
  }
  uid_ = uid;
  expires_ms_ = boot_clock_ms() + kLifeMs;
  return groups_;
}

}  // namespace berth::native
