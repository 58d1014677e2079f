#include "http/server.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <set>
#include <thread>

#include "base/text.hpp"
#include "http/connection.hpp"
#include "http/listener.hpp"
#include "http/router.hpp"
#include "net/network.hpp"

namespace berth::http {
namespace {

namespace asio = boost::asio;

using Tcp = asio::ip::tcp;

constexpr std::chrono::milliseconds kPauseWithoutDescriptors(100);

Limits limits_of_process() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return Limits(files.rlim_cur);
}

void log_failure(const std::exception& error) {
  spdlog::warn("an HTTP connection failed: {}", printable(error.what()));
}

/// Accepts connections, starts a thread for each, and keeps their number within the limit.
class Acceptor {
 public:
  /// Takes the listener's socket. `router` has to outlive the acceptor.
  Acceptor(Listener& listener, Router& router, std::size_t max_connections)
      : router_(router),
        max_connections_(max_connections),
        // Asio needs the address family only to open sockets, so this also serves IPv6.
        port_(io_, Tcp::v4(), listener.socket.release()) {
    if (!listener.tls) return;
    SSL_CTX_up_ref(listener.tls.get());
    tls_.emplace(listener.tls.get());
  }

  /// Makes the calling thread the I/O thread of all connections.
  [[noreturn]] void run() {
    accept_next();
    while (true) {
      try {
        io_.run();
      } catch (const std::exception& error) {
        log_failure(error);
      }
    }
  }

 private:
  void accept_next() {
    port_.async_accept([this](boost::system::error_code error, Tcp::socket socket) {
      if (error) {
        pause_.expires_after(kPauseWithoutDescriptors);
        pause_.async_wait([this](boost::system::error_code) { accept_next(); });
        return;
      }
      accept_next();
      if (connections_.size() < max_connections_ || close_longest_idle()) serve(std::move(socket));
    });
  }

  /// Makes room for a new connection, so that silent and slow clients keep nobody out. Returns
  /// false if every connection is running a route.
  bool close_longest_idle() {
    const auto oldest = std::ranges::min_element(connections_, {}, &Connection::idle_since);
    if ((*oldest)->idle_since() == Connection::Clock::time_point::max()) return false;
    (*oldest)->close();
    connections_.erase(oldest);
    return true;
  }

  void serve(Tcp::socket socket) {
    ::fcntl(socket.native_handle(), F_SETFD, FD_CLOEXEC);
    net::tune_for_frames(socket.native_handle());
    auto connection = std::make_shared<Connection>(std::move(socket), tls_ ? &*tls_ : nullptr);
    std::thread([this, own = connection]() mutable {
      try {
        client::Client scheduler = router_.make_client();
        own->serve([&](const Request& request) { return router_.answer(request, scheduler); });
      } catch (const std::exception& error) {
        log_failure(error);
      }
      // The last reference goes on the I/O thread, since that closes the socket.
      asio::post(io_, [this, ended = std::move(own)] { connections_.erase(ended); });
    }).detach();
    connections_.insert(std::move(connection));
  }

  Router& router_;
  std::size_t max_connections_;
  asio::io_context io_;
  Tcp::acceptor port_;
  asio::steady_timer pause_{io_};
  std::optional<asio::ssl::context> tls_;
  std::set<std::shared_ptr<Connection>> connections_;  // Only the I/O thread uses it.
};

}  // namespace

struct Server::State {
  State(Listener opened, const std::string& socket, const Limits& limits)
      : listener(std::move(opened)),
        router(socket, listener.tls != nullptr, limits),
        acceptor(listener, router, limits.connections) {}

  Listener listener;
  Router router;
  Acceptor acceptor;
};

Expected<Server> Server::open(const config::SchedulerConfig& config) {
  return open_listener(config).and_then([&](Listener listener) -> Expected<Server> {
    try {
      return Server(
          std::make_shared<State>(std::move(listener), config.socket, limits_of_process()));
    } catch (const boost::system::system_error& error) {
      return fail("http: cannot start the server: {}", error.what());
    }
  });
}

void Server::start() const {
  std::thread([state = state_] { state->acceptor.run(); }).detach();
}

const std::string& Server::address() const {
  return state_->listener.address;
}

const std::string& Server::warning() const {
  return state_->listener.warning;
}

void Server::observe_sync(std::chrono::duration<double> time, std::size_t records) const {
  state_->router.metrics().observe_sync(time.count(), records);
}

}  // namespace berth::http
