#include "host/caller_account.hpp"

#include <map>
#include <mutex>

#include "core/model/accounts.hpp"
#include "core/model/users.hpp"
#include "native/sys/process.hpp"
#include "native/sys/users.hpp"

namespace berth::host {
namespace {

using Key = std::variant<uid_t, std::string>;
using Login = native::Logins::Login;

/// Group names are cached for this long. Membership is looked up each time.
constexpr std::int64_t kGroupNameLifeMs = 60'000;

struct Entry {
  std::optional<core::AccountNow> account;
  std::set<std::string> groups;
};

class Directory {
 public:
  Expected<Entry> look_up(const Key& key) {
    const std::scoped_lock lock(mutex_);
    const auto login = logins_.of(key);
    if (login && *login) return last_answers_[key] = describe(**login);
    if (login) {
      last_answers_.erase(key);
      return Entry();
    }
    if (const auto last = last_answers_.find(key); last != last_answers_.end()) return last->second;
    const auto local = std::visit([](const auto& one) { return native::find_account(one); }, key);
    if (local) return describe({*local, {local->gid}});
    return tl::unexpected(login.error());
  }

 private:
  Entry describe(const Login& login) {
    if (const std::int64_t now = native::monotonic_clock_ms(); now >= names_expire_ms_) {
      group_names_.clear();
      names_expire_ms_ = now + kGroupNameLifeMs;
    }
    Entry entry{core::AccountNow{login.account.name, login.expired}};
    for (const gid_t gid : login.groups) {
      std::string& name = group_names_[gid];
      if (name.empty()) name = native::name_of_group(gid);
      if (!name.empty()) entry.groups.insert(name);
    }
    return entry;
  }

  std::mutex mutex_;
  native::Logins logins_;
  std::map<Key, Entry> last_answers_;
  std::map<gid_t, std::string> group_names_;
  std::int64_t names_expire_ms_ = 0;
};

client::Result<Entry> look_up(const Key& key) {
  static Directory directory;
  return directory.look_up(key).map_error([](const Failure& cause) {
    return client::Error{pb::Failure::UNAVAILABLE, "cannot tell who you are: " + cause.message};
  });
}

client::Result<CallerAccount> judge(const pb::User& user, Entry entry) {
  if (const auto same = core::check_account(user, entry.account); !same)
    return tl::unexpected(client::Error{pb::Failure::DENIED, same.error().message});
  return CallerAccount{user.name(), std::move(entry.groups)};
}

}  // namespace

bool runs_the_cluster(std::uint32_t uid) {
  return uid == 0 || uid == ::geteuid();
}

client::Result<CallerAccount> look_up_caller(std::uint32_t uid) {
  if (runs_the_cluster(uid))
    return CallerAccount{native::find_account(uid).value_or(native::Account()).name};
  return look_up(uid).and_then([&](Entry entry) -> client::Result<CallerAccount> {
    if (!entry.account) {
      return tl::unexpected(client::Error{
          pb::Failure::DENIED, fmt::format("uid {} has no account on the scheduler's host", uid)});
    }
    pb::User user;
    user.set_uid(uid);
    user.set_name(entry.account->name);
    return judge(user, std::move(entry));
  });
}

client::Result<CallerAccount> look_up_caller(const pb::User& user) {
  if (runs_the_cluster(user.uid())) return CallerAccount{user.name()};
  if (user.uid() == core::kNoUid) {
    Entry entry = look_up(user.name()).value_or(Entry());
    return entry.account ? judge(user, std::move(entry)) : CallerAccount{user.name()};
  }
  if (user.name().empty()) {
    return tl::unexpected(client::Error{
        pb::Failure::DENIED, core::label_of(user) + " had no account when its token was made"});
  }
  return look_up(user.uid()).and_then([&](Entry entry) { return judge(user, std::move(entry)); });
}

}  // namespace berth::host
