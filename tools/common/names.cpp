#include "tools/common/names.hpp"

#include <map>

#include "base/amounts.hpp"
#include "native/sys/process.hpp"
#include "native/sys/users.hpp"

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

views::Viewer this_host() {
  return {native::wall_clock_ms(), user_name};
}

std::string shell_word(const std::string& word) {
  if (!word.empty() && word.find_first_of(" \t\n\"'\\$&|;<>()*?[]{}#~`!") == std::string::npos)
    return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::string with_share(const std::string& what, std::int64_t share) {
  return share == kWhole ? what : fmt::format("{} ({})", what, format_amount(share));
}

}  // namespace berth::tools
