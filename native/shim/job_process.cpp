#include "native/shim/job_process.hpp"
#include "native/shim/process_settings.hpp"

#include <grp.h>
#include <linux/sched.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <climits>
#include <csignal>
#include <filesystem>

namespace berth::native {
namespace {

Expected<> join_v1_cgroups(const LaunchPlan& plan) {
  auto cgroups = plan.limit_cgroups;
  if (!plan.unified && !plan.manifest.cgroup.empty()) cgroups.push_back(plan.manifest.cgroup);
  for (const auto& cgroup : cgroups) {
    // Moving the one thread, not the process, avoids a lock that is global to the kernel.
    if (auto joined = write_setting(cgroup + "/tasks", "0"); !joined) return joined;
  }
  return {};
}

Expected<> join_namespaces(const Manifest& manifest) {
  if (manifest.namespaces.ipc != 0 &&
      (::setns(kMountsFd, CLONE_NEWNS) != 0 || ::setns(kIpcFd, CLONE_NEWIPC) != 0))
    return cannot("enter", "the job's namespaces");
  return {};
}

constexpr const char* kOwnSharedMemory =
    "; a job has a /dev/shm of its own, unless its node has 'shared_memory: host'";

/// A folder or a file in the host's /dev/shm is missing for no reason that its user could see.
std::string explain(const Failure& failure, const std::string& path, const Manifest& manifest) {
  const bool is_hidden = manifest.namespaces.ipc != 0 && path.starts_with("/dev/shm/");
  return failure.message + (is_hidden ? kOwnSharedMemory : "");
}

/// What is written to the job's own /dev/shm goes with the job, so no result may be sent there.
Expected<> check_results_last(const LaunchPlan& plan) {
  for (const auto* path :
       {&plan.working_dir, &plan.folder_to_create, &plan.output_file.path, &plan.error_file.path}) {
    struct stat info {};
    if (plan.manifest.namespaces.ipc != 0 && ::stat(path->c_str(), &info) == 0 &&
        info.st_dev == plan.manifest.namespaces.device) {
      return fail(*path + " would be lost" + kOwnSharedMemory);
    }
  }
  return {};
}

Expected<> become_user(const LaunchPlan& plan) {
  const uid_t uid = plan.manifest.uid;
  const gid_t gid = plan.manifest.gid;
  if (::geteuid() == 0 && (::setgroups(plan.groups.size(), plan.groups.data()) != 0 ||
                           ::setresgid(gid, gid, gid) != 0)) {
    return cannot("take the groups of", "the job's user");
  }
  if (::setresuid(uid, uid, uid) != 0) return cannot("become", "the job's user");
  if (::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0) return cannot("give up", "new privileges");
  return {};
}

Expected<> redirect(const Redirect& file, std::initializer_list<int> streams) {
  if (file.path.empty()) return {};
  const int flags = O_WRONLY | O_CREAT | O_APPEND | O_NOCTTY | (file.truncate ? O_TRUNC : 0);
  const auto opened = open_file(file.path, flags, 0666);
  if (!opened) return cannot("write the output to", file.path);
  for (const int stream : streams) ::dup2(opened->get(), stream);
  return {};
}

/// With no pipe for errors, the cause is a line of the process's own output.
[[noreturn]] void give_up(const Fd& errors, const std::string& cause, int code) {
  write_all(errors ? errors.get() : STDERR_FILENO,
            errors ? cause.substr(0, PIPE_BUF) : "berth: " + cause + '\n');
  ::_exit(errors || code != kRefusedCode ? code : kStartFailedCode);
}

void take_streams(const Stdio& stdio) {
  ::setsid();
  if (stdio.terminal) ::ioctl(stdio.in, TIOCSCTTY, 0);
  if (stdio.in >= 0) ::dup2(stdio.in, STDIN_FILENO);
  ::dup2(stdio.out, STDOUT_FILENO);
  ::dup2(stdio.err, STDERR_FILENO);
}

void check_path_variables(LaunchPlan& plan) {
  for (const auto& [name, otherwise] : plan.path_variables) {
    const std::string prefix = name + '=';
    const auto entry = std::ranges::find_if(
        plan.environment, [&](const std::string& other) { return other.starts_with(prefix); });
    if (entry == plan.environment.end() || exists(entry->substr(prefix.size()))) continue;
    plan.environment.erase(entry);
    if (!otherwise.empty()) plan.environment.push_back(prefix + otherwise);
  }
}

/// The user's folder, files, environment and command are touched only after `become_user`.
[[noreturn]] void run(LaunchPlan& plan, const Stdio& stdio, const Fd& go, const Fd& errors) {
  take_streams(stdio);
  const auto joined =
      join_v1_cgroups(plan).and_then([&] { return join_namespaces(plan.manifest); });
  if (!joined) give_up(errors, joined.error().message, kRefusedCode);
  if (go && read_all(go.get(), 1).value_or("").empty()) ::_exit(kStartFailedCode);

  reset_process_settings(plan.manifest.memory_bytes != 0);
  if (plan.max_user_processes != 0) limit_user_processes(plan.max_user_processes);
  if (const auto became = become_user(plan); !became)
    give_up(errors, became.error().message, kRefusedCode);
  sigset_t none;
  sigemptyset(&none);
  ::sigprocmask(SIG_SETMASK, &none, nullptr);
  ::umask(plan.umask);
  if (::chdir(plan.working_dir.c_str()) != 0) {
    const Failure failure = cannot("enter the working folder", plan.working_dir).value();
    give_up(errors, explain(failure, plan.working_dir, plan.manifest), kStartFailedCode);
  }
  // A program that needs the folder says so itself if it is missing.
  if (std::error_code ignored; !plan.folder_to_create.empty())
    std::filesystem::create_directories(plan.folder_to_create, ignored);
  check_path_variables(plan);
  const auto redirected = redirect(plan.output_file, {STDOUT_FILENO, STDERR_FILENO}).and_then([&] {
    return redirect(plan.error_file, {STDERR_FILENO});
  });
  if (!redirected) give_up(errors, redirected.error().message, kStartFailedCode);
  if (const auto lasting = check_results_last(plan); !lasting)
    give_up(errors, lasting.error().message, kStartFailedCode);
  auto arguments = to_argv(plan.command);
  auto environment = to_argv(plan.environment);
  environ = environment.data();
  set_soft_limits(plan.soft_limits);
  ::execvp(arguments[0], arguments.data());
  const int error = errno;
  const Failure failure = cannot("run the command", plan.command[0], error).value();
  give_up(errors, explain(failure, plan.command[0], plan.manifest),
          error == ENOENT ? kNotFoundCode : kCannotExecuteCode);
}

}  // namespace

Expected<pid_t> fork_into(const std::string& cgroup, bool sibling) {
  if (cgroup.empty()) {
    const auto pid = static_cast<pid_t>(
        ::syscall(SYS_clone, sibling ? CLONE_PARENT | SIGCHLD : SIGCHLD, 0, 0, 0, 0));
    if (pid < 0) return cannot("start", "a process");
    return pid;
  }
  const auto folder = open_file(cgroup, O_RDONLY | O_DIRECTORY);
  if (!folder) return tl::unexpected(folder.error());
  clone_args arguments{};
  arguments.flags = CLONE_INTO_CGROUP | (sibling ? CLONE_PARENT : 0);
  arguments.exit_signal = sibling ? 0 : SIGCHLD;
  arguments.cgroup = static_cast<unsigned>(folder->get());
  const auto pid = static_cast<pid_t>(::syscall(SYS_clone3, &arguments, sizeof arguments));
  if (pid < 0) return cannot("start a process in", cgroup);
  return pid;
}

Expected<pid_t> start_session(LaunchPlan plan, const Stdio& stdio) {
  Expected<pid_t> pid = fork_into(plan.unified ? plan.manifest.cgroup : "", false);
  if (pid == 0) run(plan, stdio, {}, {});
  return pid;
}

Expected<StartedJob> start_job(LaunchPlan& plan, const Stdio& stdio) {
  auto go = make_pipe();
  if (!go) return tl::unexpected(go.error());
  auto errors = make_pipe();
  if (!errors) return tl::unexpected(errors.error());

  Manifest& manifest = plan.manifest;
  const Expected<pid_t> pid = fork_into(plan.unified ? manifest.cgroup : "", false);
  if (!pid) return tl::unexpected(pid.error());
  if (*pid == 0) {
    go->write = Fd();
    run(plan, stdio, go->read, errors->write);
  }

  static const std::string this_boot = boot_id();
  static const ProcessIdentity this_shim = identify(::getpid());
  manifest.boot_id = this_boot;
  manifest.shim = this_shim;
  manifest.job = identify(*pid);
  manifest.started_wall_ms = wall_clock_ms();
  manifest.started_boot_ms = monotonic_clock_ms();
  // Not synced: after a power cut nothing is running, and the store says what was.
  return replace_file(kFolderFd, kManifestFile, format(manifest), Sync::no).map([&] {
    write_all(go->write.get(), "g");
    return StartedJob{*pid, std::move(errors->read)};
  });
}

}  // namespace berth::native
