#pragma once

#include <chrono>

#include "native/sys/files.hpp"

namespace berth::native {

struct Rights {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
};

/// While it lives, this thread of root's opens files with the rights of that user, and with no
/// further groups. In any other process it does nothing.
class AsUser {
 public:
  AsUser(uid_t uid, gid_t gid);
  AsUser(const AsUser&) = delete;
  AsUser& operator=(const AsUser&) = delete;
  ~AsUser();

 private:
  std::vector<gid_t> own_groups_;
};

/// Copies the plain file at `path` into `copy`, in a child that has these rights and no others.
/// The error is an errno value: EINVAL for another kind of file, ENODATA for an empty one, EFBIG
/// for one above `max_bytes`, and ETIMEDOUT.
tl::expected<void, int> copy_as_user(const Rights& rights, const std::string& path, const Fd& copy,
                                     std::int64_t max_bytes, std::chrono::milliseconds time_limit);

}  // namespace berth::native
