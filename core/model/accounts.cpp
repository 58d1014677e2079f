#include "core/model/accounts.hpp"

#include "core/model/users.hpp"

namespace berth::core {

Expected<> check_account(const pb::User& user, const std::optional<AccountNow>& now) {
  if (!now) {
    if (user.name().empty()) return {};
    return fail("the account {} no longer exists", user.name());
  }
  if (user.uid() != kNoUid && now->name != user.name()) {
    return fail("uid {} now belongs to {}, and no longer to {}", user.uid(), now->name,
                user.name().empty() ? "a user without an account" : user.name());
  }
  if (now->expired) return fail("the account {} has expired", user.name());
  return {};
}

}  // namespace berth::core
