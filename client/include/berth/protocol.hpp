#pragma once

// All that the scheduler can be asked, in the protocol's own messages: jobs with stages or roles,
// listings in full, and what admins do. `berth::Client::protocol()` gives the object. A program
// that includes this links Berth::protocol, which adds the headers of Protobuf and tl::expected.

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <tl/expected.hpp>

#include "proto/wire.pb.h"

namespace berth::client {

struct Error {
  pb::Failure::Code code = pb::Failure::INTERNAL;
  std::string message;
  /// Where the message goes on to give advice, this is its beginning without that. Else it is
  /// empty.
  std::string cause;
};

template <class T>
using Result = tl::expected<T, Error>;

/// Returns the folder that `berth up` uses for this user when it is given no other.
std::string default_cluster_dir();
std::string socket_in(const std::string& cluster_dir);

/// Returns BERTH_ADDRESS if that is set, else the socket of this user's default cluster if it
/// exists, and else the socket of root's.
std::string find_scheduler();

/// Returns BERTH_CERTIFICATE, or else ~/.config/berth/certificate.pem.
std::string find_certificate();

/// Returns a task's first attempt. An empty `group` means the job's first group, and no `index`
/// means the group's first task.
Result<pb::ContainerRef> find_task(const pb::JobView& job, const std::string& group,
                                   std::optional<std::uint32_t> index);

/// Returns the number of the task's newest attempt that has left files, or 0.
std::uint32_t attempt_with_files(const pb::Task& task);

/// Blocking requests. If a connection breaks, the request is repeated on a new one, which is safe
/// for all of them.
class Protocol {
 public:
  using Duration = std::chrono::milliseconds;

  /// Adds a request key, unless there is one, so that a repeat cannot make a second job.
  Result<pb::Submitted> submit(pb::Submit request);
  /// Adds tasks to a pool. A repeat is as safe as with `submit`.
  Result<pb::Fed> feed(pb::Feed request);
  Result<pb::JobView> cancel(std::uint64_t job, pb::Cancel::Manner manner);

  /// Returns the job with up to `max_tasks` of its tasks, from as many pages as that takes.
  Result<pb::JobView> show(std::uint64_t job, std::uint64_t max_tasks);

  /// Returns the job with one page of its tasks. `skip` counts through all of its groups.
  Result<pb::JobView> show_page(std::uint64_t job, std::uint64_t skip, std::uint32_t max_tasks);

  /// Returns the record of the task that `find_task` has found in `job`.
  Result<pb::Task> show_task(const pb::JobView& job, const pb::ContainerRef& task);

  /// Returns the job, without its tasks, once it has ended. Past a `time_limit` it fails as
  /// UNAVAILABLE.
  Result<pb::JobView> wait(std::uint64_t job, std::optional<Duration> time_limit = std::nullopt);

  /// Returns one page of events. Past a `time_limit` it fails as UNAVAILABLE.
  Result<pb::EventList> read_events(const pb::ReadEvents& request,
                                    std::optional<Duration> time_limit = std::nullopt);

  /// Returns up to `limit` jobs, newest first.
  Result<pb::JobList> list_jobs(bool finished, std::uint64_t limit);
  /// Returns up to `limit` jobs that pass the filter, newest first.
  Result<pb::JobList> list_jobs(const pb::ListJobs& filter, std::uint64_t limit);
  /// Returns the job as it was submitted, with its files. Only its owner and admins get it.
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

  // Only admins may send these.
  Result<pb::NodeView> label(pb::Label request);
  Result<pb::Reload> reload();
  Result<void> remove_node(const std::string& name, bool force = false);
  Result<pb::NodeView> drain(pb::Drain request);
  Result<void> back_up(const std::string& folder);

  /// Returns the attempt that runs a task now. The task is chosen as by `find_task`, except that a
  /// job with several has no default.
  Result<pb::ContainerRef> running_attempt(std::uint64_t job, const std::string& group,
                                           std::optional<std::uint32_t> index);

  /// With `follow`, it also waits for a node that is offline.
  Result<pb::Output> read_output(const pb::ReadOutput& request);

  /// Returns one page of what an attempt has left in its staged folder or its image.
  Result<pb::Files> read_files(const pb::ReadFiles& request);

  /// These wait for a node that is offline too.
  Result<pb::InputTaken> exec(pb::Exec request);
  Result<pb::InputTaken> send_input(pb::SendInput request);

  /// Sends any request. A Failure comes back as the error.
  virtual Result<pb::Envelope> call(pb::Envelope request, std::optional<Duration> time_limit) = 0;

  virtual ~Protocol() = default;

 protected:
  Protocol() = default;
  Protocol(Protocol&&) = default;
  Protocol& operator=(Protocol&&) = default;

 private:
  virtual Result<pb::Envelope> call_until_node_is_online(const pb::Envelope& request) = 0;
};

}  // namespace berth::client
