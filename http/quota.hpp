#pragma once

#include <memory>
#include <mutex>
#include <set>
#include <string>

namespace berth::http {

/// Limits the requests that are under way, in all and for each user. It is thread-safe.
class Quota {
 public:
  Quota(std::size_t total, std::size_t per_user) : total_(total), per_user_(per_user) {}

  /// Returns a ticket, which counts for as long as it lives, or null if a limit is reached.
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
