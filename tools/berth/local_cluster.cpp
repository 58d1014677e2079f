#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "client/client.hpp"
#include "config/daemon_config.hpp"
#include "native/daemon_lock.hpp"
#include "native/process.hpp"
#include "native/spawn.hpp"
#include "tools/berth/cluster_files.hpp"
#include "tools/berth/systemd_unit.hpp"
#include "tools/berth/views.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr std::chrono::seconds kReadyTimeLimit(60);
constexpr std::chrono::seconds kPoliteWait(10);
constexpr std::chrono::seconds kKillWait(5);
constexpr int kExitWaitMs = 5000;

struct Daemon {
  std::string name;
  std::string state_dir;
  std::string node_name;  // Empty for the scheduler.
  std::string socket;
  pid_t started_pid = 0;

  [[nodiscard]] const char* program() const {
    return node_name.empty() ? "berth-scheduler" : "berth-node";
  }
};

/// Reads the configurations, which their owner may have edited.
core::Result<std::vector<Daemon>> read_daemons(const ClusterDir& dir) {
  std::vector<Daemon> daemons;
  for (const auto& name : dir.daemons()) {
    const std::string file = dir.file(name + ".yaml");
    const auto daemon = name == kSchedulerName
                            ? config::load_scheduler_config(file).map([&](const auto& config) {
                                return Daemon{name, config.state_dir, "", config.socket};
                              })
                            : config::load_node_config(file).map([&](const auto& config) {
                                return Daemon{name, config.state_dir, config.name};
                              });
    if (!daemon) return tl::unexpected(daemon.error());
    daemons.push_back(*daemon);
  }
  return daemons;
}

/// The daemon's pid, unless it is dead or dying.
std::optional<pid_t> find_running(const Daemon& daemon) {
  const auto pid = native::state_folder_owner(daemon.state_dir);
  if (!pid || !native::is_being_killed(*pid)) return pid;
  native::wait_for_exit(native::open_process(native::identify(*pid)), kExitWaitMs);
  return std::nullopt;
}

core::Result<> start(const ClusterDir& dir, const native::Fd& folder, Daemon& daemon) {
  auto pid = find_running(daemon);
  if (!pid) {
    const auto log = native::open_file(dir.file(daemon.name + ".log"),
                                       O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0640);
    if (!log) return tl::unexpected(log.error());
    const auto spawned = native::spawn(
        {{native::sibling_program(daemon.program()), "--config", dir.file(daemon.name + ".yaml")},
         {-1, log->get(), log->get()}});
    if (!spawned) return tl::unexpected(spawned.error());
    pid = daemon.started_pid = *spawned;
  }
  return native::replace_file(folder.get(), daemon.name + ".pid", fmt::format("{}\n", *pid),
                              native::Sync::no, 0644);
}

std::string last_words(const ClusterDir& dir, const Daemon& daemon) {
  const std::string file = dir.file(daemon.name + ".log");
  const std::string log = native::read_file(file).value_or("");
  const auto lines = native::split(log, '\n');
  return fmt::format("{} (from {})", lines.empty() ? "it said nothing" : lines.back(), file);
}

bool takes_jobs(const pb::NodeList& nodes, const Daemon& daemon) {
  return daemon.node_name.empty() ||
         std::ranges::any_of(nodes.nodes(), [&](const pb::NodeView& node) {
           return node.name() == daemon.node_name && node.online() && !node.status().discovering();
         });
}

