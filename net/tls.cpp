#include "net/tls.hpp"

#include <fmt/format.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include <cstring>
#include <fstream>

#include "net/openssl.hpp"

namespace berth::net {
namespace {

constexpr std::size_t kMaxFileBytes = 65536;

int write_without_signal(BIO* bio, const char* bytes, int size) {
  BIO_clear_retry_flags(bio);
  const auto sent = static_cast<int>(::send(static_cast<int>(BIO_get_fd(bio, nullptr)), bytes,
                                            static_cast<std::size_t>(size), MSG_NOSIGNAL));
  if (BIO_sock_should_retry(sent) != 0) BIO_set_retry_write(bio);
  return sent;
}

/// OpenSSL's own socket raises SIGPIPE, which a library must not do to its program.
const BIO_METHOD* quiet_socket() {
  static const BIO_METHOD* const method = [] {
    const BIO_METHOD* plain = BIO_s_socket();
    BIO_METHOD* made = BIO_meth_new(BIO_TYPE_SOCKET, "socket without SIGPIPE");
    BIO_meth_set_create(made, BIO_meth_get_create(plain));
    BIO_meth_set_destroy(made, BIO_meth_get_destroy(plain));
    BIO_meth_set_ctrl(made, BIO_meth_get_ctrl(plain));
    BIO_meth_set_read(made, BIO_meth_get_read(plain));
    BIO_meth_set_write(made, write_without_signal);
    return made;
  }();
  return method;
}

std::string explain_failure(const SSL* ssl) {
  const long verdict = SSL_get_verify_result(ssl);
  const char* whose = SSL_is_server(ssl) != 0 ? "its" : "the scheduler's";
  if (verdict == X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY ||
      verdict == X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN) {
    return fmt::format("{} certificate is from another cluster's authority", whose);
  }
  if (verdict != X509_V_OK) {
    return fmt::format("{} certificate is not accepted: {}", whose,
                       X509_verify_cert_error_string(verdict));
  }
  return "TLS failed: " + openssl_error();
}

}  // namespace

Expected<Credentials> Credentials::load(const std::string& file) {
  const auto refuse = [&](std::string_view why) {
    return tl::unexpected(fmt::format("cannot use the certificate {}: {}", file, why));
  };
  std::ifstream stream(file, std::ios::binary);
  std::string text(kMaxFileBytes, '\0');
  stream.read(text.data(), std::ssize(text));
  if (!stream.is_open() || stream.bad()) return refuse(strerrordesc_np(errno));
  text.resize(static_cast<std::size_t>(stream.gcount()));

  const PemFile pem = parse_pem(text);
  auto identity = identity_in(pem.own.get());
  if (!pem.key || !pem.authority || !identity) {
    return refuse(
        "it is not a whole file from 'berth cert', with a key, a certificate and the authority's");
  }
  if (X509_cmp_current_time(X509_get0_notAfter(pem.own.get())) < 0) {
    return refuse("it has expired; an admin can issue a new one with 'berth cert'");
  }

  Credentials loaded;
  loaded.identity_ = std::move(*identity);
  loaded.context_.reset(SSL_CTX_new(TLS_method()), SSL_CTX_free);
  SSL_CTX* context = loaded.context_.get();
  if (context == nullptr || SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) != 1 ||
      SSL_CTX_use_certificate(context, pem.own.get()) != 1 ||
      SSL_CTX_use_PrivateKey(context, pem.key.get()) != 1 ||
      X509_STORE_add_cert(SSL_CTX_get_cert_store(context), pem.authority.get()) != 1) {
    return refuse(openssl_error());
  }
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  SSL_CTX_set_num_tickets(context, 0);
  // A frame carries its own length, so a cut stream cannot pass for a whole one.
  SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
  SSL_CTX_set_mode(context, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                                SSL_MODE_RELEASE_BUFFERS);
  return loaded;
}

TlsSession::TlsSession(const Credentials& credentials, int fd)
    : ssl_(SSL_new(credentials.context_.get()), SSL_free) {
  BIO* socket = BIO_new(quiet_socket());
  if (!ssl_ || socket == nullptr) throw std::bad_alloc();
  BIO_set_fd(socket, fd, BIO_NOCLOSE);
  SSL_set_bio(ssl_.get(), socket, socket);
  if (credentials.identity().role == Role::scheduler) {
    SSL_set_accept_state(ssl_.get());
  } else {
    SSL_set_connect_state(ssl_.get());
  }
}

Transfer TlsSession::outcome(int result, std::size_t bytes) {
  const int state = SSL_get_error(ssl_.get(), result);
  if (state == SSL_ERROR_NONE) return {bytes};
  if (state == SSL_ERROR_WANT_READ) return {0, POLLIN};
  if (state == SSL_ERROR_WANT_WRITE) return {0, POLLOUT};
  if (state == SSL_ERROR_SSL && error_.empty()) error_ = explain_failure(ssl_.get());
  return {};
}

Transfer TlsSession::handshake() {
  ERR_clear_error();
  return outcome(SSL_do_handshake(ssl_.get()), 1);
}

Transfer TlsSession::read(std::span<char> buffer) {
  ERR_clear_error();
  std::size_t bytes = 0;
  const int result = SSL_read_ex(ssl_.get(), buffer.data(), buffer.size(), &bytes);
  return outcome(result, bytes);
}

Transfer TlsSession::write(std::string_view bytes) {
  ERR_clear_error();
  std::size_t written = 0;
  const int result = SSL_write_ex(ssl_.get(), bytes.data(), bytes.size(), &written);
  return outcome(result, written);
}

bool TlsSession::has_pending() const {
  return SSL_pending(ssl_.get()) > 0;
}

std::optional<Identity> TlsSession::peer() const {
  if (SSL_is_init_finished(ssl_.get()) == 0) return std::nullopt;
  return identity_in(SSL_get0_peer_certificate(ssl_.get()));
}

}  // namespace berth::net
