#include "native/sys/process.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/utsname.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <ctime>

#include "native/sys/fields.hpp"

namespace berth::native {
namespace {

std::int64_t clock_ms(clockid_t clock) {
  timespec time{};
  ::clock_gettime(clock, &time);
  return (time.tv_sec * 1000) + (time.tv_nsec / 1'000'000);
}

}  // namespace

std::string boot_id() {
  const std::string text = read_file("/proc/sys/kernel/random/boot_id").value_or("");
  return text.substr(0, text.find('\n'));
}

std::int64_t wall_clock_ms() {
  return clock_ms(CLOCK_REALTIME);
}

std::int64_t monotonic_clock_ms() {
  return clock_ms(CLOCK_MONOTONIC);
}

std::string host_name() {
  utsname names{};
  ::uname(&names);
  return &names.nodename[0];
}

CpuSet own_cpus() {
  constexpr std::uint32_t kMostCpus = 8 * CPU_SETSIZE;
  std::array<cpu_set_t, kMostCpus / CPU_SETSIZE> mask{};
  ::sched_getaffinity(0, sizeof mask, mask.data());
  CpuSet cpus;
  for (std::uint32_t cpu = 0; cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.insert(cpu);
  }
  return cpus;
}

std::int64_t usable_cpus() {
  const CpuSet cpus = own_cpus();
  return cpus.empty() ? ::sysconf(_SC_NPROCESSORS_ONLN) : std::ssize(cpus);
}

std::int64_t physical_memory() {
  return ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
}

std::string random_hex(std::size_t bytes) {
  std::string text(2 * bytes, '\0');
  ::arc4random_buf(text.data(), text.size());
  for (char& c : text) c = "0123456789abcdef"[static_cast<unsigned char>(c) % 16];
  return text;
}

std::vector<char*> to_argv(std::vector<std::string>& strings) {
  std::vector<char*> pointers;
  pointers.reserve(strings.size() + 1);
  for (auto& text : strings) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

std::optional<ProcessInfo> process_info(pid_t pid) {
  const std::string stat = read_file("/proc/" + std::to_string(pid) + "/stat").value_or("");
  // Field 2, the name, may hold anything. What follows it starts with field 3.
  const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 1), ' ');
  if (fields.size() < 32) return std::nullopt;
  // A process whose first thread has exited shows as a zombie while its others run.
  const bool ended =
      (fields[0] == "Z" || fields[0] == "X") && to_number(fields[17]).value_or(0) <= 1;
  const auto field = [&](std::size_t number) { return to_number(fields[number - 3]).value_or(0); };
  const auto name = stat.find('(') + 1;
  return ProcessInfo{.parent = static_cast<pid_t>(field(4)),
                     .start_time = field(22),
                     .ended = ended,
                     .stopped = fields[0] == "T" || fields[0] == "t",
                     .name = stat.substr(name, stat.rfind(')') - name),
                     .blocked = field(32),
                     .ignored = field(33),
                     .caught = field(34)};
}

ProcessIdentity identify(pid_t pid) {
  return {pid, process_info(pid).value_or(ProcessInfo{}).start_time};
}

bool is_being_killed(pid_t pid) {
  constexpr std::string_view kLabel = "ShdPnd:\t";
  const std::string status = read_file("/proc/" + std::to_string(pid) + "/status").value_or("");
  const auto label = status.find(kLabel);
  if (label == std::string::npos) return false;
  const auto pending = std::strtoull(&status[label + kLabel.size()], nullptr, 16);
  return (pending & ((1U << (SIGKILL - 1)) | (1U << (SIGTERM - 1)))) != 0;
}

Fd open_process(ProcessIdentity identity) {
  // It is opened first and checked second, so that the pid cannot change hands in between.
  Fd process(static_cast<int>(::syscall(SYS_pidfd_open, identity.pid, 0)));
  const auto info = process_info(identity.pid);
  if (!info || info->ended || info->start_time != identity.start_time) return {};
  return process;
}

void send_signal(const Fd& process, int signal) {
  ::syscall(SYS_pidfd_send_signal, process.get(), signal, nullptr, 0);
}

bool wait_for_exit(const Fd& process, int timeout_ms) {
  pollfd entry{process.get(), POLLIN, 0};
  return !process || ::poll(&entry, 1, timeout_ms) > 0;
}

std::vector<pid_t> cgroup_processes(const std::string& cgroup) {
  std::vector<pid_t> pids;
  const std::string text = read_file(cgroup + "/cgroup.procs").value_or("");
  for (const auto line : split(text, '\n')) {
    if (const auto pid = to_number(line).value_or(0); pid > 0)
      pids.push_back(static_cast<pid_t>(pid));
  }
  for (const auto& child : list_folder(cgroup, true)) {
    const auto nested = cgroup_processes(join(cgroup, child));
    pids.insert(pids.end(), nested.begin(), nested.end());
  }
  return pids;
}

bool is_populated(const std::string& cgroup) {
  if (const auto events = read_file(cgroup + "/cgroup.events")) {
    return events->find("populated 1") != std::string::npos;
  }
  // Only a cgroup that is known to be absent or empty may count as empty.
  if (errno != ENOENT && errno != ENODEV) return true;
  return !cgroup_processes(cgroup).empty();
}

void shield_from_oom_killer() {
  write_setting("/proc/self/oom_score_adj", "-900");
}

std::optional<std::int64_t> unlimit_locked_memory() {
  rlimit limit{RLIM_INFINITY, RLIM_INFINITY};
  if (::setrlimit(RLIMIT_MEMLOCK, &limit) == 0) return std::nullopt;
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return static_cast<std::int64_t>(limit.rlim_max);
}

void kill_cgroup(const std::string& cgroup) {
  if (write_setting(cgroup + "/cgroup.kill", "1")) return;
  for (const pid_t pid : cgroup_processes(cgroup)) ::kill(pid, SIGKILL);
}

}  // namespace berth::native
