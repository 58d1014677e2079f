// `berth up` and `berth down`.

#include <sys/file.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/amounts.hpp"
#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "native/sys/files.hpp"
#include "native/sys/port_keeper.hpp"
#include "native/sys/process.hpp"
#include "native/sys/trusted_path.hpp"
#include "tools/berth/cluster/nodes.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/berth/local/local_daemons.hpp"
#include "tools/berth/local/systemd_unit.hpp"
#include "tools/common/names.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kUsualGrace(10);
constexpr std::chrono::seconds kKillWait(5);
constexpr std::uint32_t kMaxLocalNodes = 64;
constexpr std::uint32_t kMaxStandIns = 256;

/// Whoever can change the folder or a configuration can have root run a program.
Expected<> check_only_root_can_change(const ClusterDir& dir) {
  std::vector<std::string> paths{dir.path()};
  for (const auto& name : dir.daemons()) paths.push_back(dir.file(name + ".yaml"));
  for (const auto& path : paths) {
    const auto weak = native::changeable_by_others(path);
    if (!weak) continue;
    return fail(
        "others than root can change {0}, and through it gain root's rights; give --dir a folder "
        "that only root can change, such as a new one in /var/tmp. If this one is meant to be "
        "root's, run: chown -h root {1} && chmod go-w {1}",
        printable(*weak), printable(shell_word(*weak)));
  }
  return {};
}

/// A configuration names programs to run, so nobody starts another user's, root least of all.
Expected<> check_ownership(const ClusterDir& dir) {
  struct stat info {};
  for (const auto& name : dir.daemons()) {
    for (const auto& path : {dir.file(name + ".yaml"), dir.file(name)}) {
      if (::stat(path.c_str(), &info) != 0 || info.st_uid == ::geteuid()) continue;
      return fail("the cluster in {} belongs to {}; run this as that user", dir.path(),
                  user_name(info.st_uid));
    }
  }
  return ::geteuid() == 0 ? check_only_root_can_change(dir) : Expected<>();
}

/// One `up` or `down` at a time works on a folder.
Expected<Fd> lock_cluster(const ClusterDir& dir) {
  ::umask(022);  // Other users have to reach the socket and the stand-ins.
  const auto create = [&]() -> Expected<> {
    std::error_code error;
    std::filesystem::create_directories(dir.path(), error);
    if (error) return native::cannot("create", dir.path(), error.value());
    return check_ownership(dir);  // In a sticky folder, another user may have been quicker.
  };
  return check_ownership(dir).and_then(create).and_then([&] {
    auto lock = native::open_file(dir.file(".lock"), O_RDWR | O_CREAT | O_NOFOLLOW, 0600);
    if (lock) ::flock(lock->get(), LOCK_EX);
    return lock;
  });
}

/// Writes the cluster's files if there are none yet, or if the options ask for others.
Expected<> configure(const ClusterDir& dir, const UpOptions& options) {
  if (!dir.daemons().empty() && !options.has_shape()) return {};
  return plan_cluster(dir, options).and_then([&](const ClusterPlan& plan) -> Expected<> {
    if (!is_up(dir) || is_written(dir, plan)) return write_cluster(dir, plan);
    return fail(
        "the cluster in {0} is up with other settings; run 'berth down --dir {0}' first, "
        "or give only --dir to restart its daemons",
        dir.path());
  });
}

/// The nodes of an earlier, larger shape would otherwise count as nodes that may return.
void remove_dropped_nodes(const ClusterDir& dir, const std::string& socket, pb::NodeList& nodes) {
  Client client({.address = socket, .patience = kKillWait});
  const auto configured = dir.daemons();
  const auto is_removed = [&](const pb::NodeView& node) {
    return std::ranges::count(configured, node.name()) == 0 &&
           ::access(dir.file(node.name() + ".yaml.old").c_str(), F_OK) == 0 &&
           client.protocol().remove_node(node.name());
  };
  auto& list = *nodes.mutable_nodes();
  list.erase(std::ranges::remove_if(list, is_removed).begin(), list.end());
}

