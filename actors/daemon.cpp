#include "actors/daemon.hpp"

#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <filesystem>

#include "actors/service.hpp"
#include "native/sys/process.hpp"
#include "native/sys/service_manager.hpp"

namespace berth::actors {
namespace {

/// Jobs inherit this limit, and some programs do badly with a far higher one.
constexpr rlim_t kWantedDescriptors = 65536;

/// How the process was started, from before it leaves its folder or an upgrade replaces its file.
struct Start {
  std::string program;
  std::string folder;
  std::vector<std::string> arguments;
};

Start& start_of_process() {
  static Start start = [] {
    std::error_code ignored;
    Start found{std::filesystem::read_symlink("/proc/self/exe", ignored),
                std::filesystem::current_path(ignored)};
    const std::string words = native::read_file("/proc/self/cmdline").value_or("");
    for (const auto word : native::split(words, '\0')) found.arguments.emplace_back(word);
    return found;
  }();
  return start;
}

sigset_t hangup_signal() {
  sigset_t signals;
  ::sigemptyset(&signals);
  ::sigaddset(&signals, SIGHUP);
  return signals;
}

std::function<Expected<>()>& hangup_check() {
  static std::function<Expected<>()> check;
  return check;
}

}  // namespace

void prepare_process(const std::string& name, const std::string& log_level) {
  start_of_process();
  start_log(name, log_level);
  google::protobuf::SetLogHandler(nullptr);  // A bad frame is reported once, by its gateway.
  std::signal(SIGPIPE, SIG_IGN);
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = std::max(files.rlim_cur, std::min(files.rlim_max, kWantedDescriptors));
  ::setrlimit(RLIMIT_NOFILE, &files);
  if (::chdir("/") != 0) spdlog::warn("cannot leave the current folder");
}

caf::actor_system& start_actor_system() {
  // Never destroyed: a destructor would wait for actors that never end.
  auto& config = *new caf::actor_system_config;
  config.load<caf::io::middleman>();
  // Work stealing polls while idle. One worker is enough, as whatever blocks is detached.
  config.set("scheduler.policy", caf::atom("sharing")).set("scheduler.max-threads", 1);
  config.set("middleman.workers", 0);
  return *new caf::actor_system(config);
}

void announce_ready() {
  static std::atomic<bool> announced = false;
  if (!announced) announced = native::notify_service_manager("READY=1");
}

void show_life() {
  announce_ready();
  native::notify_service_manager("WATCHDOG=1");
  trim_log();
}

void restart_on_hangup(std::function<Expected<>()> check) {
  const sigset_t hangup = hangup_signal();
  ::pthread_sigmask(SIG_BLOCK, &hangup, nullptr);
  hangup_check() = std::move(check);
}

void sleep_forever() {
  while (!hangup_check()) ::pause();
  const sigset_t hangup = hangup_signal();
  while (true) {
    if (::sigwaitinfo(&hangup, nullptr) != SIGHUP) continue;
    const auto checked = hangup_check()();
    if (checked) restart("to read the configuration");
    spdlog::warn("{}; the former configuration stays in force", checked.error().message);
  }
}

void die(std::string_view why) {
  spdlog::critical("{}", why);
  std::_Exit(EXIT_FAILURE);
}

void restart(std::string_view why) {
  spdlog::warn("starting again: {}", why);
  native::notify_service_manager("RELOADING=1");
  Start& start = start_of_process();
  ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  std::ignore = ::chdir(start.folder.c_str());
  ::execv(start.program.c_str(), native::to_argv(start.arguments).data());
  die(native::cannot("run", start.program).value().message);
}

core::Now current_time() {
  static const std::int64_t started = native::monotonic_clock_ms();
  return {native::wall_clock_ms(), Duration(native::monotonic_clock_ms() - started)};
}

void write_log(const core::Log& entry) {
  spdlog::log(entry.warning ? spdlog::level::warn : spdlog::level::info, "{}", entry.text);
}

}  // namespace berth::actors
