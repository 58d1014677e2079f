#include "native/sys/users.hpp"

#include <grp.h>
#include <pwd.h>
#include <shadow.h>

#include "native/sys/process.hpp"

namespace berth::native {

namespace {

constexpr std::size_t kEntryBytes = 16384;

/// The error is an errno value.
template <class Key, class LookUp>
tl::expected<std::optional<Account>, int> find_with(LookUp look_up, Key key) {
  std::vector<char> buffer(kEntryBytes);
  passwd entry{};
  passwd* found = nullptr;
  if (const int error = look_up(key, &entry, buffer.data(), buffer.size(), &found))
    return tl::unexpected(error);
  if (found == nullptr) return std::nullopt;
  return Account{entry.pw_name, entry.pw_gid, entry.pw_uid, entry.pw_dir, entry.pw_shell};
}

auto look_up_account(uid_t uid) {
  return find_with(::getpwuid_r, uid);
}

auto look_up_account(const std::string& name) {
  return find_with(::getpwnam_r, name.c_str());
}

std::vector<gid_t> groups_of(const Account& account) {
  std::vector<gid_t> groups;
  int count = 64;
  do {
    groups.resize(static_cast<std::size_t>(count));
  } while (::getgrouplist(account.name.c_str(), account.gid, groups.data(), &count) < 0);
  groups.resize(static_cast<std::size_t>(count));
  return groups;
}

/// The group's name, or nothing. Its entry lists all its members, and so can be large.
template <class Key, class LookUp>
std::string find_group(LookUp look_up, Key key) {
  group entry{};
  group* found = nullptr;
  std::vector<char> buffer(kEntryBytes);
  while (look_up(key, &entry, buffer.data(), buffer.size(), &found) == ERANGE)
    buffer.resize(buffer.size() * 4);
  return found == nullptr ? "" : entry.gr_name;
}

/// Applies the same rule as login(1).
bool has_expired(const Account& account) {
  constexpr std::int64_t kDayMs = 86'400'000;
  std::vector<char> buffer(kEntryBytes);
  spwd entry{};
  spwd* found = nullptr;
  ::getspnam_r(account.name.c_str(), &entry, buffer.data(), buffer.size(), &found);
  return found != nullptr && entry.sp_expire >= 0 && wall_clock_ms() / kDayMs >= entry.sp_expire;
}

}  // namespace

std::optional<Account> find_account(uid_t uid) {
  return look_up_account(uid).value_or(std::nullopt);
}

std::optional<Account> find_account(const std::string& name) {
  return look_up_account(name).value_or(std::nullopt);
}

bool is_group(const std::string& name) {
  return !find_group(::getgrnam_r, name.c_str()).empty();
}

std::string name_of_group(gid_t gid) {
  return find_group(::getgrgid_r, gid);
}

Expected<std::optional<Logins::Login>> Logins::of(const std::variant<uid_t, std::string>& user) {
  constexpr std::int64_t kLifeMs = 25;
  if (user == user_ && monotonic_clock_ms() < expires_ms_) return login_;
  const auto account = std::visit([](const auto& key) { return look_up_account(key); }, user);
  std::optional<Login> login;
  if (const auto found = account.value_or(std::nullopt))
    login = Login{*found, groups_of(*found), has_expired(*found)};
  if (auto answering = services_.check(); !answering) return tl::unexpected(answering.error());
  // ENOENT means that there is no such account, since `DirectoryServices::check` has found the
  // services in order.
  if (!account && account.error() != ENOENT)
    return cannot("look up", "the account", account.error());
  user_ = user;
  expires_ms_ = monotonic_clock_ms() + kLifeMs;
  return login_ = std::move(login);
}

}  // namespace berth::native
