#include "http/server.hpp"

#include <poll.h>
#include <pthread.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <thread>

#include "base/text.hpp"
#include "http/connection.hpp"
#include "http/listener.hpp"
#include "http/site.hpp"

namespace berth::http {
namespace {

constexpr std::chrono::milliseconds kPauseWithoutDescriptors(100);
/// Whatever `ulimit -s` says: the library's regular expressions recurse for each byte of a header.
constexpr std::size_t kStackBytes = std::size_t{16} << 20;

/// The open connections. At the limit, a new one pushes out the one that has gone longest without a
/// request being worked on, so that silent and slow peers keep nobody out.
class Seats {
 public:
  explicit Seats(std::size_t count) : count_(count) {}

  bool take(int socket) {
    const std::scoped_lock lock(mutex_);
    if (seats_.size() >= count_) {
      const auto oldest = std::ranges::find(seats_, false, &Seat::busy);
      if (oldest == seats_.end()) return false;
      ::shutdown(oldest->socket, SHUT_RDWR);
      seats_.erase(oldest);
    }
    seats_.push_back({socket});
    return true;
  }

  void set_busy(int socket, bool busy) {
    const std::scoped_lock lock(mutex_);
    if (std::erase_if(seats_, is(socket)) > 0) seats_.push_back({socket, busy});
  }

  /// Before the socket is closed.
  void leave(int socket) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(seats_, is(socket));
  }

 private:
  struct Seat {
    int socket;
    bool busy = false;
  };

  static std::function<bool(const Seat&)> is(int socket) {
    return [socket](const Seat& seat) { return seat.socket == socket; };
  }

  std::size_t count_;
  std::mutex mutex_;
  std::vector<Seat> seats_;
};

Limits limits_of_process() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return Limits(files.rlim_cur);
}

}  // namespace

struct Server::State {
  State(Listener opened, const std::string& socket, const Limits& limits)
      : listener(std::move(opened)),
        site(socket, listener.tls != nullptr, limits),
        seats(limits.connections) {}

  Listener listener;
  Site site;
  Seats seats;
};

namespace {

/// One connection, which its thread owns.
class Visit {
 public:
  Visit(Server::State& server, net::Socket socket) : server_(server), socket_(std::move(socket)) {}
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;
  ~Visit() { server_.seats.leave(socket_.get()); }

  static void start(std::unique_ptr<Visit> visit) {
    const auto run = [](void* handed) -> void* {
      std::unique_ptr<Visit>(static_cast<Visit*>(handed))->serve();
      return nullptr;
    };
    pthread_attr_t attributes;
    ::pthread_attr_init(&attributes);
    ::pthread_attr_setstacksize(&attributes, kStackBytes);
    ::pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    if (pthread_t thread{}; ::pthread_create(&thread, &attributes, run, visit.get()) == 0)
      std::ignore = visit.release();
    ::pthread_attr_destroy(&attributes);
  }

 private:
  void serve() {
    try {
      client::Client scheduler = server_.site.make_client();
      serve_connection(socket_.get(), server_.listener.tls.get(), [&](const Request& request) {
        server_.seats.set_busy(socket_.get(), true);
        Response response = server_.site.answer(request, scheduler);
        server_.seats.set_busy(socket_.get(), false);
        return response;
      });
    } catch (const std::exception& error) {
      spdlog::warn("an HTTP connection failed: {}", printable(error.what()));
    }
  }

  Server::State& server_;
  net::Socket socket_;
};

[[noreturn]] void accept_connections(Server::State& server) {
  pollfd waiting{server.listener.socket.get(), POLLIN, 0};
  while (true) {
    ::poll(&waiting, 1, -1);
    net::Socket socket(::accept4(waiting.fd, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!socket) {
      if (errno != EAGAIN && errno != ECONNABORTED)
        std::this_thread::sleep_for(kPauseWithoutDescriptors);
    } else if (server.seats.take(socket.get())) {
      net::tune_for_frames(socket.get());
      Visit::start(std::make_unique<Visit>(server, std::move(socket)));
    }
  }
}

}  // namespace

Expected<Server> Server::open(const config::SchedulerConfig& config) {
  return open_listener(config).map([&](Listener listener) {
    return Server(std::make_shared<State>(std::move(listener), config.socket, limits_of_process()));
  });
}

void Server::start() const {
  std::thread([state = state_] { accept_connections(*state); }).detach();
}

const std::string& Server::address() const {
  return state_->listener.address;
}

const std::string& Server::warning() const {
  return state_->listener.warning;
}

void Server::observe_sync(std::chrono::duration<double> time, std::size_t records) const {
  state_->site.metrics().observe_sync(time.count(), records);
}

}  // namespace berth::http
