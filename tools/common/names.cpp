#include "tools/common/names.hpp"

#include <fmt/chrono.h>

#include <map>

#include "core/amounts.hpp"
#include "native/users.hpp"

namespace berth::tools {

std::string user_name(std::uint32_t uid) {
  static std::map<std::uint32_t, std::string> known;
  auto& name = known[uid];
  if (name.empty())
    name = native::find_account(uid).value_or(native::Account{std::to_string(uid)}).name;
  return name;
}

std::string user_name(const pb::User& user) {
  return user.name().empty() ? user_name(user.uid()) : user.name();
}

std::string local_time(std::int64_t wall_ms) {
  return wall_ms == 0 ? "" : fmt::format("{:%F %T}", fmt::localtime(wall_ms / 1000));
}

std::string with_share(const std::string& what, std::int64_t share) {
  return share == core::kWhole ? what : fmt::format("{} ({})", what, core::format_amount(share));
}

}  // namespace berth::tools