void report(const ClusterDir& dir, const std::vector<Daemon>& daemons, const pb::NodeList& nodes) {
  std::vector<std::string> started;
  for (const auto& daemon : daemons) {
    if (daemon.started_pid != 0) started.push_back(daemon.name);
  }
  print(fmt::format("Berth is up in {} ({}).\n\n{}", printable(dir.path()),
                    started.empty() ? "every daemon was running"
                                    : fmt::format("started {}", fmt::join(started, ", ")),
                    nodes_text(nodes)));
  if (std::ranges::all_of(nodes.nodes(),
                          [](const auto& node) { return node.status().devices().empty(); })) {
    print("\nNo devices were found. To try stand-ins: berth down, then berth up --demo-gpus 4\n");
  }
  if (client::find_scheduler() != daemons.front().socket) {
    print(fmt::format("\nTo use it: export BERTH_ADDRESS={}\n",
                      printable(shell_word(daemons.front().socket))));
  }
  const auto stats =
      Client({.address = daemons.front().socket, .patience = kKillWait}).protocol().stats();
  if (stats && !stats->web_address().empty()) {
    print(fmt::format("\nWeb page: {} ('berth token --url' prints a link that signs you in)\n",
                      printable(stats->web_address())));
    if (!stats->web_warning().empty()) tell(stats->web_warning());
  }
}

/// The longest grace period among the jobs that run, with time to kill what outlasts it.
Milliseconds time_to_stop(const pb::JobList& jobs) {
  Milliseconds grace(0);
  for (const auto& job : jobs.jobs()) {
    if (job.status().running() > 0) grace = std::max(grace, Milliseconds(job.spec().grace_ms()));
  }
  if (grace > kUsualGrace) {
    tell(
        fmt::format("the jobs have up to {} to save their work; 'berth cancel --kill' ends one now",
                    format_duration(grace)));
  }
  return grace + kKillWait;
}

/// Returns how many jobs it cancelled.
Expected<int> cancel_everything(const std::string& socket) {
  Client client({.address = socket, .patience = kKillWait});
  int cancelled = 0;
  for (const bool kill : {false, true}) {
    const auto list = client.protocol().list_jobs(false, UINT64_MAX);
    if (!list) return tl::unexpected(list.error().message);
    cancelled = std::max(cancelled, list->jobs_size());
    // The list has the newest first, so waiting jobs go before the room for them is freed.
    for (const auto& job : list->jobs()) static_cast<void>(client.cancel(job.status().id(), kill));
    const auto deadline = Clock::now() + (kill ? kKillWait : time_to_stop(*list));
    for (const auto& job : list->jobs()) {
      const auto left = std::chrono::ceil<Milliseconds>(deadline - Clock::now());
      if (!client.wait(job.status().id(), left)) break;
    }
  }
  return cancelled;
}

bool has_valid_tokens(const std::string& socket) {
  const auto list = Client({.address = socket, .patience = kKillWait}).protocol().list_tokens();
  return list && std::ranges::any_of(list->tokens(), [](const pb::Token& token) {
           return token.expires_at() > native::wall_clock_ms();
         });
}

std::string cancelled_clause(int count) {
  if (count == 0) return {};
  return count == 1 ? ", and 1 job was cancelled"
                    : fmt::format(", and {} jobs were cancelled", count);
}

