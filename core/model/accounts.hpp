#pragma once

// Whether a user whom Berth knew earlier is still that user.

#include <optional>
#include <string>

#include "base/failure.hpp"
#include "proto/model.pb.h"

namespace berth::core {

/// What a host says now of a user's uid, or of the name of one who is known only by that.
struct AccountNow {
  std::string name;
  bool expired = false;
};

/// Fails if the account has expired, has been removed, or has left its uid to another. A user
/// without a name must still have no account.
Expected<> check_account(const pb::User& user, const std::optional<AccountNow>& now);

}  // namespace berth::core
