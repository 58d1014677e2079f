#include "http/serial_worker.hpp"

#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <future>

namespace berth::http {

client::Result<Response> SerialWorker::run(std::function<client::Result<Response>()> make) {
  std::call_once(started_, [this] { thread_ = std::make_shared<boost::asio::thread_pool>(1); });
  std::packaged_task task(std::move(make));
  auto result = task.get_future();
  boost::asio::post(*thread_, [task = std::move(task)]() mutable { task(); });
  return result.get();
}

}  // namespace berth::http
