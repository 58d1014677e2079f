#pragma once

#include <chrono>
#include <condition_variable>
#include <future>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

namespace berth::devices {

using Deadline = std::chrono::steady_clock::time_point;

inline Deadline deadline_in(std::chrono::milliseconds time) {
  return std::chrono::steady_clock::now() + time;
}

/// Runs calls into a driver that may never return, each on a thread of its own, so that one card
/// which hangs holds up no other. A call may outlive this object, and so has to own all it uses.
class RiskyCalls {
 public:
  /// Starts nothing while an earlier call of that name has not returned. The future is then empty.
  template <class Call>
  std::future<std::invoke_result_t<Call>> start(const std::string& name, Call call) {
    const std::scoped_lock guard(shared_->mutex);
    if (!shared_->under_way.insert(name).second) return {};
    std::promise<std::invoke_result_t<Call>> promise;
    auto future = promise.get_future();
    std::thread([shared = shared_, name, run = std::move(call),
                 answer = std::move(promise)]() mutable {
      auto result = run();
      const std::scoped_lock ending(shared->mutex);
      shared->under_way.erase(name);
      answer.set_value(std::move(result));
      shared->returned.notify_all();
    }).detach();
    return future;
  }

  /// Whether all calls have returned by then.
  [[nodiscard]] bool await_all(Deadline deadline) const {
    std::unique_lock guard(shared_->mutex);
    return shared_->returned.wait_until(guard, deadline,
                                        [&] { return shared_->under_way.empty(); });
  }

 private:
  struct Shared {
    std::mutex mutex;
    std::condition_variable returned;
    std::set<std::string> under_way;
  };

  std::shared_ptr<Shared> shared_ = std::make_shared<Shared>();
};

/// Nothing if the call hangs, or was not started because an earlier one does.
template <class Result>
std::optional<Result> result_by(Deadline deadline, std::future<Result>& call) {
  if (!call.valid() || call.wait_until(deadline) != std::future_status::ready) return std::nullopt;
  return call.get();
}

}  // namespace berth::devices
