#pragma once

#include <condition_variable>
#include <deque>
#include <future>
#include <mutex>
#include <thread>

#include "client/client.hpp"
#include "http/message.hpp"

namespace berth::http {

/// Makes large responses one at a time, on one thread that starts with the first. A lock would not
/// bound the memory, since malloc keeps for each thread what that thread once needed.
class Worker {
 public:
  /// Waits for its turn and for the result.
  client::Result<Response> run(std::function<client::Result<Response>()> make) {
    Task task(std::move(make));
    auto result = task.get_future();
    {
      const std::scoped_lock lock(mutex_);
      if (!thread_.joinable())
        thread_ = std::jthread([this](const std::stop_token& stop) { work(stop); });
      tasks_.push_back(std::move(task));
    }
    added_.notify_one();
    return result.get();
  }

 private:
  using Task = std::packaged_task<client::Result<Response>()>;

  void work(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (added_.wait(lock, stop, [&] { return !tasks_.empty(); })) {
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task();
      lock.lock();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any added_;
  std::deque<Task> tasks_;
  std::jthread thread_;
};

}  // namespace berth::http
