#include "actors/scheduler/socket_keeper.hpp"

#include <spdlog/spdlog.h>
#include <sys/stat.h>

#include "native/sys/files.hpp"
#include "net/socket.hpp"

namespace berth::actors {
namespace {

constexpr std::chrono::seconds kCheckInterval(1);

using Keeper = caf::typed_actor<caf::reacts_to<Tick>>;
using FileId = std::optional<std::pair<dev_t, ino_t>>;

FileId file_at(const std::string& path) {
  struct stat info {};
  if (::stat(path.c_str(), &info) != 0) return std::nullopt;
  return std::pair(info.st_dev, info.st_ino);
}

class SocketKeeper final : public Keeper::base {
 public:
  SocketKeeper(caf::actor_config& config, std::string path, std::string state_dir, Gateway gateway)
      : Keeper::base(config),
        path_(std::move(path)),
        state_dir_(std::move(state_dir)),
        gateway_(std::move(gateway)),
        socket_file_(file_at(path_)),
        state_folder_(file_at(state_dir_)) {}

  behavior_type make_behavior() override {
    delayed_send(this, kCheckInterval, Tick{});
    return {[this](Tick) {
      const bool is_in_place = socket_file_ && file_at(path_) == socket_file_;
      // A scheduler whose cluster was deleted must not take the socket of a new one in its place.
      if (!is_in_place && file_at(state_dir_) == state_folder_) listen_again();
      delayed_send(this, kCheckInterval, Tick{});
    }};
  }

 private:
  void listen_again() {
    auto socket = net::listen_at(path_);
    if (!socket) {
      if (std::exchange(last_error_, socket.error()) != socket.error()) {
        spdlog::error("the socket is gone, and no local client or node can connect: {}",
                      native::cannot("listen at", path_, socket.error()).value().message);
      }
      return;
    }
    last_error_ = 0;
    socket_file_ = file_at(path_);
    spdlog::warn("the socket {} was gone, and has been made again", path_);
    send(gateway_, Listen{socket->release()});
  }

  std::string path_;
  std::string state_dir_;
  Gateway gateway_;
  FileId socket_file_;
  FileId state_folder_;
  int last_error_ = 0;
};

}  // namespace

void spawn_socket_keeper(caf::actor_system& system, const config::SchedulerConfig& config,
                         const Gateway& gateway) {
  vital(system.spawn<SocketKeeper, caf::detached>(config.socket, config.state_dir, gateway));
}

}  // namespace berth::actors
