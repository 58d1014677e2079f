#include "client/client.hpp"
#include "base/backoff.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <thread>

namespace berth::client {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kSystemDir = "/var/lib/berth";
constexpr Client::Duration kMissingSocketWait = std::chrono::seconds(3);
constexpr Client::Duration kRetryPause(20);
constexpr Backoff<Client::Duration> kDialBackoff{kRetryPause, Client::Duration(1000)};
/// A scheduler that hangs up on one request this often in a row will not answer it.
constexpr int kMaxRepeats = 50;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

tl::unexpected<Error> with_advice(pb::Failure::Code code, const std::string& cause,
                                  std::string_view advice) {
  return tl::unexpected(Error{code, fmt::format("{}; {}", cause, advice), cause});
}

tl::unexpected<Error> unavailable(std::string message) {
  return tl::unexpected(Error{pb::Failure::UNAVAILABLE, std::move(message)});
}

}  // namespace

std::string default_cluster_dir() {
  if (::geteuid() == 0) return kSystemDir;
  const std::string state = variable("XDG_STATE_HOME");
  return (state.empty() ? variable("HOME") + "/.local/state" : state) + "/berth";
}

std::string socket_in(const std::string& cluster_dir) {
  return cluster_dir + "/berth.sock";
}

std::string find_scheduler() {
  if (auto address = variable("BERTH_ADDRESS"); !address.empty()) return address;
  const std::string own = socket_in(default_cluster_dir());
  return ::access(own.c_str(), F_OK) == 0 ? own : socket_in(kSystemDir);
}

std::string find_certificate() {
  if (auto file = variable("BERTH_CERTIFICATE"); !file.empty()) return file;
  const std::string config = variable("XDG_CONFIG_HOME");
  return (config.empty() ? variable("HOME") + "/.config" : config) + "/berth/certificate.pem";
}

Client::Client(std::string address, Duration patience)
    : address_(std::move(address)), patience_(patience), redialer_(address_) {}

Result<void> Client::connect() {
  const Duration patience = has_connected_ ? patience_ : Duration(0);
  return (net::is_network_address(address_) ? connect_remotely(patience)
                                            : connect_locally(patience))
      .map([&](net::Connection connection) {
        connection_ = std::move(connection);
        reader_ = {};
        has_connected_ = true;
      });
}

Result<net::Connection> Client::connect_remotely(Duration patience) {
  if (!credentials_) {
    const bool named = !certificate_file_.empty();
    auto loaded = net::Credentials::load(named ? certificate_file_ : find_certificate());
    if (!loaded && named) return tl::unexpected(Error{pb::Failure::DENIED, loaded.error().message});
    if (!loaded) {
      return with_advice(pb::Failure::DENIED, loaded.error().message,
                         address_ +
                             " needs the file that an admin issues with 'berth cert user', there "
                             "or named in BERTH_CERTIFICATE");
    }
    credentials_ = std::move(*loaded);
  }
  const auto deadline = Clock::now() + patience;
  for (auto pause = kDialBackoff.first;; pause = kDialBackoff.after(pause)) {
    auto connection = net::dial(address_, *credentials_);
    if (connection) return std::move(*connection);
    const net::DialError& error = connection.error();
    if (error.lasting || Clock::now() >= deadline) {
      return tl::unexpected(
          Error{error.lasting ? pb::Failure::DENIED : pb::Failure::UNAVAILABLE,
                fmt::format("cannot reach the scheduler at {}: {}", address_, error.message)});
    }
    std::this_thread::sleep_for(pause);
  }
}

Result<net::Connection> Client::connect_locally(Duration patience) {
  // A scheduler that crashes leaves its socket behind. Without one, the cluster was taken down.
  const auto deadline = Clock::now() + patience;
  auto socket = net::connect_to(address_);
  while (!socket && Clock::now() < deadline) {
    socket = redialer_.connect_within(std::min(patience_, kMissingSocketWait));
    if (!socket && socket.error() == ENOENT) break;
  }
  if (!socket && socket.error() == EACCES) {
    return with_advice(pb::Failure::UNAVAILABLE,
                       fmt::format("cannot reach the scheduler at {}: permission denied", address_),
                       "its folder has to be open to you");
  }
  if (!socket) {
    return with_advice(
        pb::Failure::UNAVAILABLE,
        fmt::format("the scheduler is not running at {} ({})", address_,
                    strerrordesc_np(socket.error())),
        "start it with 'berth up', or set BERTH_ADDRESS to the cluster's socket or HOST:PORT");
  }
  return net::Connection{std::move(*socket)};
}

