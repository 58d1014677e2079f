// The public Client, and the session behind it.

#include <algorithm>
#include <thread>

#include "client/api/messages.hpp"
#include "client/api/session.hpp"

namespace berth {
namespace {

/// So that even a timeout of 0 gives the scheduler the time to say that there is no need to wait.
constexpr Milliseconds kShortestWait(100);
/// poll() takes an int.
constexpr Milliseconds kLongestWait = std::chrono::hours(24);
constexpr Milliseconds kRetryPause(50);
constexpr Milliseconds kAnswerTimeLimit = std::chrono::seconds(30);
constexpr Milliseconds kLongestPatience = std::chrono::days(3650);

static_assert(static_cast<int>(Error::Code::disk_full) == pb::Failure::DISK_FULL);

JobInfo job_info(const pb::JobView& view) {
  return to_info(view);
}

Result<pb::ContainerRef> task_of(const pb::JobView& job, const LogRequest& request) {
  const auto& groups = job.spec().groups();
  const auto group = request.group.empty()
                         ? groups.begin()
                         : std::ranges::find(groups, request.group, &pb::GroupSpec::name);
  const std::string lacks = "job " + std::to_string(job.status().id()) + " has no ";
  if (group == groups.end()) return Error{Error::Code::not_found, lacks + "group " + request.group};
  const std::uint32_t index = request.task.value_or(group->first_index());
  if (index - group->first_index() >= group->count())
    return Error{Error::Code::not_found, lacks + "task " + std::to_string(index)};
  pb::ContainerRef task;
  task.set_job(job.status().id());
  task.set_group(static_cast<std::uint32_t>(group - groups.begin()));
  task.set_index(index);
  task.set_attempt(std::max(1U, request.attempt));
  return task;
}

enum class Read : std::uint8_t { to_its_end, as_far_as_wanted, no_such_attempt };

Result<Read> read_attempt(client::Client& wire, pb::ReadOutput request,
                          const std::function<bool(std::string_view, std::string_view)>& take) {
  while (true) {
    const auto output = wire.read_output(request);
    if (!output) return to_error(output.error());
    if (output->no_such_attempt()) return Read::no_such_attempt;
    const std::string& out = output->stdout_bytes();
    const std::string& err = output->stderr_bytes();
    if ((!out.empty() || !err.empty()) && !take(out, err)) return Read::as_far_as_wanted;
    if (output->ended()) return Read::to_its_end;
    if (!request.follow() && !output->more()) return Read::as_far_as_wanted;
    request.set_stdout_offset(request.stdout_offset() + out.size());
    request.set_stderr_offset(request.stderr_offset() + err.size());
  }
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
  if (request.ByteSizeLong() + kRoomForEnvelope <= client::kMaxFrameBytes) return {};
  return Error{Error::Code::limit, "the request is above the limit of 16M"};
}

Timeout Deadline::left() const {
  if (!timeout_) return std::nullopt;
  const auto spent = std::chrono::floor<Milliseconds>(std::chrono::steady_clock::now() - start_);
  return std::max(*timeout_, spent) - spent;
}

// ---- Session ----

Session::Session(const std::string& address, std::optional<client::Credentials> credentials,
                 Milliseconds patience)
    : address_(address),
      credentials_(std::move(credentials)),
      patience_(patience),
      patient_(address, patience),
      impatient_(address, Milliseconds(0)) {
  if (!credentials_) return;
  patient_.use_credentials(*credentials_);
  impatient_.use_credentials(*credentials_);
}

Session Session::another() const {
  Session session(address_, credentials_, patience_);
  session.patient_.expect_restart();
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
  for (const Deadline deadline(timeout);; std::this_thread::sleep_for(kRetryPause)) {
    auto reply = impatient_.call(
        request, std::clamp(deadline.left().value_or(kLongestWait), kShortestWait, kLongestWait));
    if (reply) return std::move(*reply);
    if (reply.error().code != pb::Failure::UNAVAILABLE) return to_error(reply.error());
    if (deadline.has_passed()) return Error{Error::Code::timed_out, "the timeout has passed"};
  }
}

// ---- Client ----

Client::Client(std::unique_ptr<Session> session) : session_(std::move(session)) {}
Client::Client(const Client& other)
    : session_(std::make_unique<Session>(other.session_->another())) {}
Client::Client(Client&&) noexcept = default;
Client::~Client() = default;

Client& Client::operator=(Client other) noexcept {
  session_.swap(other.session_);
  return *this;
}

Result<Client> Client::connect(const ClientOptions& options) {
  const std::string address = options.address.empty() ? client::find_scheduler() : options.address;
  std::optional<client::Credentials> credentials;
  if (!options.certificate.empty() && client::is_network_address(address)) {
    auto loaded = client::Credentials::load(options.certificate);
    if (!loaded) return Error{Error::Code::denied, loaded.error()};
    credentials = std::move(*loaded);
  }
  auto session = std::make_unique<Session>(address, std::move(credentials),
                                           std::min(options.patience, kLongestPatience));
  // A peer learns whether it is let in only from the answer to its first request.
  pb::Envelope empty_page;
  empty_page.mutable_list_jobs();
  if (const auto reply = session->wire().call(empty_page, std::nullopt); !reply)
    return to_error(reply.error());
  return Client(std::move(session));
}

const std::string& Client::address() const {
  return session_->address();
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

Result<> Client::stream_logs(JobId job, const LogRequest& request,
                             const std::function<bool(std::string_view, std::string_view)>& take) {
  const auto view = session_->wire().show(job, 0);
  if (!view) return to_error(view.error());
  const auto task = task_of(*view, request);
  if (!task) return task.error();
  pb::ReadOutput next;
  next.set_follow(request.follow);
  auto& container = *next.mutable_container() = *task;
  // An attempt's output may be lost with its node. That is an error only for the last one.
  for (Result<> so_far;; container.set_attempt(container.attempt() + 1)) {
    const auto read = read_attempt(session_->wire(), next, take);
    if (read && *read == Read::no_such_attempt) return so_far;
    so_far = read ? Result<>() : Result<>(read.error());
    const bool goes_on =
        read ? *read == Read::to_its_end : read.error().code == Error::Code::output_gone;
    if (!goes_on || request.attempt != 0) return so_far;
  }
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

}  // namespace berth
