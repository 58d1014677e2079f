#include "actors/gateway.hpp"

#include <netdb.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <unordered_map>

#include "actors/gateway/authenticator.hpp"
#include "actors/gateway/limits.hpp"
#include "actors/gateway/tls_transport.hpp"
#include "host/caller_account.hpp"

namespace berth::actors {
namespace {

namespace io = caf::io;
using Clock = std::chrono::steady_clock;

/// CAF zeroes a connection's whole buffer before each read, which with thousands of them empties
/// the processor's cache. So a buffer is large only after a read that has filled a small one.
constexpr std::size_t kSmallRead = 1024;
constexpr std::size_t kLargeRead = 16384;
constexpr std::chrono::seconds kSweepInterval(1);
/// A submission that comes later than this after the look at its caller's account waits for
/// another.
constexpr std::chrono::milliseconds kAccountLife(250);
/// For each sweep, so that a wrong client cannot fill the log.
constexpr int kMaxComplaints = 10;

using Broker =
    Gateway::extend<caf::reacts_to<Admission>, caf::reacts_to<Revoked>, caf::reacts_to<Tick>,
                    caf::reacts_to<io::new_connection_msg>, caf::reacts_to<io::new_data_msg>,
                    caf::reacts_to<io::connection_closed_msg>,
                    caf::reacts_to<io::acceptor_closed_msg>>;

std::size_t descriptor_limit() {
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  return files.rlim_cur;
}

core::Caller local_caller(io::connection_handle handle) {
  ucred peer{.uid = core::kNoUid, .gid = core::kNoUid};
  socklen_t size = sizeof peer;
  ::getsockopt(static_cast<int>(handle.id()), SOL_SOCKET, SO_PEERCRED, &peer, &size);
  return {peer.uid, peer.gid, host::runs_the_cluster(peer.uid)};
}

/// Of one end of a connection, by `getpeername` or `getsockname`.
std::string ip_address(io::connection_handle handle, int (*get_name)(int, sockaddr*, socklen_t*)) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  std::array<char, NI_MAXHOST> text{};
  if (get_name(static_cast<int>(handle.id()), address, &size) == 0)
    ::getnameinfo(address, size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  constexpr std::string_view kMapped = "::ffff:";
  const std::string_view found = text.data();
  return std::string(found.starts_with(kMapped) ? found.substr(kMapped.size()) : found);
}

core::Caller remote_caller(const net::Identity& identity, io::connection_handle handle) {
  return {core::kNoUid,
          core::kNoUid,
          identity.role == net::Role::admin,
          identity.name,
          true,
          identity.role == net::Role::node,
          ip_address(handle, ::getpeername),
          ip_address(handle, ::getsockname),
          identity.serial,
          false,
          identity.ends_at};
}

class GatewayBroker final : public Broker::broker_base {
 public:
  GatewayBroker(caf::actor_config& config, GatewayOwner owner)
      : Broker::broker_base(config), owner_(std::move(owner)) {}

  behavior_type make_behavior() override {
    return {
        [this](const Listen& request) { listen(request); },
        [this](const Adopt& request) { adopt(request); },
        [this](const core::Send& message) {
          if (Peer* peer = find(message.connection)) transmit(*peer, message);
        },
        [this](const SendAll& all) {
          for (const core::Send& message : all.messages) {
            if (Peer* peer = find(message.connection)) transmit(*peer, message);
          }
        },
        [this](const core::Close& message) {
          if (Peer* peer = find(message.connection)) hang_up(*peer);
        },
        [this](const Admission& admission) {
          if (Peer* peer = find(admission.connection))
            admission.again ? readmit(*peer, admission) : admit(*peer, admission);
        },
        [this](const Revoked& list) { drop_revoked(list.serials); },
        [this](Tick) { sweep(); },
        [this](const io::new_connection_msg& message) { accept(message); },
        [this](io::new_data_msg& message) { receive(message); },
        [this](const io::connection_closed_msg& message) {
          const auto found = peers_.find(message.handle);
          if (found == peers_.end()) return;
          const auto& tls = found->second.tls;
          if (tls && !tls->error().empty()) complain(found->second, tls->error());
          forget(found->second);
        },
        [](const io::acceptor_closed_msg&) { die("the listening socket closed"); },
    };
  }

 private:
  enum class Stage : std::uint8_t { handshake, authenticating, refused, admitted };

