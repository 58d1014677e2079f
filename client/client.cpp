#include "client/client.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <limits>
#include <thread>

namespace berth::client {
namespace {

using Clock = std::chrono::steady_clock;

constexpr const char* kSystemDir = "/var/lib/berth";
constexpr Client::Duration kAnswerTimeLimit = std::chrono::seconds(30);
constexpr Client::Duration kMissingSocketWait = std::chrono::seconds(3);
constexpr Client::Duration kRetryPause(20);
constexpr Client::Duration kLongestDialPause(1000);
/// A scheduler that hangs up on one request this often in a row will not answer it.
constexpr int kMaxRepeats = 50;
constexpr std::size_t kRequestKeyBytes = 16;
/// Few enough that the scheduler's other work does not wait for a listing.
constexpr std::uint32_t kNodesPerPage = 100;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

tl::unexpected<Error> unavailable(std::string message) {
  return tl::unexpected(Error{pb::Failure::UNAVAILABLE, std::move(message)});
}

std::uint32_t page_size(std::uint64_t wanted) {
  return static_cast<std::uint32_t>(std::min<std::uint64_t>(wanted, UINT32_MAX));
}

void ensure_key(std::string& key) {
  if (!key.empty()) return;
  key.resize(kRequestKeyBytes);
  ::arc4random_buf(key.data(), key.size());
}

pb::Token only_token(const pb::Envelope& reply) {
  return reply.token_list().tokens().empty() ? pb::Token() : reply.token_list().tokens(0);
}

pb::NodeView only_node(const pb::Envelope& reply) {
  return reply.node_list().nodes().empty() ? pb::NodeView() : reply.node_list().nodes(0);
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
  return (is_network_address(address_) ? connect_remotely(patience) : connect_locally(patience))
      .map([&](Connection connection) {
        connection_ = std::move(connection);
        reader_ = {};
        has_connected_ = true;
      });
}

Result<Connection> Client::connect_remotely(Duration patience) {
  if (!credentials_) {
    auto loaded = Credentials::load(find_certificate());
    if (!loaded) {
      return tl::unexpected(Error{
          pb::Failure::DENIED,
          fmt::format("{}; {} needs the file that an admin issues with 'berth cert user', there or "
                      "named in BERTH_CERTIFICATE",
                      loaded.error(), address_)});
    }
    credentials_ = std::move(*loaded);
  }
  const auto deadline = Clock::now() + patience;
  for (auto pause = kRetryPause;; pause = std::min(2 * pause, kLongestDialPause)) {
    auto connection = dial(address_, *credentials_);
    if (connection) return std::move(*connection);
    const DialError& error = connection.error();
    if (error.lasting || Clock::now() >= deadline) {
      return tl::unexpected(
          Error{error.lasting ? pb::Failure::DENIED : pb::Failure::UNAVAILABLE,
                fmt::format("cannot reach the scheduler at {}: {}", address_, error.message)});
    }
    std::this_thread::sleep_for(pause);
  }
}

Result<Connection> Client::connect_locally(Duration patience) {
  // A scheduler that crashes leaves its socket behind. Without one, the cluster was taken down.
  const auto deadline = Clock::now() + patience;
  auto socket = connect_to(address_);
  while (!socket && Clock::now() < deadline) {
    socket = redialer_.connect_within(std::min(patience_, kMissingSocketWait));
    if (!socket && socket.error() == ENOENT) break;
  }
  if (!socket && socket.error() == EACCES) {
    return unavailable(
        fmt::format("cannot reach the scheduler at {}: permission denied; its folder "
                    "has to be open to you",
                    address_));
  }
  if (!socket) {
    return unavailable(
        fmt::format("the scheduler is not running at {} ({}); start it with 'berth "
                    "up', or set BERTH_ADDRESS to the cluster's socket or HOST:PORT",
                    address_, strerrordesc_np(socket.error())));
  }
  return Connection{std::move(*socket)};
}

Result<std::optional<pb::Envelope>> Client::exchange(const pb::Envelope& request,
                                                     Deadline deadline) {
  const std::string frame = encode_frame(request);
  std::string_view unsent = frame;
  std::array<char, 65536> buffer;
  while (true) {
    const Transfer moved = unsent.empty() ? connection_.read(buffer) : connection_.write(unsent);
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
      return tl::unexpected(Error{
          pb::Failure::INTERNAL, fmt::format("cannot understand {}: {}", address_, reply.error())});
    }
    if (reply->has_value()) return std::move(*reply);
  }
}

Result<pb::Envelope> Client::call(pb::Envelope request, std::optional<Duration> time_limit) {
  request.set_protocol(pb::PROTOCOL_CURRENT);
  request.set_request_id(++last_request_id_);
  if (token_) request.set_token(*token_);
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

Result<pb::Submitted> Client::submit(pb::Submit request) {
  ensure_key(*request.mutable_request_key());
  pb::Envelope envelope;
  *envelope.mutable_submit() = std::move(request);
  // No time limit: giving up would leave the caller not knowing whether there is a job.
  return call(std::move(envelope), std::nullopt).map([](const auto& reply) {
    return reply.submitted();
  });
}

Result<pb::Fed> Client::feed(pb::Feed request) {
  ensure_key(*request.mutable_request_key());
  pb::Envelope envelope;
  *envelope.mutable_feed() = std::move(request);
  return call(std::move(envelope), std::nullopt).map([](const auto& reply) { return reply.fed(); });
}

Result<pb::EventList> Client::read_events(const pb::ReadEvents& request,
                                          std::optional<Duration> time_limit) {
  pb::Envelope envelope;
  *envelope.mutable_read_events() = request;
  return call(envelope, time_limit).map([](pb::Envelope reply) {
    return std::move(*reply.mutable_event_list());
  });
}

Result<pb::JobView> Client::cancel(std::uint64_t job, pb::Cancel::Manner manner) {
  pb::Envelope request;
  request.mutable_cancel()->set_job(job);
  request.mutable_cancel()->set_manner(manner);
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.job_view(); });
}