core::Result<pb::NodeList> wait_until_ready(const ClusterDir& dir,
                                            const std::vector<Daemon>& daemons) {
  const auto deadline = Clock::now() + kReadyTimeLimit;
  for (auto pause = milliseconds(1);; pause = std::min(pause + milliseconds(1), milliseconds(50))) {
    const auto nodes = client::Client(daemons.front().socket, milliseconds(0)).list_nodes();
    const Daemon* late = nodes ? nullptr : &daemons.front();
    for (const auto& daemon : daemons) {
      if (daemon.started_pid != 0 && ::waitpid(daemon.started_pid, nullptr, WNOHANG) != 0) {
        return core::fail("{} did not start: {}", daemon.name, last_words(dir, daemon));
      }
      if (late == nullptr && !takes_jobs(*nodes, daemon)) late = &daemon;
    }
    if (late == nullptr) return *nodes;
    if (Clock::now() > deadline)
      return core::fail("{} is not ready: {}", late->name, last_words(dir, *late));
    std::this_thread::sleep_for(pause);
  }
}

core::Result<pb::NodeList> start_all(const ClusterDir& dir, const native::Fd& folder,
                                     std::vector<Daemon>& daemons) {
  if (auto unit = needs_jobs_unit() ? start_jobs_unit(dir.path()) : core::Result<>(); !unit) {
    return tl::unexpected(unit.error());
  }
  for (auto& daemon : daemons) {
    if (auto started = start(dir, folder, daemon); !started) return tl::unexpected(started.error());
  }
  return wait_until_ready(dir, daemons);
}

/// One `up` or `down` at a time works on a folder.
core::Result<native::Fd> lock_cluster(const ClusterDir& dir) {
  std::signal(SIGCHLD, SIG_DFL);
  if (::access(dir.path().c_str(), W_OK) != 0) {
    return core::fail("{}; run this as the user who started the cluster",
                      native::cannot("change the cluster in", dir.path()).value());
  }
  auto folder = native::open_file(dir.path(), O_RDONLY | O_DIRECTORY);
  if (folder) ::flock(folder->get(), LOCK_EX);
  return folder;
}

/// Writes the cluster's files if there are none yet, or if the options ask for others.
core::Result<> configure(const ClusterDir& dir, const UpOptions& options) {
  if (!dir.daemons().empty() && !options.has_shape()) return {};
  const auto plan = plan_cluster(dir, options);
  if (!plan) return tl::unexpected(plan.error());
  const auto daemons = read_daemons(dir);
  if (!daemons) return tl::unexpected(daemons.error());
  // `berth down` removes the pid files. Until then jobs may run, even with every daemon dead.
  const bool is_up = std::ranges::any_of(*daemons, [&](const Daemon& daemon) {
    return ::access(dir.file(daemon.name + ".pid").c_str(), F_OK) == 0;
  });
  if (!is_up) return write_cluster(dir, *plan);
  if (is_written(dir, *plan)) return {};
  return core::fail(
      "the cluster in {0} is up with other settings; run 'berth down --dir {0}' first, "
      "or give only --dir to restart its daemons",
      dir.path());
}

void report(const ClusterDir& dir, const std::vector<Daemon>& daemons, const pb::NodeList& nodes) {
  std::vector<std::string> started;
  for (const auto& daemon : daemons) {
    if (daemon.started_pid != 0) started.push_back(daemon.name);
  }
  print(fmt::format("Berth is up in {} ({}).\n\n{}", core::printable(dir.path()),
                    started.empty() ? "every daemon was running"
                                    : fmt::format("started {}", fmt::join(started, ", ")),
                    nodes_text(nodes)));
  if (std::ranges::all_of(nodes.nodes(),
                          [](const auto& node) { return node.status().devices().empty(); })) {
    print("\nNo devices were found. To try stand-ins: berth down, then berth up --demo-gpus 4\n");
  }
  if (client::find_scheduler() != daemons.front().socket) {
    print(fmt::format("\nTo use it: export BERTH_ADDRESS={}\n",
                      core::printable(shell_word(daemons.front().socket))));
  }
}

