#include "actors/gateway.hpp"

#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "client/frame.hpp"

namespace berth::actors {
namespace {

namespace io = caf::io;

constexpr std::size_t kReadBytes = 16384;
/// Descriptors kept for the store and the like. At the very limit CAF's accept loop would spin.
constexpr rlim_t kSpareDescriptors = 256;

using Broker =
    Gateway::extend<caf::reacts_to<io::new_connection_msg>, caf::reacts_to<io::new_data_msg>,
                    caf::reacts_to<io::connection_closed_msg>,
                    caf::reacts_to<io::acceptor_closed_msg>>;

std::size_t max_connections() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return std::max(files.rlim_cur, 2 * kSpareDescriptors) - kSpareDescriptors;
}

class GatewayBroker final : public Broker::broker_base {
 public:
  GatewayBroker(caf::actor_config& config, GatewayOwner owner)
      : Broker::broker_base(config), owner_(std::move(owner)) {}

  behavior_type make_behavior() override {
    return {
        [this](const Listen& listen) { add_doorman(listen.fd); },
        [this](const Adopt& adopt) { open(add_scribe(adopt.fd)); },
        [this](const core::Send& message) { transmit(message); },
        [this](const core::Close& message) {
          if (const auto found = handles_.find(message.connection); found != handles_.end()) {
            hang_up(found->second);
          }
        },
        [this](const io::new_connection_msg& message) { open(message.handle); },
        [this](const io::new_data_msg& message) { receive(message); },
        [this](const io::connection_closed_msg& message) { forget(message.handle); },
        [](const io::acceptor_closed_msg&) { die("the listening socket closed"); },
    };
  }

 private:
  struct Peer {
    core::ConnectionId id{};
    client::FrameReader reader;
  };

  void open(io::connection_handle handle) {
    ucred peer{};
    socklen_t size = sizeof peer;
    if (peers_.size() >= max_connections_ ||
        ::getsockopt(static_cast<int>(handle.id()), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
      spdlog::warn("refused a connection, with {} open", peers_.size());
      close(handle);
      return;
    }
    const core::ConnectionId id{++last_id_};
    peers_[handle] = Peer{id};
    handles_[id] = handle;
    configure_read(handle, io::receive_policy::at_most(kReadBytes));
    send(owner_, Connected{id, peer.uid, peer.gid});
  }

  void receive(const io::new_data_msg& message) {
    const auto found = peers_.find(message.handle);
    if (found == peers_.end()) return;
    Peer& peer = found->second;
    peer.reader.feed({message.buf.data(), message.buf.size()});
    while (true) {
      auto next = peer.reader.next();
      if (!next) {
        spdlog::warn("closed a connection: {}", next.error());
        hang_up(message.handle);
        return;
      }
      std::optional<pb::Envelope>& envelope = *next;
      if (!envelope) return;
      send(owner_, Received{peer.id, std::move(*envelope)});
    }
  }

  void transmit(const core::Send& message) {
    const auto found = handles_.find(message.connection);
    if (found == handles_.end()) return;
    const std::string frame = client::encode_frame(message.envelope);
    write(found->second, frame.size(), frame.data());
    flush(found->second);
  }

  /// What has been written still goes out.
  void hang_up(io::connection_handle handle) {
    close(handle);
    forget(handle);
  }

  void forget(io::connection_handle handle) {
    const auto peer = peers_.extract(handle);
    if (!peer) return;
    handles_.erase(peer.mapped().id);
    send(owner_, Disconnected{peer.mapped().id});
  }

  GatewayOwner owner_;
  // CAF's handles are descriptors, and are reused at once. A late reply must not follow them.
  std::unordered_map<io::connection_handle, Peer> peers_;
  std::unordered_map<core::ConnectionId, io::connection_handle> handles_;
  std::uint64_t last_id_ = 0;
  std::size_t max_connections_ = max_connections();
};

}  // namespace

Gateway spawn_gateway(caf::actor_system& system, GatewayOwner owner) {
  return vital(spawn_broker<GatewayBroker>(system, std::move(owner)));
}

}  // namespace berth::actors
