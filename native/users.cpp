#include "native/users.hpp"

#include <grp.h>
#include <pwd.h>

#include "native/process.hpp"

namespace berth::native {

namespace {

template <class Key, class LookUp>
std::optional<Account> find_with(LookUp look_up, Key key) {
  std::vector<char> buffer(16384);
  passwd entry{};
  passwd* found = nullptr;
  look_up(key, &entry, buffer.data(), buffer.size(), &found);
  if (found == nullptr) return std::nullopt;
  return Account{entry.pw_name, entry.pw_gid, entry.pw_uid};
}

}  // namespace

std::optional<Account> find_account(uid_t uid) {
  return find_with(::getpwuid_r, uid);
}

std::optional<Account> find_account(const std::string& name) {
  return find_with(::getpwnam_r, name.c_str());
}

std::optional<std::vector<std::string>> members_of_group(const std::string& name) {
  const group* found = ::getgrnam(name.c_str());
  if (found == nullptr) return std::nullopt;
  const gid_t gid = found->gr_gid;
  std::vector<std::string> members;
  for (char** member = found->gr_mem; *member != nullptr; ++member) members.emplace_back(*member);
  ::setpwent();
  while (const passwd* account = ::getpwent()) {
    if (account->pw_gid == gid) members.emplace_back(account->pw_name);
  }
  ::endpwent();
  return members;
}

const std::optional<GroupCache::Groups>& GroupCache::of(
    const std::variant<uid_t, std::string>& user) {
  constexpr std::int64_t kLifeMs = 1000;
  if (user == user_ && boot_clock_ms() < expires_ms_) return groups_;
  groups_.reset();
  if (const auto account = std::visit([](const auto& key) { return find_account(key); }, user)) {
    auto& all = groups_.emplace(Groups{account->gid, {}, account->uid}).all;
    int count = 64;
    do {
      all.resize(static_cast<std::size_t>(count));
    } while (::getgrouplist(account->name.c_str(), account->gid, all.data(), &count) < 0);
    all.resize(static_cast<std::size_t>(count));
  }
  user_ = user;
  expires_ms_ = boot_clock_ms() + kLifeMs;
  return groups_;
}

}  // namespace berth::native
