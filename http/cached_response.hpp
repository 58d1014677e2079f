#pragma once

#include <chrono>
#include <mutex>

#include "client/client.hpp"
#include "http/message.hpp"

namespace berth::http {

/// A response that is costly to make and the same for everyone. It is made at most once a second.
/// A failure is not kept, since it may be the fault of one caller's token.
class CachedResponse {
 public:
  client::Result<Response> get(const std::function<client::Result<Response>()>& make) {
    const std::scoped_lock lock(mutex_);
    if (!response_ || std::chrono::steady_clock::now() >= stale_at_) {
      response_ = make();
      stale_at_ = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    }
    return response_;
  }

 private:
  std::mutex mutex_;
  client::Result<Response> response_;
  std::chrono::steady_clock::time_point stale_at_;
};

}  // namespace berth::http
