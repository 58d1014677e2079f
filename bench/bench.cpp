// Measures a real one-machine cluster through its command line. docs/performance.md has the method.

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <stdexcept>
#include <thread>
#include <vector>

#include "native/process.hpp"
#include "native/spawn.hpp"

namespace {

namespace native = berth::native;
using namespace std::chrono_literals;
using Words = std::vector<std::string>;

constexpr int kLaunches = 100;
constexpr int kArrays = 5;
constexpr int kArrayTasks = 500;
constexpr int kRestarts = 10;

double now_ms() {
  return std::chrono::duration<double, std::milli>(
             std::chrono::system_clock::now().time_since_epoch())
      .count();
}

std::string berth_cli(Words arguments) {
  arguments.insert(arguments.begin(), native::sibling_program("berth"));
  auto ran = native::run_command(arguments, 5min);
  if (!ran || ran->exit_code != 0) throw std::runtime_error(ran ? ran->err : ran.error());
  return std::move(ran->out);
}

/// The wall-clock time at which a one-GPU job runs, as the job itself reads it.
double start_a_job() {
  return std::stod(berth_cli({"run", "--gpu", "1", "--", "date", "+%s%N"})) / 1e6;
}

/// `at_least` says on which side of the target the median has to be.
template <class Measure>
bool report(const char* what, const char* unit, double target, bool at_least, int runs,
            Measure measure) {
  std::vector<double> samples(static_cast<std::size_t>(runs));
  std::ranges::generate(samples, measure);
  std::ranges::sort(samples);
  const double median = samples[samples.size() / 2];
  const bool met = at_least ? median > target : median < target;
  fmt::print("{:<44} median {:7.1f} {:<3} ({:.1f} to {:.1f}, {} runs); target {} {}: {}\n", what,
             median, unit, samples.front(), samples.back(), runs, at_least ? "over" : "under",
             target, met ? "met" : "MISSED");
  std::fflush(stdout);
  return met;
}

double restart_ms(const std::string& dir, const std::string& daemon) {
  const pid_t pid =
      std::stoi(native::read_file(fmt::format("{}/{}.pid", dir, daemon)).value_or(""));
  const auto process = native::open_process(native::identify(pid));
  native::send_signal(process, SIGKILL);
  native::wait_for_exit(process, -1);
  std::this_thread::sleep_for(300ms);
  const double began = now_ms();
  berth_cli({"up", "--dir", dir});
  return start_a_job() - began;
}

bool measure(const std::string& dir) {
  fmt::print("{}\n", berth_cli({"nodes"}));
  bool met = report("'berth run' to process start, idle cluster", "ms", 20, false, kLaunches, [] {
    std::this_thread::sleep_for(100ms);
    const double began = now_ms();
    return start_a_job() - began;
  });
  met &= report("500 one-GPU /bin/true tasks", "/s", 300, true, kArrays, [] {
    const double began = now_ms();
    const std::string id = berth_cli(
        {"submit", "--gpu", "1", "--array", fmt::format("1-{}", kArrayTasks), "--", "/bin/true"});
    berth_cli({"wait", id.substr(0, id.find('\n'))});
    return 1000 * kArrayTasks / (now_ms() - began);
  });
  met &= report("Scheduler's restart to a new job's start", "ms", 1000, false, kRestarts,
                [&] { return restart_ms(dir, "scheduler"); });
  met &= report("Node manager's restart to a new job's start", "ms", 1000, false, kRestarts,
                [&] { return restart_ms(dir, "node-1"); });
  return met;
}

}  // namespace

int main() {
  // On a disk: /tmp may be in memory, where a sync costs nothing.
  std::string dir = "/var/tmp/berth-bench-XXXXXX";
  if (::mkdtemp(dir.data()) == nullptr) return EXIT_FAILURE;
  ::setenv("BERTH_ADDRESS", (dir + "/berth.sock").c_str(), 1);
  bool met = false;
  try {
    berth_cli({"up", "--dir", dir, "--demo-gpus", "8"});
    met = measure(dir);
  } catch (const std::exception& error) {
    std::fputs(error.what(), stderr);
  }
  native::run_command({native::sibling_program("berth"), "down", "--dir", dir}, 1min);
  std::error_code ignored;
  std::filesystem::remove_all(dir, ignored);
  return met ? EXIT_SUCCESS : EXIT_FAILURE;
}
