// The public Client, and the session behind it.

#include <algorithm>
#include <thread>

#include "client/api/messages.hpp"
#include "client/api/session.hpp"

namespace berth {
namespace {

/// Even with a timeout of 0, the scheduler gets this long to answer a request that need not wait.
constexpr Milliseconds kShortestWait(100);
/// One wait is no longer than this, because poll() takes an int of milliseconds.
constexpr Milliseconds kLongestWait = std::chrono::hours(24);
constexpr Milliseconds kRetryPause(50);
constexpr Milliseconds kAnswerTimeLimit = std::chrono::seconds(30);
constexpr Milliseconds kLongestPatience = std::chrono::days(3650);

static_assert(static_cast<int>(Error::Code::disk_full) == pb::Failure::DISK_FULL);

JobInfo job_info(const pb::JobView& view) {
  return to_info(view);
}

}  // namespace

Error to_error(const client::Error& error) {
  Error::Code code = Error::Code::internal;
  if (error.code <= pb::Failure::DISK_FULL) code = static_cast<Error::Code>(error.code);
  if (error.code == pb::Failure::UNAUTHENTICATED) code = Error::Code::denied;
  return {code, error.message};
}

Result<> check_size(const google::protobuf::Message& request) {
  constexpr std::size_t kRoomForEnvelope = 256;
  if (request.ByteSizeLong() + kRoomForEnvelope <= net::kMaxFrameBytes) return {};
  return Error{Error::Code::limit, "the request is above the limit of 16M"};
}

Timeout Deadline::left() const {
  if (!timeout_) return std::nullopt;
  const auto spent = std::chrono::floor<Milliseconds>(std::chrono::steady_clock::now() - start_);
  return std::max(*timeout_, spent) - spent;
}

// ---- Session ----

Session::Session(const ClientOptions& options)
    : options_(options),
      patient_(options.address, std::min(options.patience, kLongestPatience)),
      impatient_(options.address, Milliseconds(0)) {
  patient_.use_certificate(options.certificate);
  impatient_.use_certificate(options.certificate);
}

Session Session::another(Timeout patience) const {
  Session session({options_.address, options_.certificate, patience.value_or(options_.patience)});
  session.patient_.expect_restart();
  if (const auto& credentials = patient_.credentials()) {
    session.patient_.use_credentials(*credentials);
    session.impatient_.use_credentials(*credentials);
  }
  return session;
}

Result<Submitted> Session::submit(Result<pb::Submit> request) {
  if (!request) return request.error();
  if (auto fits = check_size(*request); !fits) return fits.error();
  return converted(patient_.submit(std::move(*request)), [](const pb::Submitted& job) {
    return Submitted{job.job(), {job.notices().begin(), job.notices().end()}};
  });
}

Result<pb::Envelope> Session::await(const pb::Envelope& request, Timeout timeout) {
  if (!timeout)
    return converted(patient_.call(request, std::nullopt), [](auto got) { return got; });
  if (const auto& credentials = patient_.credentials()) impatient_.use_credentials(*credentials);
  for (const Deadline deadline(timeout);; std::this_thread::sleep_for(kRetryPause)) {
    auto reply = impatient_.call(
        request, std::clamp(deadline.left().value_or(kLongestWait), kShortestWait, kLongestWait));
    if (reply) return std::move(*reply);
    if (reply.error().code != pb::Failure::UNAVAILABLE) return to_error(reply.error());
    if (deadline.has_passed()) return Error{Error::Code::timed_out, "the timeout has passed"};
  }
}

// ---- Client ----

Client::Client(const ClientOptions& options)
    : session_(std::make_unique<Session>(
          ClientOptions{options.address.empty() ? client::find_scheduler() : options.address,
                        options.certificate, options.patience})) {}
Client::Client(const Client& other, Milliseconds patience)
    : session_(std::make_unique<Session>(other.session_->another(patience))) {}
Client::Client(const Client& other)
    : session_(std::make_unique<Session>(other.session_->another())) {}
Client::Client(Client&&) noexcept = default;
Client::~Client() = default;

Client& Client::operator=(Client other) noexcept {
  session_.swap(other.session_);
  return *this;
}

Result<Client> Client::connect(const ClientOptions& options) {
  Client client(options);
  // A peer learns whether it is let in only from the answer to its first request.
  pb::Envelope empty_page;
  empty_page.mutable_list_jobs();
  if (const auto reply = client.protocol().call(empty_page, std::nullopt); !reply)
    return to_error(reply.error());
  return client;
}

const std::string& Client::address() const {
  return session_->address();
}

client::Protocol& Client::protocol() {
  return session_->wire();
}

Result<Submitted> Client::submit(const JobRequest& request, const std::string& key) {
  return session_->submit(to_message(request, key));
}

Result<JobInfo> Client::show(JobId job, std::uint64_t max_tasks) {
  return converted(session_->wire().show(job, max_tasks), job_info);
}

Result<JobInfo> Client::wait(JobId job, Timeout timeout) {
  pb::Envelope request;
  request.mutable_show_job()->set_job(job);
  request.mutable_show_job()->set_wait(true);
  const auto reply = session_->await(request, timeout);
  if (!reply) return reply.error();
  return to_info(reply->job_view());
}

Result<JobInfo> Client::cancel(JobId job, bool kill) {
  return converted(session_->wire().cancel(job, kill ? pb::Cancel::KILL : pb::Cancel::TERMINATE),
                   job_info);
}

Result<JobInfo> Client::interrupt(JobId job) {
  return converted(session_->wire().cancel(job, pb::Cancel::INTERRUPT), job_info);
}

Result<JobInfo> Client::hold(JobId job) {
  return converted(session_->wire().hold(job), job_info);
}

Result<JobInfo> Client::release(JobId job, bool force) {
  return converted(session_->wire().release(job, force), job_info);
}

Result<std::vector<JobInfo>> Client::jobs(std::uint64_t limit) {
  return converted(session_->wire().list_jobs(false, limit), [](const pb::JobList& list) {
    std::vector<JobInfo> jobs;
    std::ranges::transform(list.jobs(), std::back_inserter(jobs), job_info);
    return jobs;
  });
}

Result<NodePage> Client::nodes(std::uint32_t limit, const std::string& after) {
  if (limit == 0) return Error{Error::Code::invalid, "a page has at least one node"};
  pb::Envelope request;
  request.mutable_list_nodes()->set_limit(limit);
  request.mutable_list_nodes()->set_after(after);
  return converted(session_->wire().call(request, kAnswerTimeLimit), [](const pb::Envelope& reply) {
    NodePage page{{}, reply.node_list().more()};
    for (const auto& node : reply.node_list().nodes()) page.nodes.push_back(to_info(node));
    return page;
  });
}

Result<std::vector<DeviceInfo>> Client::devices() {
  return converted(session_->wire().list_nodes(), [](const pb::NodeList& list) {
    std::vector<DeviceInfo> devices;
    for (const auto& node : list.nodes()) {
      NodeInfo info = to_info(node);
      std::ranges::move(info.devices, std::back_inserter(devices));
    }
    return devices;
  });
}

Result<Overview> Client::overview() {
  return converted(session_->wire().stats(), [](const pb::Stats& stats) {
    return Overview{stats.nodes(), stats.nodes_online(), stats.jobs_pending(),
                    stats.jobs_running()};
  });
}

Result<Logs> Client::logs(JobId job, const LogRequest& request) {
  Logs logs;
  const auto read = stream_logs(job, request, [&](std::string_view out, std::string_view err) {
    logs.out += out;
    logs.err += err;
    return true;
  });
  if (!read) return read.error();
  return logs;
}

Result<> Client::stream_logs(JobId job, const LogRequest& request, const OutputTaker& take) {
  return read_logs(protocol(), job, request, take);
}

Result<EventStream> Client::events(JobId job, std::uint64_t after, bool follow) {
  return EventStream::open(*session_, job, after, follow);
}

Result<Pool> Client::open_pool(const PoolRequest& request, const std::string& key) {
  auto submitted = session_->submit(to_message(request, key));
  if (!submitted) return submitted.error();
  return Pool::track(*session_, std::move(*submitted));
}

Result<Pool> Client::attach_pool(JobId job) {
  return Pool::track(*session_, {job});
}

Input Client::input(JobId job) const {
  return Input::of_task(*session_, job);
}

Result<Process> Client::exec(JobId job, const ExecRequest& request) {
  return Process::start(*session_, job, request);
}

}  // namespace berth
