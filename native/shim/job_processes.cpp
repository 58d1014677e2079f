#include "native/shim/job_processes.hpp"

#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <string_view>

#include "native/sys/fields.hpp"

namespace berth::native {
namespace {

constexpr std::size_t kMaxNames = 3;

constexpr auto kShells =
    std::to_array<std::string_view>({"sh", "ash", "bash", "busybox", "dash", "ksh", "mksh", "zsh",
                                     "yash", "bsd-csh", "csh", "tcsh", "fish"});
// The programs below catch signals, so only their names tell them from one that saves.
constexpr auto kWrappers = std::to_array<std::string_view>({"berth-image", "make", "timeout"});
constexpr auto kFilters = std::to_array<std::string_view>(
    {"bzip", "gzip", "lz", "pbzip", "pigz", "pv", "sort", "xz", "zstd"});

std::string proc_file(pid_t pid, std::string_view name) {
  return join("/proc/" + std::to_string(pid), name);
}

/// Without any digits at its end. The name of a process would be that of its script.
std::string program_of(pid_t pid) {
  std::string program = read_link(proc_file(pid, "exe"));
  program.erase(0, program.rfind('/') + 1);
  program.resize(std::min(program.size(), program.find(" (deleted)")));
  program.resize(program.find_last_not_of("0123456789.-") + 1);
  return program;
}

/// torchrun has many names, and other launchers embed it, but it always marks its workers.
bool is_torchrun(const Processes& processes, pid_t pid) {
  const auto is_worker = [](pid_t process) {
    return read_file(proc_file(process, "environ")).value_or("").find("TORCHELASTIC_RUN_ID=") !=
           std::string::npos;
  };
  return !is_worker(pid) && std::ranges::any_of(processes, [&](const auto& entry) {
    return entry.second.parent == pid && is_worker(entry.first);
  });
}

std::string path_of(const PipeEnd& end) {
  return proc_file(end.pid, "fd/" + std::to_string(end.descriptor));
}

/// It asks no file server, which might never answer.
std::optional<std::pair<dev_t, ino_t>> pipe_at(const std::string& path) {
  struct statx file {};
  if (::statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &file) != 0 ||
      !S_ISFIFO(file.stx_mode))
    return std::nullopt;
  return std::pair{makedev(file.stx_dev_major, file.stx_dev_minor), file.stx_ino};
}

void add_if_alive(Processes& processes, pid_t pid) {
  if (auto info = process_info(pid); info && !info->ended) processes.emplace(pid, std::move(*info));
}

/// As the subreaper, the shim is an ancestor of all that the job has started.
void add_descendants(Processes& found) {
  Processes all;
  for (const auto& name : list_folder("/proc")) {
    if (const auto pid = to_number(name)) add_if_alive(all, static_cast<pid_t>(*pid));
  }
  std::multimap<pid_t, pid_t> children;
  for (const auto& [pid, info] : all) children.emplace(info.parent, pid);
  std::vector<pid_t> parents{::getpid()};
  for (const auto& [pid, info] : found) parents.push_back(pid);
  while (!parents.empty()) {
    const auto [first, last] = children.equal_range(parents.back());
    parents.pop_back();
    for (auto child = first; child != last; ++child) {
      if (found.emplace(child->second, all.at(child->second)).second)
        parents.push_back(child->second);
    }
  }
}

}  // namespace

Processes find_processes(const Manifest& manifest) {
  Processes found;
  // A job of root's may have left its cgroup.
  add_if_alive(found, manifest.job.pid);
  if (!found.empty() && found.begin()->second.start_time != manifest.job.start_time) found.clear();
  if (manifest.cgroup.empty()) {
    add_descendants(found);
  } else {
    for (const pid_t pid : cgroup_processes(manifest.cgroup)) add_if_alive(found, pid);
  }
  return found;
}

std::string names_of(const Processes& processes) {
  std::set<std::string> names;
  std::string text;
  for (const auto& [pid, info] : processes) {
    if (!names.insert(info.name).second) continue;
    if (names.size() > kMaxNames) return text + " and more";
    text += (text.empty() ? "" : ", ") + info.name;
  }
  return text;
}

std::vector<pid_t> ancestors_of(const Processes& processes, pid_t pid) {
  std::vector<pid_t> ancestors;
  // The processes were not read in one instant, so a reused pid could close a circle.
  for (pid = processes.at(pid).parent;
       processes.contains(pid) && ancestors.size() < processes.size();
       pid = processes.at(pid).parent)
    ancestors.push_back(pid);
  return ancestors;
}

Reaction reaction_of(const Processes& processes, pid_t pid, int signal) {
  const ProcessInfo& info = processes.at(pid);
  const std::string program = program_of(pid);
  Reaction reaction;
  reaction.shell = std::ranges::count(kShells, program) > 0;
  reaction.filter = std::ranges::count(kFilters, program) > 0;
  const std::string sleeps_in = read_file(proc_file(pid, "wchan")).value_or("");
  reaction.waits = sleeps_in.starts_with("do_wait");
  reaction.ignores = has_signal(info.ignored, signal);
  // A process that waits for signals in sigwait() has neither a handler nor, meanwhile, a mask.
  reaction.handles = !reaction.filter && (has_signal(info.caught | info.blocked, signal) ||
                                          sleeps_in.find("sigtimedwait") != std::string::npos);
  reaction.wrapper = reaction.shell || std::ranges::count(kWrappers, program) > 0 ||
                     (reaction.handles && is_torchrun(processes, pid));
  // For the sake of an EXIT trap, bash catches every fatal signal, even SIGSYS.
  reaction.traps =
      reaction.shell && has_signal(info.caught, signal) && !has_signal(info.caught, SIGSYS);
  // Shells catch SIGINT with no trap too.
  reaction.saves = reaction.wrapper ? reaction.traps && signal != SIGINT : reaction.handles;
  return reaction;
}

std::vector<PipeEnd> pipe_ends_of(pid_t pid) {
  std::vector<PipeEnd> ends;
  for (const auto& name : list_folder(proc_file(pid, "fd"))) {
    PipeEnd end;
    end.pid = pid;
    end.descriptor = static_cast<int>(to_number(name).value_or(-1));
    const std::string path = path_of(end);
    const auto pipe = pipe_at(path);
    struct stat link {};
    if (!pipe || ::lstat(path.c_str(), &link) != 0) continue;
    end.pipe = *pipe;
    end.named = !read_link(path).starts_with("pipe:");
    end.writes = (link.st_mode & S_IWUSR) != 0;
    ends.push_back(end);
  }
  return ends;
}

Fd reopen(const PipeEnd& end, int access) {
  // Pinned first and checked second, so that the job cannot have the shim open anything else.
  const auto pinned = open_file(path_of(end), O_PATH);
  if (!pinned) return {};
  const std::string path = "/proc/self/fd/" + std::to_string(pinned->get());
  if (pipe_at(path) != end.pipe) return {};
  return open_file(path, access | O_NONBLOCK).value_or(Fd());
}

bool has_unread_data(const PipeEnd& end) {
  int bytes = 0;
  return ::ioctl(reopen(end, O_RDONLY).get(), FIONREAD, &bytes) == 0 && bytes > 0;
}

}  // namespace berth::native