Result<std::optional<pb::Envelope>> Client::exchange(const pb::Envelope& request,
                                                     Deadline deadline) {
  const std::string frame = net::encode_frame(request);
  std::string_view unsent = frame;
  std::array<char, 65536> buffer;
  while (true) {
    const net::Transfer moved =
        unsent.empty() ? connection_.read(buffer) : connection_.write(unsent);
    if (moved.wait_for != 0) {
      const auto left = std::chrono::ceil<Duration>(deadline.value_or(Clock::now()) - Clock::now());
      pollfd ready{connection_.socket.get(), moved.wait_for, 0};
      if (::poll(&ready, 1,
                 deadline ? static_cast<int>(std::max(left, Duration(0)).count()) : -1) == 0) {
        return unavailable(fmt::format("the scheduler at {} did not answer in time", address_));
      }
      continue;
    }
    if (!unsent.empty()) {
      // A scheduler that hangs up may have said why, so reading goes on.
      unsent.remove_prefix(moved.closed() ? unsent.size() : moved.bytes);
      continue;
    }
    if (moved.closed()) {
      if (!connection_.tls || connection_.tls->error().empty()) return std::nullopt;
      return tl::unexpected(Error{
          pb::Failure::DENIED,
          fmt::format("the scheduler at {} broke off: {}", address_, connection_.tls->error())});
    }
    reader_.feed({buffer.data(), moved.bytes});
    auto reply = reader_.next();
    if (!reply) {
      return tl::unexpected(
          Error{pb::Failure::INTERNAL,
                fmt::format("cannot understand {}: {}", address_, reply.error().message)});
    }
    if (reply->has_value()) return std::move(*reply);
  }
}

Result<pb::Envelope> Client::call(pb::Envelope request, std::optional<Duration> time_limit) {
  request.set_protocol(pb::PROTOCOL_CURRENT);
  request.set_request_id(++last_request_id_);
  if (token_) request.set_token(*token_);
  request.mutable_groups()->Assign(groups_.begin(), groups_.end());
  for (int repeats = 0; repeats < kMaxRepeats; ++repeats) {
    if (const auto connected = connection_.socket ? Result<void>() : connect(); !connected) {
      return tl::unexpected(connected.error());
    }
    const auto asked_at = Clock::now();
    auto exchanged =
        exchange(request, time_limit ? Deadline(asked_at + *time_limit) : std::nullopt);
    if (!exchanged || !exchanged->has_value()) connection_ = {};
    if (!exchanged) return tl::unexpected(exchanged.error());
    if (std::optional<pb::Envelope>& reply = *exchanged) {
      if (!reply->has_failure()) return std::move(*reply);
      return tl::unexpected(Error{reply->failure().code(), reply->failure().message()});
    }
    if (Clock::now() - asked_at > kRetryPause) repeats = 0;
    if (repeats > 1) std::this_thread::sleep_for(kRetryPause);
  }
  return unavailable(
      fmt::format("the scheduler at {} keeps closing the connection; see its log", address_));
}

Result<pb::Envelope> Client::call_until_node_is_online(const pb::Envelope& request) {
  std::optional<Clock::time_point> began;  // The node's absence, which may follow a long wait.
  for (auto pause = kRetryPause;; pause = std::min(2 * pause, 10 * kRetryPause)) {
    auto reply = call(request, std::nullopt);
    if (!began) began = Clock::now();
    const bool node_offline =
        !reply && connection_.socket && reply.error().code == pb::Failure::UNAVAILABLE;
    if (!node_offline || Clock::now() - *began > 2 * patience_) return reply;
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace berth::client
