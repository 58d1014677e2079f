#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tl/expected.hpp>

#include "client/frame.hpp"
#include "client/network.hpp"

namespace berth::client {

struct Error {
  pb::Failure::Code code = pb::Failure::INTERNAL;
  std::string message;
};

template <class T>
using Result = tl::expected<T, Error>;

/// The folder of the cluster that `berth up` makes for this user when given no other.
std::string default_cluster_dir();
std::string socket_in(const std::string& cluster_dir);

/// BERTH_ADDRESS; else this user's default cluster if it has a socket; else root's.
std::string find_scheduler();

/// BERTH_CERTIFICATE, or else ~/.config/berth/certificate.pem.
std::string find_certificate();

/// Blocking requests to a scheduler. The first connection has to succeed at once. If one breaks
/// after that, the request is repeated on a new one, which is safe for all of them.
class Client {
 public:
  using Duration = std::chrono::milliseconds;

  /// `address` is a socket's path or HOST:PORT. `patience` is how long a scheduler that has gone
  /// away is waited for.
  explicit Client(std::string address, Duration patience = std::chrono::minutes(10));

  /// Makes the first connection as patient as later ones, for a scheduler that is known to exist.
  void expect_restart() { has_connected_ = true; }

  /// The certificate for HOST:PORT, in place of `find_certificate()`.
  void use_credentials(Credentials credentials) { credentials_ = std::move(credentials); }

  /// Later requests have the rights of the token with this digest. Only for an admin on the socket.
  void use_token(std::optional<std::string> digest) { token_ = std::move(digest); }

  /// Adds a request key, unless there is one, so that a repeat cannot make a second job.
  Result<pb::Submitted> submit(pb::Submit request);
  /// The same for a pool's tasks.
  Result<pb::Fed> feed(pb::Feed request);
  Result<pb::JobView> cancel(std::uint64_t job, pb::Cancel::Manner manner);

  /// The job with up to `max_tasks` of its tasks, from as many pages as that takes.
  Result<pb::JobView> show(std::uint64_t job, std::uint64_t max_tasks);

  /// The job, without tasks, once it has ended. Past a `time_limit` it fails as UNAVAILABLE.
  Result<pb::JobView> wait(std::uint64_t job, std::optional<Duration> time_limit = std::nullopt);

  /// One page. Past a `time_limit` it fails as UNAVAILABLE.
  Result<pb::EventList> read_events(const pb::ReadEvents& request,
                                    std::optional<Duration> time_limit = std::nullopt);

  /// Up to `limit` jobs, newest first.
  Result<pb::JobList> list_jobs(bool finished, std::uint64_t limit);
  /// The same with the request's filters.
  Result<pb::JobList> list_jobs(const pb::ListJobs& filter, std::uint64_t limit);
  /// The job as it was submitted, with its files. Only its owner and admins get it.
  Result<pb::Submit> submission_of(std::uint64_t job);
  Result<pb::EndpointList> list_endpoints(pb::ListEndpoints request);
  Result<pb::NodeList> list_nodes();
  Result<pb::NodeView> find_node(const std::string& name);
  Result<pb::QueueList> list_queues();
  Result<pb::UsageList> list_usage();
  Result<pb::Stats> stats();

  Result<pb::Token> add_token(pb::AddToken request);
  Result<pb::TokenList> list_tokens();
  Result<pb::Token> revoke_token(const std::string& id);

  Result<pb::JobView> hold(std::uint64_t job);
  Result<pb::JobView> release(std::uint64_t job, bool force = false);

  // For admins.
  Result<pb::NodeView> label(pb::Label request);
  Result<pb::Reload> reload();
  Result<void> remove_node(const std::string& name, bool force = false);
  Result<pb::NodeView> drain(pb::Drain request);
  Result<void> back_up(const std::string& folder);

  /// With `follow`, it also waits for a node that is offline.
  Result<pb::Output> read_output(const pb::ReadOutput& request);

  /// These wait for a node that is offline too.
  Result<pb::InputTaken> exec(pb::Exec request);
  Result<pb::InputTaken> send_input(pb::SendInput request);

  /// Sends any request. A Failure comes back as the error.
  Result<pb::Envelope> call(pb::Envelope request, std::optional<Duration> time_limit);

 private:
  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  Result<pb::Envelope> call_until_node_is_online(const pb::Envelope& request);
  Result<void> connect();
  Result<Connection> connect_locally(Duration patience);
  Result<Connection> connect_remotely(Duration patience);
  /// Nothing if the connection broke.
  Result<std::optional<pb::Envelope>> exchange(const pb::Envelope& request, Deadline deadline);

  std::string address_;
  Duration patience_;
  Redialer redialer_;
  std::optional<Credentials> credentials_;
  std::optional<std::string> token_;
  Connection connection_;
  FrameReader reader_;
  bool has_connected_ = false;
  std::uint64_t last_request_id_ = 0;
};

}  // namespace berth::client
