#include "tools/berth/local/local_daemons.hpp"

#include <sys/stat.h>
#include <sys/wait.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "base/text.hpp"
#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "config/daemon/daemon_config.hpp"
#include "native/sys/daemon_lock.hpp"
#include "native/sys/process.hpp"
#include "native/sys/refusal_file.hpp"
#include "native/sys/spawn.hpp"
#include "tools/berth/local/systemd_unit.hpp"
#include "tools/common/names.hpp"

namespace berth::tools {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr std::chrono::seconds kTimeLimit(60);
/// Until then a refusal may be from before the scheduler or the node was restarted.
constexpr std::chrono::seconds kRefusalLimit(2);
/// A running scheduler makes a deleted socket again within a second, and answers far sooner.
constexpr std::chrono::seconds kSilenceLimit(10);
constexpr int kExitWaitMs = 5000;
constexpr const char* kServiceUser = "berth";

/// The copy of a daemon's configuration, from its start until `berth down`.
std::string started_config(const ClusterDir& dir, const std::string& name) {
  return dir.file('.' + name + ".started.yaml");
}

std::string program_of(const Daemon& daemon) {
  return native::sibling_program(daemon.node_name.empty() ? "berth-scheduler" : "berth-node");
}

Expected<Daemon> read_daemon(const std::string& name, const std::string& file) {
  if (name == kSchedulerName) {
    return config::load_scheduler_config(file).map([&](const config::SchedulerConfig& config) {
      return Daemon{name, file, config.state_dir, "", config.socket};
    });
  }
  return config::load_node_config(file).map([&](const config::NodeConfig& config) {
    return Daemon{name, file, config.state_dir,
                  config.name.empty() ? native::host_name() : config.name};
  });
}

/// The daemon's pid, unless it is dead or dying.
std::optional<pid_t> find_running(const Daemon& daemon) {
  const auto pid = native::state_folder_owner(daemon.state_dir);
  if (!pid || !native::is_being_killed(*pid)) return pid;
  native::wait_for_exit(native::open_process(native::identify(*pid)), kExitWaitMs);
  return std::nullopt;
}

Expected<Daemon> resolve(const ClusterDir& dir, const std::string& name, bool take_edits) {
  const std::string file = dir.file(name + ".yaml");
  auto started = read_daemon(name, started_config(dir, name));
  if (!started) return read_daemon(name, file);
  if (!take_edits || find_running(*started)) return started;
  auto edited = read_daemon(name, file);
  if (edited && edited->state_dir != started->state_dir) {
    return fail("{} has a new state_dir, which would abandon what runs now; run 'berth down' first",
                file);
  }
  return edited;
}

Expected<> start(const ClusterDir& dir, Daemon& daemon) {
  auto pid = find_running(daemon);
  if (!pid) {
    const std::string log_file = dir.file(daemon.name + ".log");
    const auto log = native::open_file(log_file, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW, 0640);
    if (!log) return tl::unexpected(log.error());
    const auto spawned = native::read_file(daemon.config)
                             .and_then([&](const std::string& yaml) {
                               return write_public(started_config(dir, daemon.name), yaml);
                             })
                             .and_then([&] {
                               return native::spawn({{program_of(daemon), "--config", daemon.config,
                                                      "--log-file", log_file},
                                                     {-1, log->get(), log->get()}});
                             });
    if (!spawned) return tl::unexpected(spawned.error());
    pid = daemon.started_pid = *spawned;
  }
  return write_public(dir.file(daemon.name + ".pid"), fmt::format("{}\n", *pid));
}

std::string last_log_line(const ClusterDir& dir, const Daemon& daemon) {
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

/// The first request has a time limit, since a scheduler that is stopped or hangs still takes
/// connections.
client::Result<pb::NodeList> ask_for_nodes(const std::string& socket) {
  Client client({.address = socket, .patience = milliseconds(0)});
  pb::Envelope ping;
  ping.mutable_get_stats();
  return client.protocol().call(ping, kSilenceLimit).and_then([&](const pb::Envelope&) {
    return client.protocol().list_nodes();
  });
}

/// A scheduler notices that its store has gone, but not that its whole state folder has.
Expected<> check_scheduler_has_its_folder(const std::vector<Daemon>& daemons) {
  const auto has_store = [](const Daemon& daemon) {
    return native::exists(native::join(daemon.state_dir, "store"));
  };
  const Daemon& scheduler = daemons.front();
  if (has_store(scheduler) || std::ranges::none_of(daemons, has_store) || find_running(scheduler))
    return {};
  return fail(
      "the store {0}/store is missing, although the nodes have theirs. Put it back, or restore it "
      "with 'recover-inspect repair {0} --restore BACKUP' (--salvage if there is no backup). To "
      "begin a new cluster instead, move {0} and every node's state folder aside",
      scheduler.state_dir);
}

Expected<pb::NodeList> wait_until_ready(const ClusterDir& dir, const std::vector<Daemon>& daemons) {
  const auto began = Clock::now();
  for (auto pause = milliseconds(1);; pause = std::min(pause + milliseconds(1), milliseconds(50))) {
    const auto nodes = ask_for_nodes(daemons.front().socket);
    const Daemon* late = nodes ? nullptr : &daemons.front();
    for (const auto& daemon : daemons) {
      if (daemon.started_pid != 0 && ::waitpid(daemon.started_pid, nullptr, WNOHANG) != 0) {
        return fail("{} did not start: {}", daemon.name, last_log_line(dir, daemon));
      }
      if (late == nullptr && !takes_jobs(*nodes, daemon)) late = &daemon;
    }
    if (late == nullptr) return *nodes;
    if (!nodes && late->started_pid == 0 && Clock::now() - began > kSilenceLimit) {
      const auto pid = find_running(*late);
      if (!pid) return fail("the scheduler has ended: {}", last_log_line(dir, *late));
      return fail(
          "the scheduler runs, but does not answer at {}; unless it is still starting, run 'kill "
          "-9 {}', which ends no job, and try again. Its last words: {}",
          late->socket, *pid, last_log_line(dir, *late));
    }
    const auto waited = Clock::now() - began;
    const std::string refusal = waited > kRefusalLimit ? native::read_refusal(late->state_dir) : "";
    if (!refusal.empty())
      return fail("{} is not ready: the scheduler refuses this node: {}", late->name, refusal);
    if (waited > kTimeLimit)
      return fail("{} is not ready: {}", late->name, last_log_line(dir, *late));
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace

Expected<std::vector<Daemon>> read_daemons(const ClusterDir& dir, bool take_edits) {
  std::vector<Daemon> daemons;
  for (const auto& name : dir.daemons()) {
    auto daemon = resolve(dir, name, take_edits);
    if (!daemon) return tl::unexpected(daemon.error());
    daemons.push_back(std::move(*daemon));
  }
  return daemons;
}

Expected<> check_not_of_services(const ClusterDir& dir) {
  // The scheduler's unit makes this link, and a state folder for its own user.
  std::error_code ignored;
  struct stat state {};
  const bool has_link = std::filesystem::is_symlink(client::socket_in(dir.path()), ignored);
  const bool has_state = ::stat(dir.file(kSchedulerName).c_str(), &state) == 0 &&
                         user_name(state.st_uid) == kServiceUser && state.st_uid != ::geteuid();
  if (!has_link && !has_state) return {};
  return fail(
      "{} is the folder of Berth's system services; start and stop those with systemctl "
      "(berth-scheduler, berth-node), or give another cluster its own --dir",
      dir.path());
}

bool is_up(const ClusterDir& dir) {
  return std::ranges::any_of(
      dir.daemons(), [&](const auto& name) { return native::exists(started_config(dir, name)); });
}

Expected<pb::NodeList> start_daemons(const ClusterDir& dir, std::vector<Daemon>& daemons) {
  if (auto there = check_scheduler_has_its_folder(daemons); !there)
    return tl::unexpected(there.error());
  std::signal(SIGCHLD, SIG_DFL);
  if (auto unit = needs_jobs_unit() ? start_jobs_unit(dir.path()) : Expected<>(); !unit) {
    return tl::unexpected(unit.error());
  }
  for (auto& daemon : daemons) {
    if (auto started = start(dir, daemon); !started) return tl::unexpected(started.error());
  }
  return wait_until_ready(dir, daemons);
}

Expected<> stop_daemon(const ClusterDir& dir, const Daemon& daemon) {
  if (const auto pid = native::state_folder_owner(daemon.state_dir)) {
    const Fd process = native::open_process(native::identify(*pid));
    native::send_signal(process, SIGKILL);
    if (!native::wait_for_exit(process, kExitWaitMs)) return fail("cannot stop {}", daemon.name);
  }
  if (daemon.node_name.empty()) {
    ::unlink(daemon.socket.c_str());
  } else {
    const auto ran = native::run_command(
        {program_of(daemon), "remove-cgroups", "--config", daemon.config}, kTimeLimit);
    if (!ran || ran->exit_code != 0) return fail("{}", ran ? trim(ran->err) : ran.error().message);
  }
  ::unlink(dir.file(daemon.name + ".pid").c_str());
  ::unlink(started_config(dir, daemon.name).c_str());
  return {};
}

}  // namespace berth::tools
