#pragma once

// What HTTP lets its peers take up. docs/http.md has them for users.

#include <algorithm>
#include <chrono>

namespace berth::http {

/// A client has this long to begin a request, again for its headers, and again for its body.
inline constexpr std::chrono::seconds kReadTimeLimit(10);
inline constexpr std::chrono::seconds kWriteTimeLimit(30);
inline constexpr std::chrono::seconds kFollowTime(20);

inline constexpr std::size_t kMaxLineBytes = 8192;
inline constexpr std::size_t kMaxHeaderBytes = 32768;
inline constexpr std::size_t kMaxBodyBytes = std::size_t{1} << 20;

/// An upload is a job whose files make its body larger than `kMaxBodyBytes`. Few are read at once,
/// and they have longer to arrive.
inline constexpr std::size_t kMaxUploadBytes = std::size_t{12} << 20;
inline constexpr std::chrono::seconds kUploadTimeLimit(60);
inline constexpr std::size_t kMaxUploads = 4;
inline constexpr std::size_t kMaxUploadsPerUser = 2;

/// Requests that follow a job have one quota of `requests`, and all others with a token have a
/// second. Some connections are thus always left for requests that need no token.
struct Limits {
  static constexpr std::size_t kMaxConnections = 512;

  /// A connection takes three descriptors, and most of the process's are for nodes and clients.
  explicit Limits(std::size_t descriptors)
      : connections(std::clamp<std::size_t>(descriptors / 32, 8, kMaxConnections)) {}

  std::size_t connections;
  std::size_t requests = connections / 8 * 3;
  std::size_t requests_per_user = connections / 8;
};

}  // namespace berth::http