  struct Peer {
    core::ConnectionId id{};
    io::connection_handle handle;
    std::shared_ptr<net::TlsSession> tls;
    Authenticator authenticator;
    Stage stage = Stage::admitted;
    std::string label;  // For the log; once admitted, also whose usage it counts toward.
    core::Caller caller;
    Clock::time_point looked_up_at;
    std::optional<pb::Envelope>
        held;  // A request that waits for the authenticator, and holds up the rest.
    pb::Envelope refusal;
    bool trusted = false;    // An admin or a node.
    bool unlimited = false;  // A node's link, which has heartbeats to watch over it.
    int unanswered = 0;
    std::size_t buffered = 0;  // As last counted.
    net::FrameReader reader;
  };

  struct Usage {
    std::size_t connections = 0;
    std::size_t buffered = 0;
  };

  // ---- Letting peers in ----

  void listen(const Listen& request) {
    if (authenticators_.empty()) delayed_send(this, kSweepInterval, Tick{});
    const auto door = io::accept_handle::from_int(request.fd);
    if (!request.credentials && local_door_) {
      authenticators_[door] = authenticators_.extract(*local_door_).mapped();
      close(*local_door_);
    } else {
      authenticators_[door] =
          spawn_authenticator(system(), caf::actor_cast<Broker>(this), request.revocations);
    }
    if (!request.credentials) {
      local_door_ = door;
      add_doorman(request.fd);
      return;
    }
    add_doorman(make_tls_doorman(system(), request.fd, *request.credentials,
                                 [this](auto session) { accepted_tls_ = std::move(session); }));
  }

  Peer& open(io::connection_handle handle, std::shared_ptr<net::TlsSession> tls) {
    const core::ConnectionId id{++last_id_};
    handles_[id] = handle;
    configure_read(handle, io::receive_policy::at_most(kSmallRead));
    return peers_[handle] = Peer{id, handle, std::move(tls)};
  }

  void adopt(const Adopt& request) {
    if (request.tls) {
      add_scribe(make_tls_scribe(system(), request.fd, request.tls));
    } else {
      add_scribe(request.fd);
    }
    Peer& peer = open(io::connection_handle::from_int(request.fd), request.tls);
    peer.label = request.tls ? "the scheduler" : "a daemon";
    peer.trusted = peer.unlimited = true;
    ++usage_[peer.label].connections;
    send(owner_, Connected{peer.id});
  }

  void accept(const io::new_connection_msg& message) {
    Peer& peer = open(message.handle, std::exchange(accepted_tls_, nullptr));
    peer.authenticator = authenticators_.at(message.source);
    silent_[peer.id] = Clock::now();
    if (peer.tls) {
      peer.stage = Stage::handshake;
      peer.label = remote_addr(peer.handle);
      strangers_.insert(peer.id);
    } else {
      authenticate(peer, local_caller(peer.handle));
    }
    if (peers_.size() > limits_.all && strangers_.empty()) {
      evict(peer, "the process has no descriptors left");
    } else if (peers_.size() > limits_.all || strangers_.size() > limits_.strangers) {
      evict(*find(*strangers_.begin()), "too many connections have yet to show a certificate");
    }
  }

  void authenticate(Peer& peer, core::Caller caller) {
    peer.stage = Stage::authenticating;
    peer.label = core::label_of(core::user_of(caller));
    send(peer.authenticator, Admission{peer.id, std::move(caller)});
  }

  void admit(Peer& peer, const Admission& admission) {
    const core::Caller& caller = peer.caller = admission.caller;
    peer.looked_up_at = Clock::now();
    peer.label = (caller.node ? "node " : "") + core::label_of(core::user_of(caller));
    peer.trusted = caller.admin || caller.node;
    const auto own = usage_.find(peer.label);
    const bool has_too_many =
        !caller.admin && own != usage_.end() && own->second.connections >= limits_.per_user;
    if (const auto& refusal = admission.refusal) {
      refuse(peer, refusal->failure().code(), refusal->failure().message());
    } else if (has_too_many) {
      refuse(peer, pb::Failure::LIMIT,
             fmt::format("{} has {} connections open, which is the limit", peer.label,
                         limits_.per_user));
    } else if (!peer.trusted && peers_.size() > limits_.with_users) {
      refuse(peer, pb::Failure::LIMIT,
             fmt::format("the scheduler has {} connections open, which is its limit",
                         limits_.with_users));
    } else {
      peer.stage = Stage::admitted;
      strangers_.erase(peer.id);
      ++usage_[peer.label].connections;
      send(owner_, Connected{peer.id, caller});
    }
    take_frames(peer);
  }

