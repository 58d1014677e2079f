#pragma once

#include <memory>
#include <mutex>

#include "client/client.hpp"
#include "http/message.hpp"

namespace boost::asio {
class thread_pool;  // NOLINT(readability-identifier-naming)
}  // namespace boost::asio

namespace berth::http {

/// Makes large responses one at a time, on one thread that starts with the first of them. A lock
/// would not bound the memory, because malloc keeps for each thread what that thread once needed.
class SerialWorker {
 public:
  /// Waits for its turn and for the result.
  client::Result<Response> run(std::function<client::Result<Response>()> make);

 private:
  std::once_flag started_;
  std::shared_ptr<boost::asio::thread_pool> thread_;
};

}  // namespace berth::http