/// Returns how many jobs it cancelled.
core::Result<int> cancel_everything(const std::string& socket) {
  client::Client client(socket, kKillWait);
  int cancelled = 0;
  for (const auto& [manner, time] :
       {std::pair{pb::Cancel::TERMINATE, kPoliteWait}, {pb::Cancel::KILL, kKillWait}}) {
    const auto list = client.list_jobs(false, UINT64_MAX);
    if (!list) return tl::unexpected(list.error().message);
    cancelled = std::max(cancelled, list->jobs_size());
    // The list has the newest first, so waiting jobs go before the room for them is freed.
    for (const auto& job : list->jobs()) client.cancel(job.status().id(), manner);
    const auto deadline = Clock::now() + time;
    for (const auto& job : list->jobs()) {
      if (!client.wait(job.status().id(), std::chrono::ceil<milliseconds>(deadline - Clock::now())))
        break;
    }
  }
  return cancelled;
}

core::Result<> stop(const ClusterDir& dir, const Daemon& daemon) {
  if (const auto pid = native::state_folder_owner(daemon.state_dir)) {
    const native::Fd process = native::open_process(native::identify(*pid));
    native::send_signal(process, SIGKILL);
    if (!native::wait_for_exit(process, kExitWaitMs))
      return core::fail("cannot stop {}", daemon.name);
  }
  if (daemon.node_name.empty()) {
    ::unlink(daemon.socket.c_str());
  } else {
    const auto ran =
        native::run_command({native::sibling_program(daemon.program()), "remove-cgroups",
                             "--config", dir.file(daemon.name + ".yaml")},
                            kReadyTimeLimit);
    if (!ran || ran->exit_code != 0)
      return core::fail("{}", ran ? core::trim(ran->err) : ran.error());
  }
  ::unlink(dir.file(daemon.name + ".pid").c_str());
  return {};
}

}  // namespace

int cluster_up(const UpOptions& options) {
  const ClusterDir dir(options.dir);
  ::umask(022);  // Other users have to reach the socket and the stand-ins.
  if (options.cpus) {
    if (const auto cpu = core::parse_cpu(*options.cpus); !cpu)
      return complain("--cpus: " + cpu.error(), kExitUsage);
  }
  std::error_code error;
  std::filesystem::create_directories(dir.path(), error);
  if (error) return complain(native::cannot("create", dir.path(), error.value()).value());
  const auto folder = lock_cluster(dir);
  if (!folder) return complain(folder.error());
  auto daemons = configure(dir, options).and_then([&] { return read_daemons(dir); });
  if (!daemons) return complain(daemons.error());
  const auto nodes = start_all(dir, *folder, *daemons);
  if (!nodes) return complain(nodes.error());
  report(dir, *daemons, *nodes);
  return 0;
}

int cluster_down(const std::string& given_dir) {
  const ClusterDir dir(given_dir);
  if (dir.daemons().empty()) {
    return complain(
        fmt::format("there is no cluster in {}; name its folder with --dir, or use sudo "
                    "if root started it",
                    dir.path()));
  }
  const auto folder = lock_cluster(dir);
  if (!folder) return complain(folder.error());
  auto daemons = read_daemons(dir);
  if (!daemons) return complain(daemons.error());

  // Dead daemons are brought back first, so that the history records how each job ended.
  const auto ready = start_all(dir, *folder, *daemons);
  if (!ready) tell(ready.error());
  const auto cancelled = cancel_everything(daemons->front().socket);
  int exit_code = 0;
  for (const auto& daemon : *daemons) {
    if (const auto stopped = stop(dir, daemon); !stopped) exit_code = complain(stopped.error());
  }
  if (exit_code != 0) return exit_code;
  if (needs_jobs_unit()) stop_jobs_unit(dir.path());
  if (!cancelled)
    tell("the scheduler could not be told, so jobs that were killed are not recorded as cancelled");
  const int count = cancelled.value_or(0);
  print(fmt::format(
      "Berth is down{}. Its history stays in {}.\n",
      count == 0 ? ""
                 : fmt::format(", and {} cancelled",
                               count == 1 ? "1 job was" : fmt::format("{} jobs were", count)),
      core::printable(dir.path())));
  return 0;
}

}  // namespace berth::tools