  void readmit(Peer& peer, const Admission& admission) {
    pb::Envelope request = std::exchange(peer.held, std::nullopt).value_or(pb::Envelope());
    if (admission.refusal) {
      peer.refusal = *admission.refusal;
      send_refusal(peer, request);
      return;
    }
    peer.looked_up_at = Clock::now();
    send(owner_, Connected{peer.id, admission.caller});
    send(owner_, Received{peer.id, std::move(request), peer.unanswered == 1});
    take_frames(peer);
  }

  static bool needs_another_look(const Peer& peer, const pb::Envelope& request) {
    return !peer.trusted && (request.has_submit() || request.has_add_token()) &&
           Clock::now() - peer.looked_up_at > kAccountLife;
  }

  /// The refusal is the answer to its first message. Until that comes, it counts as a stranger.
  void refuse(Peer& peer, pb::Failure::Code code, const std::string& why) {
    complain(peer, why);
    peer.stage = Stage::refused;
    peer.refusal = core::failure(code, why);
    strangers_.insert(peer.id);
  }

  // ---- Frames ----

  void receive(io::new_data_msg& message) {
    const auto found = peers_.find(message.handle);
    if (found == peers_.end()) return;
    Peer& peer = found->second;
    peer.reader.feed({message.buf.data(), message.buf.size()});
    size_next_read(message);
    if (peer.stage == Stage::handshake) {
      const auto identity = peer.tls->peer();
      if (!identity || identity->role == net::Role::scheduler) {
        evict(peer, "its certificate is not a node's, a user's or an admin's");
        return;
      }
      authenticate(peer, remote_caller(*identity, peer.handle));
    }
    // Reading goes on meanwhile, because CAF can lose a connection that is halted and soon resumed.
    if (peer.stage != Stage::authenticating) {
      take_frames(peer);
    } else if (peer.reader.buffered() > kMaxUnreadBytes) {
      evict(peer, "it sent too much before it was let in");
    }
  }

  /// The message's buffer is the connection's own, and would stay as large as it ever was.
  void size_next_read(io::new_data_msg& last) {
    const bool is_small = last.buf.size() < kSmallRead;
    configure_read(last.handle, io::receive_policy::at_most(is_small ? kSmallRead : kLargeRead));
    if (is_small && last.buf.capacity() >= kLargeRead) last.buf = std::vector<char>();
  }

  void take_frames(Peer& peer) {
    while (!peer.held) {
      auto next = peer.reader.next();
      if (!next) {
        evict(peer, next.error().message);
        return;
      }
      std::optional<pb::Envelope>& envelope = *next;
      if (peer.stage == Stage::refused) {
        if (envelope || peer.reader.buffered() > kMaxRefusedBytes)
          send_refusal(peer, envelope.value_or(pb::Envelope()));
        return;
      }
      if (!envelope) break;
      silent_.erase(peer.id);
      if (peer.trusted && envelope->has_node_hello()) peer.unlimited = true;
      if (!peer.unlimited && ++peer.unanswered > kMaxUnansweredRequests && !peer.trusted) {
        evict(peer, "too many unanswered requests");
        return;
      }
      if (needs_another_look(peer, *envelope)) {
        peer.held = std::move(*envelope);
        send(peer.authenticator, Admission{peer.id, peer.caller, true});
        break;
      }
      send(owner_,
           Received{peer.id, std::move(*envelope), !peer.unlimited && peer.unanswered == 1});
    }
    if (const auto since = silent_.find(peer.id); since != silent_.end())
      since->second = Clock::now();
    check_buffers(peer);
  }

  /// It is numbered so that a node's link takes it too.
  void send_refusal(Peer& peer, const pb::Envelope& request) {
    peer.refusal.set_protocol(pb::PROTOCOL_CURRENT);
    peer.refusal.set_request_id(request.request_id());
    peer.refusal.set_epoch(request.epoch());
    peer.refusal.set_sequence(request.sequence());
    write_frame(peer, net::encode_frame(peer.refusal));
    hang_up(peer);
  }

  void write_frame(const Peer& peer, const std::string& frame) {
    write(peer.handle, frame.size(), frame.data());
    flush(peer.handle);
    // CAF writes from two buffers in turn, and each would stay as large as it ever was.
    if (auto& spare = wr_buf(peer.handle); spare.empty()) spare.shrink_to_fit();
  }

