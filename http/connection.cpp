// cpp-httplib parses requests and writes responses, over a stream of ours. Its own sockets would
// not do: they poll while idle, fail for descriptors above 1023, and put no bound on a whole
// request.

#include "http/connection.hpp"

#include <httplib.h>
#include <poll.h>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "http/limits.hpp"
#include "net/openssl.hpp"

namespace berth::http {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kLingerTime(2);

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

/// Fails once it has used up the time or the bytes that it was last allowed.
class BoundedStream final : public httplib::Stream {
 public:
  BoundedStream(int socket, SSL_CTX* tls)
      : socket_(socket),
        tls_(tls != nullptr ? SSL_new(tls) : nullptr),
        broken_(tls != nullptr && !tls_) {
    if (!tls_) return;
    SSL_set_fd(tls_.get(), socket);
    SSL_set_accept_state(tls_.get());
  }

  void allow(Clock::duration time, std::size_t bytes_to_read) {
    deadline_ = Clock::now() + time;
    budget_ = bytes_to_read;
  }

  /// Waits for at least a byte.
  bool fill() {
    if (!unread_.empty()) return true;
    const auto got = transfer(POLLIN, [&] {
      return tls_ ? SSL_read(tls_.get(), buffer_.data(), static_cast<int>(buffer_.size()))
                  : ::recv(socket_, buffer_.data(), buffer_.size(), 0);
    });
    unread_ = {buffer_.data(), got};
    return got > 0;
  }

  ssize_t read(char* into, std::size_t size) override {
    if (budget_ == 0 || !fill()) return -1;
    const std::size_t count = unread_.copy(into, std::min(size, budget_));
    unread_.remove_prefix(count);
    budget_ -= count;
    return static_cast<ssize_t>(count);
  }

  ssize_t write(const char* bytes, std::size_t size) override {
    for (std::string_view rest(bytes, size); !rest.empty();) {
      const auto sent = transfer(POLLOUT, [&] {
        return tls_ ? SSL_write(tls_.get(), rest.data(), static_cast<int>(rest.size()))
                    : ::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
      });
      if (sent == 0) return -1;
      rest.remove_prefix(sent);
    }
    return static_cast<ssize_t>(size);
  }

  /// Closing with bytes unread resets the connection, and the peer might never see the response.
  void finish() {
    if (tls_ && !broken_) SSL_shutdown(tls_.get());
    ::shutdown(socket_, SHUT_WR);
    tls_.reset();
    allow(kLingerTime, 0);
    while (fill()) unread_ = {};
  }

  [[nodiscard]] bool is_readable() const override { return !broken_; }
  [[nodiscard]] bool is_writable() const override { return !broken_; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  /// The library only asks in order to refuse a high number.
  [[nodiscard]] socket_t socket() const override { return 0; }

 private:
  /// The bytes moved. After 0 the stream is broken for good.
  std::size_t transfer(short direction, const std::function<ssize_t()>& attempt) {
    while (!broken_ && Clock::now() < deadline_) {
      const ssize_t moved = attempt();
      if (moved > 0) return static_cast<std::size_t>(moved);
      pollfd ready{socket_, direction, 0};
      if (tls_) {
        const int error = SSL_get_error(tls_.get(), static_cast<int>(moved));
        if (error != SSL_ERROR_WANT_READ && error != SSL_ERROR_WANT_WRITE) break;
        ready.events = error == SSL_ERROR_WANT_READ ? POLLIN : POLLOUT;
      } else if (moved == 0 || (errno != EAGAIN && errno != EINTR)) {
        break;
      }
      const auto left = std::chrono::ceil<Duration>(deadline_ - Clock::now()).count();
      ::poll(&ready, 1, static_cast<int>(std::max<std::int64_t>(left, 0)));
    }
    broken_ = true;
    return 0;
  }

  int socket_;
  std::unique_ptr<SSL, net::Freeing<SSL_free>> tls_;
  bool broken_;
  Clock::time_point deadline_;
  std::size_t budget_ = 0;
  std::array<char, 8192> buffer_{};
  std::string_view unread_;
};

class Connection final : httplib::Server {
 public:
  Connection(int socket, SSL_CTX* tls, std::function<Response(const Request&)> answer)
      : stream_(socket, tls), secure_(tls != nullptr), answer_(std::move(answer)) {
    // Without a socket of its own the library takes itself for shut down, and streams no body.
    svr_sock_ = socket;
    set_default_headers({kSafetyHeaders.begin(), kSafetyHeaders.end()});
    set_pre_routing_handler([this](const httplib::Request& parsed, httplib::Response& out) {
      if (parsed.method == "POST") return HandlerResponse::Unhandled;
      respond(out);
      return HandlerResponse::Handled;
    });
    Post("/", [this](const auto& /*parsed*/, auto& out, const httplib::ContentReader& reader) {
      request_.read_body = [&](std::size_t max_bytes) { return read_body(reader, max_bytes); };
      respond(out);
    });
    set_exception_handler([](const auto& /*parsed*/, auto& out, const std::exception_ptr&) {
      fill_in(error_response(500, "internal", "the request could not be carried out"), out);
    });
    set_error_handler(HandlerWithResponse([](const auto& /*parsed*/, auto& out) {
      if (out.body.empty()) explain_refusal(out);
      return HandlerResponse::Unhandled;
    }));
    set_post_routing_handler([this](const auto& /*parsed*/, httplib::Response& out) {
      out.headers.erase("Keep-Alive");
      out.headers.erase("Accept-Ranges");
      if (!in_step_ && !out.has_header("Connection")) out.set_header("Connection", "close");
      stream_.allow(kWriteTimeLimit, 0);
    });
  }

