#include "core/model/users.hpp"

namespace berth::core {

pb::User user_of(const Caller& caller) {
  pb::User user;
  user.set_uid(caller.uid);
  user.set_gid(caller.gid);
  user.set_name(caller.name);
  return user;
}

bool same_user(const pb::User& one, const pb::User& other) {
  if (one.name().empty() || other.name().empty()) return one.uid() == other.uid();
  return one.name() == other.name();
}

bool may_control(const Caller& caller, const pb::User& owner) {
  return caller.admin || same_user(user_of(caller), owner);
}

std::string label_of(const pb::User& user) {
  return user.name().empty() ? "uid " + std::to_string(user.uid()) : user.name();
}

}  // namespace berth::core
