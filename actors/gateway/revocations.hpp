#pragma once

#include <set>
#include <string>

#include "native/sys/errors.hpp"

namespace berth::actors {

/// Each line of these files begins with a certificate's serial.
struct RevocationFiles {
  std::string list;  ///< The authority's.
  std::string kept;  ///< The scheduler's own record of all that has ever been on the list.
};

/// The revoked certificates. They only accumulate, so that a list that is emptied, cut short or
/// replaced by an older one lets nobody back in.
class Revocations {
 public:
  explicit Revocations(RevocationFiles files);

  /// Returns whether there are more than at the last call.
  bool reread();

  [[nodiscard]] const std::set<std::string>& serials() const { return serials_; }

 private:
  void keep_new_ones();

  RevocationFiles files_;
  Expected<std::string> last_read_;
  std::set<std::string> serials_;
  std::string unkept_;
  std::size_t reported_ = 0;
};

}  // namespace berth::actors
