#pragma once

#include <atomic>
#include <boost/asio/ssl/stream.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/core/tcp_stream.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <chrono>
#include <memory>

#include "http/limits.hpp"
#include "http/message.hpp"

namespace berth::http {

/// One client's connection. Boost.Beast parses and writes the messages, and enforces the limits on
/// their sizes and times.
///
/// Two threads share the work. The socket and its timers are touched only by the server's I/O
/// thread. `serve` runs on a thread of the connection's own, so that a route may block.
class Connection {
 public:
  using Clock = std::chrono::steady_clock;
  using Handler = std::function<Response(const Request&)>;

  /// `tls` is null for plain HTTP.
  Connection(boost::asio::ip::tcp::socket socket, boost::asio::ssl::context* tls);

  /// Answers requests until the client leaves or breaks a limit.
  void serve(const Handler& handler);

  /// Makes `serve` return soon. Only the I/O thread may call it.
  void close() { tcp_.close(); }

  /// When it opened or last had an answer ready. It is `time_point::max()` while a route runs.
  [[nodiscard]] Clock::time_point idle_since() const { return idle_since_; }

 private:
  using ErrorCode = boost::system::error_code;
  using Parser = boost::beast::http::request_parser<boost::beast::http::string_body>;
  using TlsStream = boost::asio::ssl::stream<boost::beast::tcp_stream&>;

  template <class Start>
  ErrorCode await(Start start);
  void set_time_limit(Clock::duration time) { deadline_ = Clock::now() + time; }

  bool await_request();
  ErrorCode read_more();
  ErrorCode read_head();
  bool serve_request(const Handler& handler);
  Response run(const Handler& handler, const Request& request);
  tl::expected<std::string, Response> read_body(const Request& request, std::size_t max_bytes);
  bool send(Response response, const Request& request, bool keep_alive);
  bool write(std::string_view bytes);
  void linger();

  boost::beast::tcp_stream tcp_;
  std::unique_ptr<TlsStream> tls_;
  boost::beast::flat_buffer unparsed_{kMaxHeaderBytes};
  std::unique_ptr<Parser> parser_;  // Each request has a new one.
  Clock::time_point deadline_;
  std::atomic<Clock::time_point> idle_since_{Clock::now()};
};

}  // namespace berth::http
