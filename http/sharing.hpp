#pragma once

// How the connections' threads share out work.

#include <chrono>
#include <mutex>
#include <set>

#include "client/client.hpp"
#include "http/message.hpp"

namespace berth::http {

/// A response that is costly to make and the same for everyone. It is made at most once a second.
/// A failure is not kept, since it may be the fault of one caller's token.
class SharedResponse {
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

/// Counts the requests that are under way.
class Quota {
 public:
  Quota(std::size_t total, std::size_t per_user) : total_(total), per_user_(per_user) {}

  /// The place is taken for as long as the ticket lives. Null if there is none.
  std::shared_ptr<void> enter(const std::string& user) {
    const std::scoped_lock lock(mutex_);
    if (users_.size() >= total_ || users_.count(user) >= per_user_) return nullptr;
    return {this, [place = users_.insert(user)](Quota* quota) {
              const std::scoped_lock leaving(quota->mutex_);
              quota->users_.erase(place);
            }};
  }

 private:
  std::size_t total_;
  std::size_t per_user_;
  std::mutex mutex_;
  std::multiset<std::string> users_;
};

}  // namespace berth::http
