#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "client/include/berth/protocol.hpp"
#include "net/frame.hpp"
#include "net/network.hpp"

namespace berth::client {

/// Carries the requests to a scheduler. The first connection has to succeed at once.
class Client final : public Protocol {
 public:
  /// `address` is a socket's path or HOST:PORT. `patience` is how long a scheduler that has gone
  /// away is waited for.
  explicit Client(std::string address, Duration patience = std::chrono::minutes(10));

  /// Makes the first connection as patient as later ones, for a scheduler that is known to exist.
  void expect_restart() { has_connected_ = true; }

  /// Sets the certificate for HOST:PORT, in place of `find_certificate()`.
  void use_credentials(net::Credentials credentials) { credentials_ = std::move(credentials); }

  /// Names a file with the certificate, which is read when it is first needed.
  void use_certificate(std::string file) { certificate_file_ = std::move(file); }

  /// It is empty until the credentials have been set or read.
  [[nodiscard]] const std::optional<net::Credentials>& credentials() const { return credentials_; }

  /// Gives later requests the rights of the token with this digest. Only an admin on the socket may
  /// do that. `groups` are those that the token's holder is in.
  void use_token(std::optional<std::string> digest, std::vector<std::string> groups = {}) {
    token_ = std::move(digest);
    groups_ = std::move(groups);
  }

  Result<pb::Envelope> call(pb::Envelope request, std::optional<Duration> time_limit) override;

 private:
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  Result<pb::Envelope> call_until_node_is_online(const pb::Envelope& request) override;
  Result<void> connect();
  Result<net::Connection> connect_locally(Duration patience);
  Result<net::Connection> connect_remotely(Duration patience);
  /// The result is empty if the connection broke.
  Result<std::optional<pb::Envelope>> exchange(const pb::Envelope& request, Deadline deadline);

  std::string address_;
  Duration patience_;
  net::Redialer redialer_;
  std::string certificate_file_;
  std::optional<net::Credentials> credentials_;
  std::optional<std::string> token_;
  std::vector<std::string> groups_;
  net::Connection connection_;
  net::FrameReader reader_;
  bool has_connected_ = false;
  std::uint64_t last_request_id_ = 0;
};

}  // namespace berth::client
