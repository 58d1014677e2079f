#pragma once

// What a gateway lets its peers take up. docs/limits.md has them for users.

#include <chrono>

#include "net/frame.hpp"

namespace berth::actors {

/// A new connection may go this long without a byte of its first request.
inline constexpr std::chrono::seconds kFirstRequestTimeLimit(10);

inline constexpr std::size_t kMaxConnectionsPerUser = 2048;
inline constexpr int kMaxUnansweredRequests = 16;

/// What is read of the first message of a peer that is refused.
inline constexpr std::size_t kMaxRefusedBytes = 65536;

/// Answers that one connection has yet to read.
inline constexpr std::size_t kMaxUnreadBytes = 2 * net::kMaxFrameBytes;

/// Those, and unfinished requests, over all the connections of one user.
inline constexpr std::size_t kMaxBufferedBytesPerUser = 16 * net::kMaxFrameBytes;

/// How the process's descriptors are shared out, so that there is always room for nodes and admins.
struct ConnectionLimits {
  /// Kept for the store and the like. At the very limit CAF's accept loop would spin.
  static constexpr std::size_t kSpareDescriptors = 256;

  explicit ConnectionLimits(std::size_t descriptors)
      : all(std::max(descriptors, 2 * kSpareDescriptors) - kSpareDescriptors) {}

  std::size_t all;
  std::size_t with_users = all / 4 * 3;  ///< Past this many in all, only nodes and admins get in.
  std::size_t per_user = std::min(kMaxConnectionsPerUser, all / 4);
  std::size_t strangers = all / 8;  ///< Not yet identified. A new one pushes out the oldest.
};

}  // namespace berth::actors