  void serve() {
    for (bool closed = false; in_step_ && !closed; ticket_.reset()) {
      stream_.allow(kReadTimeLimit, 0);
      if (!stream_.fill()) break;
      stream_.allow(kReadTimeLimit, kMaxHeaderBytes);
      in_step_ = false;
      if (!process_request(stream_, false, closed, [this](auto& parsed) { take(parsed); }))
        closed = true;
    }
    stream_.finish();
  }

 private:
  /// Copies the request, and leaves the library nothing to act on but the length of the body.
  void take(httplib::Request& parsed) {
    request_ = {parsed.method, std::exchange(parsed.path, "/"), parsed.params};
    for (const auto& [name, value] : parsed.headers) {
      std::string& all = request_.headers[to_lower(name)];
      all += (all.empty() ? "" : ", ") + value;
    }
    const std::string length = request_.header("content-length");
    in_step_ = !request_.headers.contains("transfer-encoding") && (length.empty() || length == "0");
    parsed.ranges.clear();
    for (const char* name : {"Accept-Encoding", "Content-Encoding", "Content-Type"})
      parsed.headers.erase(name);
    // It would choose Brotli at its slowest. On loopback even gzip costs more than it saves.
    if (secure_ && request_.header("accept-encoding").find("gzip") != std::string::npos)
      parsed.set_header("Accept-Encoding", "gzip");
  }

  tl::expected<std::string, Response> read_body(const httplib::ContentReader& reader,
                                                std::size_t max_bytes) {
    std::string body;
    if (in_step_) return body;
    const std::string length = request_.header("content-length");
    const std::string framing = to_lower(request_.header("transfer-encoding"));
    const auto size = parse_count(length, UINT64_MAX);
    if (framing.empty() ? !size : framing != "chunked" || !length.empty())
      return tl::unexpected(error_response(400, "invalid", "the body's length is unclear"));
    if (request_.headers.contains("content-encoding"))
      return tl::unexpected(error_response(415, "invalid", "send the body uncompressed"));
    bool fits = size.value_or(0) <= max_bytes;
    // With room for the chunks' own lines.
    stream_.allow(max_bytes > kMaxBodyBytes ? kUploadTimeLimit : kReadTimeLimit, 2 * max_bytes);
    in_step_ = fits && reader([&](const char* bytes, std::size_t count) {
                 return fits = body.append(bytes, count).size() <= max_bytes;
               });
    if (in_step_) return body;
    return tl::unexpected(
        fits ? error_response(400, "invalid", "the body is cut short")
             : error_response(413, "limit",
                              "this body may have at most " +
                                  format_size(static_cast<std::int64_t>(max_bytes))));
  }

  void respond(httplib::Response& out) {
    Response response = answer_(request_);
    ticket_ = std::move(response.ticket);
    if (!response.etag.empty() && request_.header("if-none-match") == response.etag) {
      response.status = 304;
      response.content_type.clear();
      response.body.clear();
    }
    if (response.read_piece && response.length > 0) {
      out.set_content_provider(
          response.length, std::exchange(response.content_type, {}),
          [this, read = std::move(response.read_piece)](std::size_t offset, std::size_t /*length*/,
                                                        httplib::DataSink& sink) {
            const std::string piece = read(offset);
            stream_.allow(kWriteTimeLimit, 0);
            return !piece.empty() && sink.write(piece.data(), piece.size());
          });
    }
    fill_in(std::move(response), out);
  }

  static void fill_in(Response response, httplib::Response& out) {
    out.status = response.status;
    out.body = std::move(response.body);
    if (!response.content_type.empty()) out.set_header("Content-Type", response.content_type);
    if (!response.etag.empty()) out.set_header("ETag", response.etag);
    out.headers.insert(response.headers.begin(), response.headers.end());
    if (!out.has_header("Cache-Control")) out.set_header("Cache-Control", "no-store");
  }

  /// For what the library refuses by itself.
  static void explain_refusal(httplib::Response& out) {
    fill_in(
        error_response(out.status, "invalid",
                       fmt::format("the request is not valid HTTP, or it has a line above 8K or "
                                   "headers above {}",
                                   format_size(kMaxHeaderBytes))),
        out);
    out.set_header("Content-Length", std::to_string(out.body.size()));
  }

  BoundedStream stream_;
  bool secure_;
  std::function<Response(const Request&)> answer_;
  Request request_;
  std::shared_ptr<void> ticket_;
  bool in_step_ = true;  // The next byte begins a request.
};

}  // namespace

void serve_connection(int socket, SSL_CTX* tls,
                      const std::function<Response(const Request&)>& answer) {
  Connection(socket, tls, answer).serve();
}

}  // namespace berth::http
