#include <spdlog/spdlog.h>

#include <random>
#include <thread>

#include "actors/node/messages.hpp"
#include "base/backoff.hpp"
#include "net/network.hpp"

namespace berth::actors {
namespace {

/// Both daemons often start together, so a missing scheduler is logged only after this long.
constexpr std::chrono::seconds kQuietWait(2);
constexpr std::chrono::minutes kReminderInterval(5);
constexpr Backoff<Duration> kBackoff{Duration(20), Duration(2000)};

class DialerImpl final : public Dialer::base {
 public:
  DialerImpl(caf::actor_config& config, std::string address,
             std::optional<net::Credentials> credentials, Gateway gateway)
      : Dialer::base(config),
        address_(std::move(address)),
        credentials_(std::move(credentials)),
        redialer_(address_),
        gateway_(std::move(gateway)) {}

  behavior_type make_behavior() override {
    return {[this](const Dial& dial) {
      std::this_thread::sleep_for(dial.after);
      net::Connection connection =
          credentials_ ? connect_remotely(*credentials_) : connect_locally();
      send(gateway_, Adopt{connection.socket.release(), std::move(connection.tls)});
    }};
  }

 private:
  void say_why_not(std::string_view cause) const {
    spdlog::warn("waiting for the scheduler at {}: {}", address_, cause);
  }

  net::Connection connect_locally() {
    auto socket = redialer_.connect_within(kQuietWait);
    while (!socket) {
      say_why_not(strerrordesc_np(socket.error()));
      socket = redialer_.connect_within(kReminderInterval);
    }
    return {std::move(*socket)};
  }

  net::Connection connect_remotely(const net::Credentials& credentials) {
    std::string said;
    for (auto pause = kBackoff.first;; pause = kBackoff.after(pause)) {
      auto connection = net::dial(address_, credentials);
      if (connection) return std::move(*connection);
      if (connection.error().message != said) say_why_not(said = connection.error().message);
      // The pause is random, so that a scheduler that returns does not meet all its nodes at once.
      std::this_thread::sleep_for(pause * std::uniform_real_distribution(0.5, 1.0)(random_));
    }
  }

  std::minstd_rand random_{std::random_device()()};
  std::string address_;
  std::optional<net::Credentials> credentials_;
  net::Redialer redialer_;
  Gateway gateway_;
};

}  // namespace

Dialer spawn_dialer(caf::actor_system& system, std::string address,
                    std::optional<net::Credentials> credentials, Gateway gateway) {
  return vital(system.spawn<DialerImpl, caf::detached>(std::move(address), std::move(credentials),
                                                       std::move(gateway)));
}

}  // namespace berth::actors
