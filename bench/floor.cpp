// What the kernel needs for one container: its cgroups with their limits and device rule, a process
// in them, and their removal. There is no daemon, shim, file or sync. It works in the current
// folder.

#include <fmt/format.h>
#include <linux/sched.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "native/cgroup/cgroups.hpp"

namespace {

namespace native = berth::native;
using Clock = std::chrono::steady_clock;

constexpr int kWorkers = 8;
constexpr int kRunsPerWorker = 250;
constexpr int kIdleRuns = 11;

template <class T>
T must(berth::Expected<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  if constexpr (!std::is_void_v<T>) return std::move(*result);
}

class Floor {
 public:
  explicit Floor(std::string folder) : folder_(std::move(folder)) {
    ::mkdir(folder_.c_str(), 0700);
    cgroups_ = must(native::Cgroups::open(folder_, {.required = true}));
  }
  Floor(const Floor&) = delete;
  Floor& operator=(const Floor&) = delete;
  ~Floor() { native::Cgroups::destroy(folder_); }

  /// Returns when the process had ended, which is before the removal.
  Clock::time_point run_one() {
    native::LaunchPlan plan{.manifest = {.container = std::to_string(++runs_)}};
    must(cgroups_.create(plan, {.cpu = 10'000, .processes = 16'384}));
    must(cgroups_.enforce(plan.manifest.container,
                          {.allowed = {{false, 120, 0}}, .denied_majors = {120}}));
    const berth::Fd cgroup = must(native::open_file(plan.manifest.cgroup, O_DIRECTORY));
    if (!plan.unified) plan.limit_cgroups.push_back(plan.manifest.cgroup);
    clone_args arguments{.flags = plan.unified ? CLONE_INTO_CGROUP : 0, .exit_signal = SIGCHLD};
    if (plan.unified) arguments.cgroup = static_cast<unsigned>(cgroup.get());
    const auto pid = static_cast<pid_t>(::syscall(SYS_clone3, &arguments, sizeof arguments));
    if (pid == 0) {
      const auto join = [](const std::string& path) {
        return native::write_setting(path + "/tasks", "0").has_value();
      };
      if (std::ranges::all_of(plan.limit_cgroups, join)) ::execl("/bin/true", "true", nullptr);
      ::_exit(1);
    }
    int status = 1;
    if (pid < 0 || ::waitpid(pid, &status, 0) < 0 || status != 0)
      throw std::runtime_error("the process failed");
    const auto ended = Clock::now();
    cgroups_.remove(plan.manifest.container);
    return ended;
  }

 private:
  std::string folder_;
  native::Cgroups cgroups_;
  int runs_ = 0;
};

double idle_start_ms() {
  Floor floor("idle");
  std::vector<std::chrono::duration<double, std::milli>> times;
  for (int i = 0; i < kIdleRuns; ++i) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    const auto began = Clock::now();
    times.emplace_back(floor.run_one() - began);
  }
  std::ranges::sort(times);
  return times[times.size() / 2].count();
}

double runs_per_second() {
  const auto began = Clock::now();
  for (int worker = 0; worker < kWorkers; ++worker) {
    if (::fork() != 0) continue;
    {
      Floor floor(fmt::format("worker-{}", worker));
      for (int i = 0; i < kRunsPerWorker; ++i) floor.run_one();
    }
    ::_exit(0);
  }
  for (int status = 0; ::wait(&status) > 0;) {
    if (status != 0) throw std::runtime_error("a worker failed");
  }
  return kWorkers * kRunsPerWorker / std::chrono::duration<double>(Clock::now() - began).count();
}

}  // namespace

int main() try {
  const double start_ms = idle_start_ms();
  fmt::print("{{\"start_ms\": {}, \"per_second\": {}}}\n", start_ms, runs_per_second());
  return 0;
} catch (const std::exception& error) {
  std::fputs(error.what(), stderr);
  return 1;
}
