// crun only starts the command. Were it to stay, it would stand between the command and the shim's
// signals, and its own failures would look like the command's.

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>

#include "native/shim/job_process.hpp"
#include "native/sys/fields.hpp"
#include "native/sys/spawn.hpp"
#include "tools/berth-image/task.hpp"

namespace berth::image {
namespace {

StartFailure failure_in_log(const Task& task) {
  std::string cause = "it gave no reason";
  const std::string log = native::read_file("log").value_or("");
  for (const auto line : native::split(log, '\n')) {
    // An entry of crun's child is the message of another.
    for (Json entry = Json::parse(line, nullptr, false);
         entry.contains("msg") && entry["msg"].is_string();
         entry = Json::parse(cause, nullptr, false)) {
      cause = entry["msg"];
    }
  }
  if (cause.find("executable") == std::string::npos)
    return {"crun cannot start the container: " + cause, native::kStartFailedCode};
  const bool absent = cause.find("No such file") != std::string::npos;
  return {fmt::format("cannot run the command {} in the image {}: {}", task.command[0],
                      task.spec.image, strerrordesc_np(absent ? ENOENT : EACCES)),
          absent ? native::kNotFoundCode : native::kCannotExecuteCode};
}

/// Returns the pid of the command, which has become a child of this process.
tl::expected<pid_t, StartFailure> start(const Task& task) {
  const auto runtime =
      native::spawn({.command = {"crun", "--cgroup-manager=disabled", "--root=state", "--log=log",
                                 "--log-format=json", "run", "--detach", "--no-new-keyring",
                                 "--pid-file=pid", "task"},
                     .descriptors = {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO},
                     .empty_environment = true});
  if (!runtime)
    return tl::unexpected(StartFailure{runtime.error().message, native::kStartFailedCode});
  int status = 0;
  ::waitpid(*runtime, &status, 0);
  const auto pid = native::to_number(native::read_file("pid").value_or("")).value_or(0);
  if (status != 0 || pid <= 0) return tl::unexpected(failure_in_log(task));
  return static_cast<pid_t>(pid);
}

}  // namespace

tl::expected<int, StartFailure> run_bundle(const Task& task) {
  // From here on a signal waits until there is a command to take it.
  sigset_t all;
  sigfillset(&all);
  ::sigprocmask(SIG_SETMASK, &all, nullptr);
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  const auto command = start(task);
  if (!command) return tl::unexpected(command.error());
  report(task, {native::ImageStatus::Stage::running});
  // The shim signals the command's processes itself, but one that began just now may have missed
  // it.
  sigset_t early;
  ::sigpending(&early);
  for (const int signal : {SIGINT, SIGTERM}) {
    if (::sigismember(&early, signal) == 1) ::kill(*command, signal);
  }

  while (true) {
    int status = 0;
    for (pid_t ended = 0; (ended = ::waitpid(-1, &status, WNOHANG)) != 0;) {
      if (ended == *command) return status;
      if (ended < 0)
        return tl::unexpected(StartFailure{"crun has lost the command", native::kStartFailedCode});
    }
    siginfo_t sender{};
    const int signal = ::sigwaitinfo(&all, &sender);
    if ((signal == SIGINT || signal == SIGTERM) && sender.si_pid == ::getppid()) continue;
    if (signal > 0 && signal != SIGCHLD && ::kill(-*command, signal) != 0) ::kill(*command, signal);
  }
}

}  // namespace berth::image