Result<pb::JobView> Client::show(std::uint64_t job, std::uint64_t max_tasks) {
  pb::JobView view;
  pb::Envelope request;
  auto& page = *request.mutable_show_job();
  page.set_job(job);
  do {
    page.set_max_tasks(page_size(max_tasks - page.skip_tasks()));
    auto reply = call(request, kAnswerTimeLimit);
    if (!reply) return tl::unexpected(reply.error());
    auto& received = *reply->mutable_job_view();
    if (page.skip_tasks() == 0) {
      view = std::move(received);
      std::uint64_t tasks = 0;
      for (const auto& group : view.spec().groups()) tasks += group.count();
      max_tasks = std::min(max_tasks, tasks);
    } else if (received.tasks().empty()) {
      break;
    } else {
      view.mutable_tasks()->MergeFrom(received.tasks());
    }
    page.set_skip_tasks(static_cast<std::uint64_t>(view.tasks_size()));
  } while (page.skip_tasks() > 0 && page.skip_tasks() < max_tasks);
  return view;
}

Result<pb::JobView> Client::wait(std::uint64_t job, std::optional<Duration> time_limit) {
  pb::Envelope request;
  request.mutable_show_job()->set_job(job);
  request.mutable_show_job()->set_wait(true);
  return call(request, time_limit).map([](const auto& reply) { return reply.job_view(); });
}

Result<pb::JobList> Client::list_jobs(bool finished, std::uint64_t limit) {
  pb::ListJobs filter;
  filter.set_finished(finished);
  return list_jobs(filter, limit);
}

Result<pb::Submit> Client::submission_of(std::uint64_t job) {
  pb::Envelope request;
  request.mutable_show_job()->set_job(job);
  request.mutable_show_job()->set_with_files(true);
  return call(request, kAnswerTimeLimit).and_then([&](pb::Envelope reply) -> Result<pb::Submit> {
    pb::JobView& view = *reply.mutable_job_view();
    if (!view.environment_shown())
      return tl::unexpected(
          Error{pb::Failure::DENIED, fmt::format("job {} belongs to another user", job)});
    if (view.outline_only())
      return tl::unexpected(Error{pb::Failure::NOT_FOUND,
                                  fmt::format("the command of job {} was lost in a restore", job)});
    pb::Submit submission;
    submission.mutable_spec()->Swap(view.mutable_spec());
    submission.mutable_files()->Swap(view.mutable_files());
    return submission;
  });
}

Result<pb::EndpointList> Client::list_endpoints(pb::ListEndpoints request) {
  pb::Envelope envelope;
  *envelope.mutable_list_endpoints() = std::move(request);
  return call(envelope, kAnswerTimeLimit).map([](const auto& reply) {
    return reply.endpoint_list();
  });
}

Result<pb::JobList> Client::list_jobs(const pb::ListJobs& filter, std::uint64_t limit) {
  pb::JobList list;
  pb::Envelope request;
  auto& page = *request.mutable_list_jobs() = filter;
  do {
    page.set_limit(page_size(limit - static_cast<std::uint64_t>(list.jobs_size())));
    const auto reply = call(request, kAnswerTimeLimit);
    if (!reply) return tl::unexpected(reply.error());
    list.mutable_jobs()->MergeFrom(reply->job_list().jobs());
    list.set_more(reply->job_list().more());
    list.set_next_before(reply->job_list().next_before());
    if (!list.jobs().empty()) page.set_before(list.jobs().rbegin()->status().id());
    if (list.next_before() != 0) page.set_before(list.next_before());
  } while (list.more() && std::cmp_less(list.jobs_size(), limit));
  return list;
}

