#pragma once

#include <set>
#include <string>

#include "native/sys/errors.hpp"

namespace berth::native {

/// Tells whether the services that nsswitch.conf names for accounts and groups, such as sss or
/// ldap, answer. The C library does not: it goes on to the next service, and then reports an
/// account as missing, or leaves groups out.
class DirectoryServices {
 public:
  /// Asks each service for a name that no account has, to see whether it answers. It may block.
  Expected<> check();

 private:
  std::set<std::string> have_answered_;
};

}  // namespace berth::native