int cluster_up(const UpOptions& options) {
  if (const auto cpu = parse_cpu(options.cpus.value_or("1")); !cpu) {
    return complain("--cpus: " + cpu.error().message, kExitUsage);
  }
  const ClusterDir dir(options.dir);
  if (const auto free = check_not_of_services(dir); !free) return complain(free.error().message);
  const auto lock = lock_cluster(dir);
  if (!lock) return complain(lock.error().message);
  // A new node's state folder may have been there before its configuration.
  auto daemons =
      configure(dir, options).and_then([&] { return check_ownership(dir); }).and_then([&] {
        return read_daemons(dir, true);
      });
  if (!daemons) return complain(daemons.error().message);
  auto nodes = start_daemons(dir, *daemons);
  if (!nodes) return complain(nodes.error().message);
  remove_dropped_nodes(dir, daemons->front().socket, *nodes);
  report(dir, *daemons, *nodes);
  return 0;
}

int cluster_down(const std::string& folder) {
  const ClusterDir dir(folder);
  if (const auto free = check_not_of_services(dir); !free) return complain(free.error().message);
  if (dir.daemons().empty()) {
    return complain(fmt::format(
        "there is no cluster in {}; name its folder with --dir, or use sudo if root started it",
        dir.path()));
  }
  const auto lock = lock_cluster(dir);
  if (!lock) return complain(lock.error().message);
  auto daemons = read_daemons(dir, false);
  if (!daemons) return complain(daemons.error().message);

  // Dead daemons are brought back first, so that the history records how each job ended.
  Expected<int> cancelled = 0;
  bool keep_port = false;
  if (is_up(dir)) {
    if (const auto ready = start_daemons(dir, *daemons); !ready) tell(ready.error().message);
    cancelled = cancel_everything(daemons->front().socket);
    keep_port = cancelled && has_valid_tokens(daemons->front().socket);
  }
  int exit_code = 0;
  for (const auto& daemon : *daemons) {
    if (const auto stopped = stop_daemon(dir, daemon); !stopped)
      exit_code = complain(stopped.error().message);
  }
  if (exit_code != 0) return exit_code;
  if (keep_port) {
    tell(
        "tokens are still valid, so a small process keeps the web page's port from other users; "
        "another 'berth down' frees it");
  } else {
    native::take_port_back(daemons->front().state_dir);
  }
  if (needs_jobs_unit()) stop_jobs_unit(dir.path());
  if (!cancelled) tell("the scheduler could not be told, so no job is recorded as cancelled");
  print(fmt::format("Berth is down{}. Its history stays in {}.\n",
                    cancelled_clause(cancelled.value_or(0)), printable(dir.path())));
  return 0;
}

void add_dir(Flags& flags, std::string& dir) {
  flags.option(
      "--dir", dir, "DIR",
      "The cluster's folder (default: /var/lib/berth for root, else ~/.local/state/berth)");
}

int up(Flags& flags) {
  UpOptions options;
  add_dir(flags, options.dir);
  flags.number("--nodes", options.nodes, 1, kMaxLocalNodes,
               "Node managers, which divide the real devices (default 1)");
  flags.option(
      "--cpus", options.cpus, "N",
      "CPUs that each node offers (default: the machine's, and at least one for each stand-in)");
  flags.number("--demo-gpus", options.demo_gpus, 0, kMaxStandIns,
               "Stand-in GPUs on each node, in place of real devices");
  flags.number("--demo-fpgas", options.demo_fpgas, 0, kMaxStandIns, "Stand-in FPGAs on each node");
  return flags.then([&] { return cluster_up(options); });
}

int down(Flags& flags) {
  std::string dir;
  add_dir(flags, dir);
  return flags.then([&] { return cluster_down(dir); });
}

}  // namespace

extern const Command kUpCommand{
    "up", "Start a cluster on this machine, or restart its dead daemons",
    "  sudo berth up                  on the machine's real devices\n"
    "  sudo berth up --demo-gpus 8    on stand-ins that the kernel really guards\n"
    "  berth up --dir /srv/lab        restart whatever is dead there",
    up};

extern const Command kDownCommand{"down",
                                  "Cancel a local cluster's jobs and stop it; its history stays",
                                  "  sudo berth down\n  berth down --dir /srv/lab", down};

}  // namespace berth::tools
