#include "native/sys/spawn.hpp"

#include <fmt/format.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <climits>
#include <csignal>
#include <filesystem>

#include "native/sys/process.hpp"

namespace berth::native {
namespace {

constexpr std::size_t kMaxCommandOutput = std::size_t{64} << 20;

std::string read_from_start(const Fd& file) {
  ::lseek(file.get(), 0, SEEK_SET);
  return read_all(file.get(), kMaxCommandOutput).value_or("");
}

}  // namespace

Expected<pid_t> spawn(SpawnOptions options) {
  const int count = static_cast<int>(options.descriptors.size());
  // The descriptors are first copied above their targets, so that placing one descriptor cannot
  // overwrite another's source.
  std::vector<Fd> copies;
  for (const int source : options.descriptors) {
    copies.emplace_back(source < 0 ? -1 : ::fcntl(source, F_DUPFD_CLOEXEC, count));
    if (source >= 0 && !copies.back()) return cannot("start", options.command[0]);
  }
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  for (int target = 0; const Fd& copy : copies) {
    if (copy) {
      ::posix_spawn_file_actions_adddup2(&actions, copy.get(), target++);
    } else {
      ::posix_spawn_file_actions_addopen(&actions, target++, "/dev/null", O_RDWR, 0);
    }
  }
  ::posix_spawn_file_actions_addclosefrom_np(&actions, count);

  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  ::posix_spawnattr_setsigmask(&attributes, &signals);
  // sigfillset would leave out the C library's own two signals, which would stay ignored.
  std::memset(&signals, 0xff, sizeof signals);
  ::posix_spawnattr_setsigdefault(&attributes, &signals);
  ::posix_spawnattr_setflags(&attributes,
                             POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);

  const auto arguments = to_argv(options.command);
  char* nothing = nullptr;
  pid_t pid = 0;
  const int error = ::posix_spawnp(&pid, arguments[0], &actions, &attributes, arguments.data(),
                                   options.empty_environment ? &nothing : environ);
  ::posix_spawnattr_destroy(&attributes);
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return cannot("start", options.command[0], error);
  return pid;
}

Expected<CommandOutput> run_command(std::vector<std::string> command,
                                    std::chrono::milliseconds time_limit, int inherited) {
  const auto out = memory_file("");
  const auto err = memory_file("");
  if (!out || !err) return tl::unexpected(out ? err.error() : out.error());
  const std::string program = command[0];
  SpawnOptions options{std::move(command), {-1, out->get(), err->get()}};
  if (inherited >= 0) options.descriptors.push_back(inherited);
  const auto pid = spawn(std::move(options));
  if (!pid) return tl::unexpected(pid.error());

  int status = 0;
  const Fd process = open_process(identify(*pid));
  if (!wait_for_exit(process,
                     static_cast<int>(std::min<std::int64_t>(time_limit.count(), INT_MAX)))) {
    ::kill(-*pid, SIGKILL);
    // A program stuck in a driver may never die, so it is not waited for long.
    if (wait_for_exit(process, 1000)) ::waitpid(*pid, &status, 0);
    return fail(fmt::format("{} did not finish in {} ms", program, time_limit.count()));
  }
  if (::waitpid(*pid, &status, 0) < 0) return cannot("wait for", program);
  return CommandOutput{WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status),
                       read_from_start(*out), read_from_start(*err)};
}

std::string sibling_program(const std::string& name) {
  std::error_code error;
  return std::filesystem::read_symlink("/proc/self/exe", error).replace_filename(name);
}

Expected<Fd> memory_file(std::string_view content) {
  Fd file(::memfd_create("berth", MFD_CLOEXEC));
  if (!file || !write_all(file.get(), content)) return cannot("make", "a file in memory");
  ::lseek(file.get(), 0, SEEK_SET);
  return file;
}

}  // namespace berth::native
