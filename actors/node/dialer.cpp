#include <spdlog/spdlog.h>

#include <thread>

#include "actors/node/messages.hpp"
#include "client/socket.hpp"

namespace berth::actors {
namespace {

/// Both daemons start together, so a scheduler that is not there at once is no news.
constexpr std::chrono::seconds kQuietWait(2);
constexpr std::chrono::minutes kReminderInterval(5);

class DialerImpl final : public Dialer::base {
 public:
  DialerImpl(caf::actor_config& config, std::string address, Gateway gateway)
      : Dialer::base(config),
        address_(std::move(address)),
        redialer_(address_),
        gateway_(std::move(gateway)) {}

  behavior_type make_behavior() override {
    return {[this](const Dial& dial) {
      std::this_thread::sleep_for(dial.after);
      auto socket = redialer_.connect_within(kQuietWait);
      while (!socket) {
        spdlog::warn("waiting for the scheduler at {}: {}", address_,
                     strerrordesc_np(socket.error()));
        socket = redialer_.connect_within(kReminderInterval);
      }
      send(gateway_, Adopt{socket->release()});
    }};
  }

 private:
  std::string address_;
  client::Redialer redialer_;
  Gateway gateway_;
};

}  // namespace

Dialer spawn_dialer(caf::actor_system& system, std::string address, Gateway gateway) {
  return vital(system.spawn<DialerImpl, caf::detached>(std::move(address), std::move(gateway)));
}

}  // namespace berth::actors
