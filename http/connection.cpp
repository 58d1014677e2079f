#include "http/connection.hpp"

#include <spdlog/spdlog.h>

#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/http/read.hpp>
#include <boost/beast/http/write.hpp>
#include <future>
#include <sstream>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "http/encodings.hpp"

namespace berth::http {
namespace {

namespace asio = boost::asio;
namespace beast = boost::beast::http;

using RequestHead = beast::request_header<>;

constexpr std::chrono::seconds kLingerTime(2);
constexpr std::size_t kReadBytes = 8192;

/// The page may use only what this server gives it, and no other page may embed or read any of it.
constexpr std::array<std::pair<const char*, const char*>, 6> kSafetyHeaders{{
    {"Content-Security-Policy",
     "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "object-src 'none'"},
    {"X-Content-Type-Options", "nosniff"},
    {"X-Frame-Options", "DENY"},
    {"Referrer-Policy", "no-referrer"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Cross-Origin-Opener-Policy", "same-origin"},
}};

/// Whether the client sent something wrong, as opposed to leaving or being too slow.
bool is_syntax_error(boost::system::error_code error) {
  return error.category() == make_error_code(beast::error::bad_method).category() &&
         error != beast::error::end_of_stream && error != beast::error::partial_message;
}

Response malformed(int status) {
  return error_response(
      status, "invalid",
      fmt::format("the request is not valid HTTP, or it has a line above {} or headers above {}",
                  format_size(kMaxLineBytes), format_size(kMaxHeaderBytes)));
}

/// Applies the rules that are stricter than the parser's, and copies what the routes need.
tl::expected<Request, Response> to_request(const RequestHead& head) {
  if (head.method() == beast::verb::unknown) return tl::unexpected(malformed(400));
  if (head.target().size() > kMaxLineBytes) return tl::unexpected(malformed(414));
  Request request{std::string(head.method_string())};
  decode_target(std::string(head.target()), request);
  std::size_t total_bytes = head.target().size();
  for (const auto& field : head) {
    const std::size_t line_bytes = field.name_string().size() + field.value().size();
    total_bytes += line_bytes;
    if (line_bytes > kMaxLineBytes || total_bytes > kMaxHeaderBytes)
      return tl::unexpected(malformed(400));
    std::string& values = request.headers[to_lower(std::string(field.name_string()))];
    values += (values.empty() ? "" : ", ") + std::string(field.value());
  }
  // The parser would take a body in any other coding for the next request.
  if (request.headers.contains("transfer-encoding") &&
      to_lower(request.header("transfer-encoding")) != "chunked")
    return tl::unexpected(error_response(400, "invalid", "the body's length is unclear"));
  return request;
}

void compress(Response& response) {
  if (response.body.empty() || response.content_type == "image/png") return;
  if (auto packed = gzip(response.body)) {
    response.body = std::move(*packed);
    response.headers.emplace_back("Content-Encoding", "gzip");
    response.headers.emplace_back("Vary", "Accept-Encoding");
  }
}

/// The status line and the headers.
std::string head_of(const Response& response, bool keep_alive) {
  beast::response_header<> head;
  head.result(static_cast<unsigned>(response.status));
  for (const auto& [name, value] : kSafetyHeaders) head.set(name, value);
  head.set(beast::field::cache_control, "no-store");
  for (const auto& [name, value] : response.headers) head.set(name, value);
  if (!response.content_type.empty()) head.set(beast::field::content_type, response.content_type);
  if (!response.etag.empty()) head.set(beast::field::etag, response.etag);
  if (head.result() != beast::status::not_modified)
    head.set(beast::field::content_length, std::to_string(response.body.size() + response.length));
  head.set(beast::field::connection, keep_alive ? "keep-alive" : "close");
  return (std::ostringstream() << head).str();
}

}  // namespace

Connection::Connection(asio::ip::tcp::socket socket, asio::ssl::context* tls)
    : tcp_(std::move(socket)) {
  if (tls != nullptr) tls_ = std::make_unique<TlsStream>(tcp_, *tls);
}

/// Calls `start(stream, done)` on the I/O thread, and waits until the operation that it starts has
/// called `done`. If the deadline comes first, Beast closes the socket.
template <class Start>
Connection::ErrorCode Connection::await(Start start) {
  auto promise = std::make_shared<std::promise<ErrorCode>>();
  auto result = promise->get_future();
  asio::post(tcp_.get_executor(), [this, start = std::move(start), promise = std::move(promise)] {
    const auto done = [promise](ErrorCode error, std::size_t /*bytes*/ = 0) {
      promise->set_value(error);
    };
    tcp_.expires_at(deadline_);
    tls_ ? start(*tls_, done) : start(tcp_, done);
  });
  return result.get();
}

void Connection::serve(const Handler& handler) {
  set_time_limit(kReadTimeLimit);
  if (tls_ && await([this](auto& /*stream*/, const auto& done) {
        tls_->async_handshake(asio::ssl::stream_base::server, done);
      }))
    return;
  while (await_request() && serve_request(handler)) set_time_limit(kReadTimeLimit);
  linger();
}

/// Waits for the first byte of a request, so that the time for its headers counts from there.
bool Connection::await_request() {
  return unparsed_.size() > 0 || !read_more();
}

Connection::ErrorCode Connection::read_more() {
  const std::size_t room = std::min(kReadBytes, unparsed_.max_size() - unparsed_.size());
  return await([this, room](auto& stream, const auto& done) {
    stream.async_read_some(unparsed_.prepare(room),
                           [this, done](ErrorCode error, std::size_t bytes) {
                             unparsed_.commit(bytes);
                             done(error);
                           });
  });
}

/// The parser's own limit starts anew with each piece that it is given, so the bytes are counted
/// here.
Connection::ErrorCode Connection::read_head() {
  for (std::size_t parsed = 0;;) {
    ErrorCode error;
    const std::size_t used = parser_->put(unparsed_.data(), error);
    unparsed_.consume(used);
    parsed += used;
    if (parser_->is_header_done() || (error && error != beast::error::need_more)) return error;
    if (parsed + unparsed_.size() >= kMaxHeaderBytes) return beast::error::header_limit;
    if (const ErrorCode failed = read_more()) return failed;
  }
}

/// Returns whether another request may follow.
bool Connection::serve_request(const Handler& handler) {
  parser_ = std::make_unique<Parser>();
  parser_->header_limit(kMaxHeaderBytes);
  parser_->body_limit(UINT64_MAX);  // The route sets the real limit, through `read_body`.
  set_time_limit(kReadTimeLimit);
  if (const ErrorCode error = read_head()) {
    // A peer that has not even ended its first line may not speak HTTP at all.
    const std::string_view rest(static_cast<const char*>(unparsed_.data().data()),
                                unparsed_.size());
    const bool has_line = !parser_->get().target().empty() || rest.find('\n') != rest.npos;
    if (is_syntax_error(error) && has_line) send(malformed(400), {}, false);
    return false;
  }
  auto request = to_request(parser_->get());
  if (!request) return send(std::move(request.error()), {}, false);
  request->read_body = [&](std::size_t max_bytes) { return read_body(*request, max_bytes); };
  Response response = run(handler, *request);
  // What is left of an unread body must not be taken for the next request.
  return send(std::move(response), *request, parser_->is_done() && parser_->keep_alive());
}

Response Connection::run(const Handler& handler, const Request& request) {
  Response response;
  idle_since_ = Clock::time_point::max();
  try {
    response = handler(request);
  } catch (const std::exception& error) {
    spdlog::warn("an HTTP request failed: {}", printable(error.what()));
    response = error_response(500, "internal", "the request could not be carried out");
  }
  idle_since_ = Clock::now();
  return response;
}

tl::expected<std::string, Response> Connection::read_body(const Request& request,
                                                          std::size_t max_bytes) {
  if (parser_->is_done()) return std::string();
  if (request.headers.contains("content-encoding"))
    return tl::unexpected(error_response(415, "invalid", "send the body uncompressed"));
  ErrorCode error = beast::error::body_limit;
  if (parser_->content_length().value_or(0) <= max_bytes) {
    parser_->body_limit(max_bytes);
    set_time_limit(max_bytes > kMaxBodyBytes ? kUploadTimeLimit : kReadTimeLimit);
    if (to_lower(request.header("expect")) == "100-continue")
      write("HTTP/1.1 100 Continue\r\n\r\n");
    error = await([this](auto& stream, const auto& done) {
      beast::async_read(stream, unparsed_, *parser_, done);
    });
  }
  if (!error) return std::move(parser_->get().body());
  if (error != beast::error::body_limit)
    return tl::unexpected(error_response(400, "invalid", "the body is cut short"));
  return tl::unexpected(error_response(
      413, "limit",
      "this body may have at most " + format_size(static_cast<std::int64_t>(max_bytes))));
}

/// Returns whether another request may follow, which needs `keep_alive` and a whole answer.
bool Connection::send(Response response, const Request& request, bool keep_alive) {
  if (!response.etag.empty() && request.header("if-none-match") == response.etag) {
    response.status = 304;
    response.content_type.clear();
    response.body.clear();
  }
  // Plain HTTP is served only on loopback, where gzip costs more than it saves.
  if (tls_ && request.header("accept-encoding").find("gzip") != std::string::npos)
    compress(response);
  set_time_limit(kWriteTimeLimit);
  if (!write(head_of(response, keep_alive))) return false;
  if (request.method == "HEAD") return keep_alive;
  if (!response.body.empty() && !write(response.body)) return false;
  for (std::uint64_t offset = 0; offset < response.length;) {
    const std::string piece = response.read_piece(offset).substr(0, response.length - offset);
    set_time_limit(kWriteTimeLimit);
    if (piece.empty() || !write(piece)) return false;
    offset += piece.size();
  }
  return keep_alive;
}

bool Connection::write(std::string_view bytes) {
  return !await([bytes](auto& stream, const auto& done) {
    asio::async_write(stream, asio::buffer(bytes.data(), bytes.size()), done);
  });
}

/// Reads and drops what the client still sends. Closing a socket that has unread bytes resets the
/// connection, and the client might then never see the last answer.
void Connection::linger() {
  set_time_limit(kLingerTime);
  if (tls_)
    std::ignore = await([this](auto& /*stream*/, const auto& done) { tls_->async_shutdown(done); });
  std::array<char, kReadBytes> dropped{};
  const auto drop_some = [&](auto& /*stream*/, const auto& done) {
    ::shutdown(tcp_.socket().native_handle(), SHUT_WR);
    tcp_.async_read_some(asio::buffer(dropped), done);
  };
  for (ErrorCode error; !error && Clock::now() < deadline_;) error = await(drop_some);
}

}  // namespace berth::http