  void transmit(Peer& peer, const core::Send& message) {
    if (!peer.unlimited) --peer.unanswered;
    write_frame(peer, net::encode_frame(message.envelope));
    check_buffers(peer);
  }

  // ---- Limits ----

  void recount(Peer& peer) {
    const std::size_t now = peer.unlimited ? 0
                                           : peer.reader.buffered() + wr_buf(peer.handle).size() +
                                                 (peer.held ? peer.held->ByteSizeLong() : 0);
    usage_.at(peer.label).buffered += now - std::exchange(peer.buffered, now);
  }

  void check_buffers(Peer& peer) {
    recount(peer);
    if (peer.buffered == 0) return;
    if (wr_buf(peer.handle).size() > kMaxUnreadBytes) {
      evict(peer, "it does not read its answers");
      return;
    }
    if (usage_.at(peer.label).buffered <= kMaxBufferedBytesPerUser) return;
    // The others may have been drained since they were counted.
    for (auto& [handle, other] : peers_) {
      if (other.stage == Stage::admitted && other.label == peer.label) recount(other);
    }
    if (usage_.at(peer.label).buffered > kMaxBufferedBytesPerUser) {
      evict(peer, "its user has too much in unfinished requests and unread answers");
    }
  }

  void sweep() {
    complaints_ = 0;
    std::vector<core::ConnectionId> overdue;
    for (const auto& [id, since] : silent_) {
      if (Clock::now() - since > kFirstRequestTimeLimit) overdue.push_back(id);
    }
    for (const auto id : overdue) evict(*find(id), "it sent no request in time");
    delayed_send(this, kSweepInterval, Tick{});
  }

  void drop_revoked(const std::set<std::string>& serials) {
    std::vector<core::ConnectionId> revoked;
    for (const auto& [handle, peer] : peers_) {
      if (peer.stage == Stage::admitted && serials.contains(peer.caller.certificate))
        revoked.push_back(peer.id);
    }
    for (const auto id : revoked) evict(*find(id), "its certificate is revoked");
  }

  // ---- Ending connections. The peer is gone afterwards. ----

  /// CAF's own close would wait for the peer to read what is left.
  void evict(Peer& peer, const std::string& why) {
    complain(peer, why);
    ::shutdown(static_cast<int>(peer.handle.id()), SHUT_RDWR);
    hang_up(peer);
  }

  /// What has been written still goes out.
  void hang_up(Peer& peer) {
    close(peer.handle);
    forget(peer);
  }

  void forget(const Peer& peer) {
    if (peer.stage == Stage::admitted) {
      const auto usage = usage_.find(peer.label);
      usage->second.buffered -= peer.buffered;
      if (--usage->second.connections == 0) usage_.erase(usage);
      send(owner_, Disconnected{peer.id});
    }
    silent_.erase(peer.id);
    strangers_.erase(peer.id);
    peers_.erase(handles_.extract(peer.id).mapped());
  }

  void complain(const Peer& peer, const std::string& why) {
    if (!authenticators_.empty() && ++complaints_ > kMaxComplaints) return;
    write_log({true, fmt::format("closed a connection of {}: {}", peer.label, why)});
  }

  Peer* find(core::ConnectionId id) {
    const auto found = handles_.find(id);
    return found == handles_.end() ? nullptr : &peers_.at(found->second);
  }

  GatewayOwner owner_;
  ConnectionLimits limits_{descriptor_limit()};
  std::unordered_map<io::accept_handle, Authenticator> authenticators_;
  std::optional<io::accept_handle> local_door_;    // The Unix socket.
  std::shared_ptr<net::TlsSession> accepted_tls_;  // From the doorman to `accept`.
  // CAF's handles are descriptors, and are reused at once. A late reply must not follow them.
  std::unordered_map<io::connection_handle, Peer> peers_;
  std::unordered_map<core::ConnectionId, io::connection_handle> handles_;
  std::unordered_map<std::string, Usage> usage_;
  std::map<core::ConnectionId, Clock::time_point>
      silent_;  // No request yet, and nothing since then.
  std::set<core::ConnectionId> strangers_;
  std::uint64_t last_id_ = 0;
  int complaints_ = 0;
};

}  // namespace

Gateway spawn_gateway(caf::actor_system& system, GatewayOwner owner) {
  return vital(spawn_broker<GatewayBroker>(system, std::move(owner)));
}

}  // namespace berth::actors