Result<pb::NodeList> Client::list_nodes() {
  pb::NodeList list;
  pb::Envelope request;
  request.mutable_list_nodes()->set_limit(kNodesPerPage);
  while (true) {
    auto reply = call(request, kAnswerTimeLimit);
    if (!reply) return tl::unexpected(reply.error());
    for (auto& node : *reply->mutable_node_list()->mutable_nodes())
      *list.add_nodes() = std::move(node);
    if (!reply->node_list().more() || list.nodes().empty()) return list;
    request.mutable_list_nodes()->set_after(list.nodes().rbegin()->name());
  }
}

Result<pb::NodeView> Client::find_node(const std::string& name) {
  pb::Envelope request;
  request.mutable_list_nodes()->set_name(name);
  return call(request, kAnswerTimeLimit)
      .and_then([&](const pb::Envelope& reply) -> Result<pb::NodeView> {
        const pb::NodeList& list = reply.node_list();
        const auto found = std::ranges::find(list.nodes(), name, &pb::NodeView::name);
        if (found != list.nodes().end()) return *found;
        return tl::unexpected(
            Error{pb::Failure::NOT_FOUND,
                  fmt::format("there is no node {}; 'berth nodes' lists them", name)});
      });
}

Result<void> Client::remove_node(const std::string& name, bool force) {
  pb::Envelope request;
  request.mutable_remove_node()->set_name(name);
  request.mutable_remove_node()->set_force(force);
  return call(request, kAnswerTimeLimit).map([](const auto&) {});
}

Result<pb::NodeView> Client::drain(pb::Drain request) {
  pb::Envelope envelope;
  *envelope.mutable_drain() = std::move(request);
  return call(envelope, kAnswerTimeLimit).map(only_node);
}

Result<pb::NodeView> Client::label(pb::Label request) {
  pb::Envelope envelope;
  *envelope.mutable_label() = std::move(request);
  return call(envelope, kAnswerTimeLimit).map(only_node);
}

Result<pb::Reload> Client::reload() {
  pb::Envelope request;
  request.mutable_reload();
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.reload(); });
}

Result<pb::QueueList> Client::list_queues() {
  pb::Envelope request;
  request.mutable_list_queues();
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.queue_list(); });
}

Result<pb::UsageList> Client::list_usage() {
  pb::Envelope request;
  request.mutable_list_usage();
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.usage_list(); });
}

Result<pb::JobView> Client::hold(std::uint64_t job) {
  pb::Envelope request;
  request.mutable_hold_job()->set_job(job);
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.job_view(); });
}

Result<pb::JobView> Client::release(std::uint64_t job, bool force) {
  pb::Envelope request;
  request.mutable_release()->set_job(job);
  request.mutable_release()->set_force(force);
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.job_view(); });
}

Result<void> Client::back_up(const std::string& folder) {
  pb::Envelope request;
  request.mutable_backup()->set_folder(folder);
  return call(request, std::nullopt).map([](const auto&) {});
}

Result<pb::Stats> Client::stats() {
  pb::Envelope request;
  request.mutable_get_stats();
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.stats(); });
}

Result<pb::Token> Client::add_token(pb::AddToken request) {
  pb::Envelope envelope;
  *envelope.mutable_add_token() = std::move(request);
  return call(envelope, kAnswerTimeLimit).map(only_token);
}

Result<pb::TokenList> Client::list_tokens() {
  pb::Envelope request;
  request.mutable_list_tokens();
  return call(request, kAnswerTimeLimit).map([](const auto& reply) { return reply.token_list(); });
}

Result<pb::Token> Client::revoke_token(const std::string& id) {
  pb::Envelope request;
  request.mutable_revoke_token()->set_id(id);
  return call(request, kAnswerTimeLimit).map(only_token);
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

Result<pb::Output> Client::read_output(const pb::ReadOutput& request) {
  pb::Envelope envelope;
  *envelope.mutable_read_output() = request;
  return (request.follow() ? call_until_node_is_online(envelope) : call(envelope, kAnswerTimeLimit))
      .map([](pb::Envelope reply) { return std::move(*reply.mutable_output()); });
}

Result<pb::InputTaken> Client::exec(pb::Exec request) {
  pb::Envelope envelope;
  *envelope.mutable_exec() = std::move(request);
  return call_until_node_is_online(envelope).map(
      [](const auto& reply) { return reply.input_taken(); });
}

Result<pb::InputTaken> Client::send_input(pb::SendInput request) {
  pb::Envelope envelope;
  *envelope.mutable_send_input() = std::move(request);
  return call_until_node_is_online(envelope).map(
      [](const auto& reply) { return reply.input_taken(); });
}

}  // namespace berth::client
