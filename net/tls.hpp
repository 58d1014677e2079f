#pragma once

// Mutual TLS 1.3 on non-blocking sockets.

#include <memory>
#include <span>

#include "base/failure.hpp"
#include "net/certificates.hpp"

struct ssl_ctx_st;
struct ssl_st;

namespace berth::net {

/// A certificate file, loaded: whom this process speaks as, and the one authority that it trusts.
class Credentials {
 public:
  static Expected<Credentials> load(const std::string& file);

  [[nodiscard]] const Identity& identity() const { return identity_; }

 private:
  friend class TlsSession;

  std::shared_ptr<ssl_ctx_st> context_;
  Identity identity_;
};

/// What one try at moving bytes came to. With no bytes and nothing to wait for, the connection is
/// over.
struct Transfer {
  std::size_t bytes = 0;
  short wait_for = 0;  ///< POLLIN or POLLOUT.

  [[nodiscard]] bool closed() const { return bytes == 0 && wait_for == 0; }
};

/// One connection: the serving end with a scheduler's credentials, and else the dialling one. It
/// does not own the descriptor. Reading also drives the handshake.
class TlsSession {
 public:
  TlsSession(const Credentials& credentials, int fd);

  /// Gives one byte when it is complete.
  Transfer handshake();
  Transfer read(std::span<char> buffer);
  Transfer write(std::string_view bytes);

  /// Whether bytes are decrypted and unread, which polling the descriptor does not show.
  [[nodiscard]] bool has_pending() const;

  /// Nothing before the handshake is complete.
  [[nodiscard]] std::optional<Identity> peer() const;

  /// Why TLS ended the connection. Empty if it only closed.
  [[nodiscard]] const std::string& error() const { return error_; }

 private:
  Transfer outcome(int result, std::size_t bytes);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> ssl_;
  std::string error_;
};

}  // namespace berth::net
