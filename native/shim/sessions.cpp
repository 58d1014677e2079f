#include "native/shim/sessions.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <csignal>

#include "native/shim/job_process.hpp"

namespace berth::native {
namespace {

constexpr std::size_t kMaxRunning = 16;
/// Their clients went away without hanging up.
constexpr std::size_t kMaxEnded = 16;
constexpr std::size_t kMaxRemoved = 16384;

void set_variable(std::vector<std::string>& environment, const std::string& entry) {
  const std::string_view name(entry.data(), entry.find('=') + 1);
  std::erase_if(environment, [&](const std::string& other) { return other.starts_with(name); });
  environment.push_back(entry);
}

LaunchPlan plan_for(LaunchPlan plan, const SessionRequest& request) {
  plan.output_file = plan.error_file = {};
  plan.command = plan.join_command;
  if (!plan.join_command.empty()) {
    plan.command.push_back(std::to_string(plan.manifest.job.pid));
    plan.environment.clear();
  }
  plan.command.insert(plan.command.end(), request.command.begin(), request.command.end());
  for (const auto& entry : request.environment) set_variable(plan.environment, entry);
  return plan;
}

std::size_t digest_of(const SessionRequest& request) {
  std::string text = std::to_string(request.command.size());
  for (const auto* words : {&request.command, &request.environment}) {
    for (const auto& word : *words) text += '\0' + word;
  }
  return std::hash<std::string>()(text);
}

}  // namespace

Sessions::Sessions(LaunchPlan plan, Input job_input) {
  sessions_[0].input = std::move(job_input);
  if (plan.manifest.namespaces.ipc != 0) namespaces_ = {Fd(kMountsFd), Fd(kIpcFd)};
  plan_ = std::move(plan);
}

void Sessions::take(const SessionRequest& request) {
  const std::string id = std::to_string(request.id);
  Expected<> done = fail("its shim was killed, so it takes no input and no commands");
  if (plan_) done = request.command.empty() ? give(request) : start(*plan_, request);
  if (!done) answers_.push_back("refused " + id + ' ' + done.error().message);
}

Expected<> Sessions::start(const LaunchPlan& plan, const SessionRequest& request) {
  if (const auto earlier = digests_.find(request.session); earlier != digests_.end()) {
    if (earlier->second != digest_of(request))
      return fail("that key or session number has been used for another command; use a new one");
  } else if (!sessions_.contains(request.session)) {
    if (sessions_.size() - ended_.size() > kMaxRunning)
      return fail("a container runs at most " + std::to_string(kMaxRunning) + " further commands");
    const Manifest& manifest = plan.manifest;
    auto input = Input::open(request.input, manifest.uid);
    if (!input) return tl::unexpected(input.error());
    ::mkdirat(kFolderFd, kSessionFolder, 0700);
    Session session{.input = std::move(*input)};
    std::vector<Fd> ends;
    if (session.input.is_terminal()) {
      session.streams.emplace_back(session.input.terminal_output(),
                                   session_file(request.session, kStdoutFile), manifest, true);
    }
    for (const char* file : {kStdoutFile, kStderrFile}) {
      if (session.input.is_terminal()) break;
      auto pipe = make_pipe();
      if (!pipe) return tl::unexpected(pipe.error());
      if (::fchown(pipe->write.get(), manifest.uid, static_cast<gid_t>(-1)) != 0)
        return cannot("hand over", file);
      session.streams.emplace_back(std::move(pipe->read), session_file(request.session, file),
                                   manifest, true);
      ends.push_back(std::move(pipe->write));
    }
    const int in = session.input.process_end();
    const auto pid = start_session(
        plan_for(plan, request),
        ends.empty() ? Stdio{in, in, in, true} : Stdio{in, ends[0].get(), ends[1].get()});
    if (!pid) return tl::unexpected(pid.error());
    // The node tells by this file that the session exists.
    open_file(session_file(request.session, kStdoutFile), O_WRONLY | O_CREAT, 0600, kFolderFd);
    session.pid = *pid;
    session.input.hand_over();
    sessions_.emplace(request.session, std::move(session));
    digests_.emplace(request.session, digest_of(request));
  }
  answers_.push_back("taken " + std::to_string(request.id));
  return {};
}

Expected<> Sessions::give(const SessionRequest& request) {
  const auto found = sessions_.find(request.session);
  if (found == sessions_.end() ||
      (request.session != 0 && (found->second.pid == 0 || found->second.exit_code))) {
    if (request.hang_up) remove(request.session);
    answers_.push_back("unread " + std::to_string(request.id));
    return {};
  }
  const pid_t pid = found->second.pid;
  if (pid == 0 || (request.signal == 0 && !request.hang_up))
    return found->second.input.take(request);
  const int signal = request.hang_up ? SIGHUP : request.signal;
  if (::kill(-pid, signal) != 0) ::kill(pid, signal);
  if (request.hang_up) remove(request.session);
  answers_.push_back("taken " + std::to_string(request.id));
  return {};
}

void Sessions::remove(std::uint32_t number) {
  if (sessions_.erase(number) > 0) removed_.push_back(number);
  if (removed_.size() > kMaxRemoved) {
    digests_.erase(removed_.front());
    removed_.pop_front();
  }
  std::erase(ended_, number);
  for (const std::string file : {kStdoutFile, kStderrFile, kExitFile}) {
    for (const auto& name : {file, file + kCutSuffix})
      ::unlinkat(kFolderFd, session_file(number, name).c_str(), 0);
  }
}

std::vector<std::string> Sessions::pump() {
  std::vector<std::uint32_t> ending;
  for (auto& [number, session] : sessions_) {
    session.input.pump(answers_);
    for (auto& stream : session.streams) stream.pump(Urgency::none);
    if (session.exit_code) ending.push_back(number);
  }
  for (const std::uint32_t number : ending) finish(number);
  return std::exchange(answers_, {});
}

void Sessions::note_exit(pid_t pid, int code) {
  for (auto& [number, session] : sessions_) {
    if (session.pid == pid && !session.exit_code) session.exit_code = code;
  }
}

/// On a full disk it does nothing, and is called again.
void Sessions::finish(std::uint32_t number) {
  Session& session = sessions_.at(number);
  const ExitRecord exit{ExitRecord::Cause::exited, session.exit_code};
  if (!std::ranges::all_of(session.streams, &OutputStream::drain) ||
      !replace_file(kFolderFd, session_file(number, kExitFile), format(exit), Sync::no))
    return;
  session.input.abandon(answers_);
  session = {};
  ended_.push_back(number);
  if (ended_.size() > kMaxEnded) remove(ended_.front());
}

void Sessions::note_delivered(const Delivery& delivery) {
  const auto found = sessions_.find(delivery.session);
  for (std::size_t i = 0; found != sessions_.end() && i < found->second.streams.size(); ++i)
    found->second.streams[i].file().note_delivered(delivery.offsets.at(i));
}

void Sessions::end_all() {
  namespaces_ = {};
  for (const auto& [number, session] : sessions_) {
    if (session.pid != 0 && !session.exit_code && ::kill(-session.pid, SIGKILL) != 0)
      ::kill(session.pid, SIGKILL);
  }
}

bool Sessions::has_news(std::uint32_t session, std::int64_t bytes) const {
  const auto found = sessions_.find(session);
  if (found == sessions_.end() || found->second.pid == 0) return true;
  for (const auto& stream : found->second.streams) bytes -= stream.size();
  return bytes < 0;
}

void Sessions::add_to(std::vector<pollfd>& polled) const {
  for (const auto& [number, session] : sessions_) {
    session.input.add_to(polled);
    for (const auto& stream : session.streams) polled.push_back({stream.fd(), POLLIN, 0});
  }
}

}  // namespace berth::native
