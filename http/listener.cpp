#include "http/listener.hpp"

#include <arpa/inet.h>
#include <openssl/ssl.h>

#include <cstring>

#include "base/host_port.hpp"
#include "base/text.hpp"
#include "http/server.hpp"
#include "native/sys/port_keeper.hpp"
#include "native/sys/process.hpp"
#include "net/network.hpp"
#include "net/openssl.hpp"

namespace berth::http {
namespace {

constexpr std::uint16_t kUsualPort = 7471;
constexpr const char* kPortFile = "http-port";

/// Returns null if the settings ask for no TLS.
Expected<std::shared_ptr<SSL_CTX>> load_tls(const config::HttpConfig& config) {
  if (config.certificate.empty() != config.key.empty())
    return fail("http: 'certificate' and 'key' go together; they may name the same file");
  if (config.certificate.empty()) {
    if (config.listen.empty() || is_loopback(config.listen)) return nullptr;
    return fail(
        "http: {} is not a loopback address, so it needs a 'certificate' and a 'key': tokens must "
        "not cross a network in the clear",
        config.listen);
  }
  std::shared_ptr<SSL_CTX> tls(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  if (!tls) return fail("http: cannot set up TLS: {}", net::openssl_error());
  SSL_CTX_set_min_proto_version(tls.get(), TLS1_2_VERSION);
  SSL_CTX_set_options(tls.get(), SSL_OP_NO_RENEGOTIATION);
  // Without this, a key with a passphrase would make OpenSSL ask at the terminal.
  SSL_CTX_set_default_passwd_cb(tls.get(), [](char*, int, int, void*) { return 0; });
  for (const auto& file : {config.certificate, config.key}) {
    if (::access(file.c_str(), R_OK) != 0)
      return fail("http: {}", native::cannot("read", file).value().message);
  }
  if (SSL_CTX_use_certificate_chain_file(tls.get(), config.certificate.c_str()) != 1) {
    return fail("http: {} is not a certificate in PEM form: {}", config.certificate,
                net::openssl_error());
  }
  if (SSL_CTX_use_PrivateKey_file(tls.get(), config.key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(tls.get()) != 1) {
    return fail("http: {} is not the key of {}, in PEM form and without a passphrase: {}",
                config.key, config.certificate, net::openssl_error());
  }
  return tls;
}

/// With 0 it takes a free port. It returns no socket if the port is taken.
Fd listen_on_loopback(std::uint16_t port) {
  Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const sockaddr_in address{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
  if (::bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0)
    return {};
  return socket;
}

std::uint16_t port_of(const Fd& socket) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  ::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size);
  return ntohs(address.sin_port);
}

/// The usual port is kept for the host's own cluster. Any other takes the port of its last run, so
/// that an open page outlives a restart. `listener` may have a socket from that run.
Expected<std::string> listen_by_default(const config::SchedulerConfig& config, Listener& listener) {
  const std::string& state_dir = config.state_dir;
  const std::string stored = native::read_file(native::join(state_dir, kPortFile)).value_or("");
  const auto former = static_cast<std::uint16_t>(parse_count(stored, UINT16_MAX).value_or(0));
  const std::uint16_t first = config.socket == config::kDefaultSocket ? kUsualPort : former;
  for (const std::uint16_t wanted : {first, former, std::uint16_t{0}}) {
    if (listener.socket && (wanted == 0 || wanted == port_of(listener.socket))) break;
    if (auto socket = listen_on_loopback(wanted)) {
      listener.socket = std::move(socket);
      break;
    }
  }
  if (!listener.socket) return fail("http: cannot listen on 127.0.0.1: {}", strerrordesc_np(errno));
  const std::uint16_t port = port_of(listener.socket);
  if (const auto folder = native::open_file(state_dir, O_DIRECTORY); folder && port != former) {
    std::ignore =
        native::replace_file(folder->get(), kPortFile, std::to_string(port), native::Sync::no);
  }
  if (first != 0 && port != first) {
    listener.warning = fmt::format(
        "another program has port {}, so the web page has moved to port {}; that program can read "
        "any token that is still sent to the old address",
        first, port);
  }
  return fmt::format("127.0.0.1:{}", port);
}

Expected<std::string> listen_as_told(const std::string& address, Fd& socket) {
  if (!socket) {
    auto opened = net::listen_on_network(address);
    if (!opened) return fail("http: cannot listen at {}: {}", address, opened.error().message);
    socket = std::move(*opened);
  }
  const std::string_view host = split_host_port(address).host;
  const bool everywhere = host.empty() || host == "0.0.0.0" || host == "[::]";
  return everywhere ? native::host_name() + address.substr(host.size()) : address;
}

/// Takes back the socket of the last run from the port keeper, if that run had the same `listen`.
Fd former_socket(const config::SchedulerConfig& config) {
  auto kept = native::take_port_back(config.state_dir);
  if (!kept || kept->label != config.http.listen) return {};
  return std::move(kept->socket);
}

}  // namespace

bool is_loopback(std::string_view authority) {
  const std::string host = to_lower(split_host_port(authority).host);
  in_addr number{};
  return host == "localhost" || host == "[::1]" ||
         (::inet_pton(AF_INET, host.c_str(), &number) == 1 &&
          ntohl(number.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET);
}

Expected<> check_settings(const config::HttpConfig& config) {
  return load_tls(config).map([](const auto&) {});
}

Expected<Listener> open_listener(const config::SchedulerConfig& config) {
  return load_tls(config.http).and_then([&](std::shared_ptr<SSL_CTX> tls) {
    Listener listener{former_socket(config), std::move(tls)};
    const std::string& told = config.http.listen;
    return (told.empty() ? listen_by_default(config, listener)
                         : listen_as_told(told, listener.socket))
        .map([&](const std::string& authority) {
          listener.address = (listener.tls ? "https://" : "http://") + authority;
          // With TLS the port needs no keeper, because a client can tell an impostor.
          const auto kept = listener.tls
                                ? Expected<>()
                                : native::keep_port(config.state_dir, listener.socket.get(), told);
          if (!kept && listener.warning.empty())
            listener.warning =
                "the web page's port is free for others while the scheduler is down: " +
                kept.error().message;
          return std::move(listener);
        });
  });
}

}  // namespace berth::http
