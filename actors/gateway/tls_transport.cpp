#include "actors/gateway/tls_transport.hpp"

#include <caf/io/network/default_multiplexer.hpp>
#include <caf/io/network/doorman_impl.hpp>
#include <caf/io/network/stream_impl.hpp>

#include "net/network.hpp"

namespace berth::actors {
namespace {

namespace network = caf::io::network;

network::default_multiplexer& multiplexer_of(caf::actor_system& system) {
  return dynamic_cast<network::default_multiplexer&>(system.middleman().backend());
}

/// How a CAF stream moves its bytes. To CAF, having to wait is a success with none.
struct TlsPolicy {
  std::shared_ptr<net::TlsSession> session;

  static network::rw_state report(net::Transfer moved, std::size_t& bytes) {
    bytes = moved.bytes;
    return moved.closed() ? network::rw_state::failure : network::rw_state::success;
  }
  network::rw_state read_some(std::size_t& bytes, int /*fd*/, char* buffer,
                              std::size_t size) const {
    return report(session->read({buffer, size}), bytes);
  }
  network::rw_state write_some(std::size_t& bytes, int /*fd*/, const char* buffer,
                               std::size_t size) const {
    return report(session->write({buffer, size}), bytes);
  }
  [[nodiscard]] bool must_read_more(int /*fd*/, std::size_t /*threshold*/) const {
    return session->has_pending();
  }
};

class TlsScribe final : public caf::io::scribe {
 public:
  TlsScribe(network::default_multiplexer& multiplexer, int fd,
            std::shared_ptr<net::TlsSession> session)
      : scribe(caf::io::connection_handle::from_int(fd)),
        stream_(multiplexer, fd, TlsPolicy{std::move(session)}) {}

  void configure_read(caf::io::receive_policy::config config) override {
    stream_.configure_read(config);
    if (!std::exchange(started_, true)) stream_.start(this);
  }
  void ack_writes(bool enable) override { stream_.ack_writes(enable); }
  std::vector<char>& wr_buf() override { return stream_.wr_buf(); }
  std::vector<char>& rd_buf() override { return stream_.rd_buf(); }
  void flush() override { stream_.flush(this); }
  void graceful_shutdown() override {
    stream_.graceful_shutdown();
    detach(&stream_.backend(), false);
  }
  [[nodiscard]] std::string addr() const override {
    const auto address = network::remote_addr_of_fd(stream_.fd());
    return address ? *address : "";
  }
  [[nodiscard]] std::uint16_t port() const override {
    const auto number = network::remote_port_of_fd(stream_.fd());
    return number ? *number : 0;
  }
  void add_to_loop() override { stream_.activate(this); }
  void remove_from_loop() override { stream_.passivate(); }

 private:
  network::stream_impl<TlsPolicy> stream_;
  bool started_ = false;
};

class TlsDoorman final : public network::doorman_impl {
 public:
  TlsDoorman(network::default_multiplexer& multiplexer, int fd, net::Credentials credentials,
             std::function<void(std::shared_ptr<net::TlsSession>)> on_accept)
      : doorman_impl(multiplexer, fd),
        credentials_(std::move(credentials)),
        on_accept_(std::move(on_accept)) {}

  bool new_connection() override {
    if (detached()) return false;
    const int fd = acceptor_.accepted_socket();
    auto session = std::make_shared<net::TlsSession>(credentials_, fd);
    caf::io::scribe_ptr scribe = caf::make_counted<TlsScribe>(acceptor_.backend(), fd, session);
    net::tune_for_frames(fd);
    const auto handle = scribe->hdl();
    parent()->add_scribe(std::move(scribe));
    on_accept_(std::move(session));
    return announce(handle);
  }

 private:
  bool announce(caf::io::connection_handle handle) {
    return static_cast<doorman*>(this)->new_connection(&acceptor_.backend(), handle);
  }

  net::Credentials credentials_;
  std::function<void(std::shared_ptr<net::TlsSession>)> on_accept_;
};

}  // namespace

caf::io::scribe_ptr make_tls_scribe(caf::actor_system& system, int fd,
                                    std::shared_ptr<net::TlsSession> session) {
  return caf::make_counted<TlsScribe>(multiplexer_of(system), fd, std::move(session));
}

caf::io::doorman_ptr make_tls_doorman(
    caf::actor_system& system, int fd, net::Credentials credentials,
    std::function<void(std::shared_ptr<net::TlsSession>)> on_accept) {
  return caf::make_counted<TlsDoorman>(multiplexer_of(system), fd, std::move(credentials),
                                       std::move(on_accept));
}

}  // namespace berth::actors
