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

// For peers that are not trusted. Together they get three quarters of all connections at most, so
// that there is always room for nodes and admins.
constexpr std::size_t kMaxConnectionsPerUser = 2048;
constexpr int kMaxUnansweredRequests = 16;
constexpr std::size_t kMaxUnreadBytes = 2 * client::kMaxFrameBytes;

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
    uid_t uid = 0;
    bool trusted = false;
    int unanswered = 0;
    client::FrameReader reader;
  };

  [[nodiscard]] bool has_room_for(uid_t uid, bool trusted) const {
    if (trusted) return peers_.size() < max_connections_;
    const auto own = connections_of_.find(uid);
    return peers_.size() < max_connections_ / 4 * 3 &&
           (own == connections_of_.end() ||
            own->second < std::min(kMaxConnectionsPerUser, max_connections_ / 4));
  }

  void open(io::connection_handle handle) {
    ucred peer{};
    socklen_t size = sizeof peer;
    const bool known =
        ::getsockopt(static_cast<int>(handle.id()), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
    const bool trusted = peer.uid == 0 || peer.uid == ::geteuid();
    if (!known || !has_room_for(peer.uid, trusted)) {
      spdlog::warn("refused a connection of uid {}: too many are open", peer.uid);
      close(handle);
      return;
    }
    const core::ConnectionId id{++last_id_};
    peers_[handle] = Peer{id, peer.uid, trusted};
    handles_[id] = handle;
    ++connections_of_[peer.uid];
    configure_read(handle, io::receive_policy::at_most(kReadBytes));
    send(owner_, Connected{id, peer.uid, peer.gid, trusted});
  }

  void receive(const io::new_data_msg& message) {
    const auto found = peers_.find(message.handle);
    if (found == peers_.end()) return;
    Peer& peer = found->second;
    peer.reader.feed({message.buf.data(), message.buf.size()});
    while (true) {
      auto next = peer.reader.next();
      if (!next) {
        evict(message.handle, next.error());
        return;
      }
      std::optional<pb::Envelope>& envelope = *next;
      if (!envelope) return;
      if (!peer.trusted && ++peer.unanswered > kMaxUnansweredRequests) {
        evict(message.handle, "too many unanswered requests");
        return;
      }
      send(owner_, Received{peer.id, std::move(*envelope)});
    }
  }

  void transmit(const core::Send& message) {
    const auto found = handles_.find(message.connection);
    if (found == handles_.end()) return;
    if (Peer& peer = peers_.at(found->second); !peer.trusted) {
      --peer.unanswered;
      if (wr_buf(found->second).size() > kMaxUnreadBytes) {
        evict(found->second, "it does not read its answers");
        return;
      }
    }
    const std::string frame = client::encode_frame(message.envelope);
    write(found->second, frame.size(), frame.data());
    flush(found->second);
  }

  /// CAF's own close would wait for the peer to read what is left.
  void evict(io::connection_handle handle, std::string_view why) {
    spdlog::warn("closed a connection of uid {}: {}", peers_.at(handle).uid, why);
    ::shutdown(static_cast<int>(handle.id()), SHUT_RDWR);
    hang_up(handle);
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
    if (--connections_of_[peer.mapped().uid] == 0) connections_of_.erase(peer.mapped().uid);
    send(owner_, Disconnected{peer.mapped().id});
  }

  GatewayOwner owner_;
  std::unordered_map<uid_t, std::size_t> connections_of_;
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
