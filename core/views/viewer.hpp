#pragma once

#include <cstdint>
#include <string>

#include "proto/model.pb.h"

namespace berth::views {

/// What a view needs from the host that it is made on.
struct Viewer {
  std::int64_t now_ms = 0;
  std::string (*account_name)(std::uint32_t uid) = nullptr;  ///< Or else the number.

  [[nodiscard]] std::string name_of(const pb::User& user) const {
    return user.name().empty() ? account_name(user.uid()) : user.name();
  }
};

/// Empty for 0.
std::string local_time(std::int64_t wall_ms);

}  // namespace berth::views
