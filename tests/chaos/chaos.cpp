// Kills, freezes and partitions the daemons of a real cluster under load, and checks the promises.

#include <atomic>
#include <csignal>
#include <future>
#include <random>
#include <thread>

#include "tests/chaos/testbed.hpp"

namespace berth::test {
namespace {

using namespace std::chrono_literals;
using Kind = core::Incident::Kind;
using native::wall_clock_ms;

constexpr int kExitUsage = 2;
constexpr int kExitSkipped = 77;
constexpr std::size_t kUnfinishedJobs = 20;
constexpr std::size_t kBreachesShown = 20;
/// One fault in this many silences a node for longer than `lost_after`.
constexpr std::uint64_t kFaultsPerLongSilence = 200;
constexpr Duration kLongSilence = kLostAfter + 5s;
/// The most by which the scheduler's last and next word from a node lie outside a silence.
constexpr Duration kSilenceMargin = 10s;

std::atomic<bool> interrupted = false;

struct Options {
  std::uint64_t faults = 1000;
  std::uint64_t seed = 1;
  std::string isolation = "required";
  std::string keep;
};

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : random_(seed) {}

  std::size_t below(std::size_t bound) { return random_() % bound; }
  bool one_in(std::size_t n) { return below(n) == 0; }
  Duration up_to(Duration most) { return Duration(below(most.count())); }

 private:
  std::mt19937_64 random_;
};

/// Nothing while the scheduler cannot be reached.
std::optional<std::size_t> unfinished_jobs(const Testbed& testbed) {
  const Json jobs = Json::parse(testbed.berth({"jobs", "--json"}).out, nullptr, false);
  if (!jobs.is_array()) return std::nullopt;
  return std::ranges::count_if(jobs, [](const Json& job) { return job["ended_at"].is_null(); });
}

/// A user who keeps the queue full.
class Load {
 public:
  Load(const Testbed& testbed, const Options& options)
      : testbed_(testbed),
        dice_(~options.seed),
        long_jobs_(options.faults >= kFaultsPerLongSilence) {}

  core::Observations run(const std::stop_token& stop) && {
    while (!stop.stop_requested()) {
      for (auto jobs = unfinished_jobs(testbed_).value_or(kUnfinishedJobs);
           jobs < kUnfinishedJobs && !stop.stop_requested(); ++jobs) {
        submit();
      }
      std::this_thread::sleep_for(100ms);
    }
    return std::move(seen_);
  }

 private:
  void submit() {
    constexpr std::array<std::int64_t, 6> kAmounts{0, 1000, 3000, 5000, 10'000, 20'000};
    // These outlast a long silence, so that they are given up, overlapped and fenced.
    const bool is_long = long_jobs_ && dice_.one_in(60);
    const auto amount = kAmounts.at(dice_.below(is_long ? 2 : kAmounts.size()));
    const Duration length = is_long ? 50s : dice_.up_to(1500ms);
    // No task of a gang fails, so that those which end early have peers that run on.
    const bool is_gang = !is_long && dice_.one_in(5);
    const int exit_code = !is_gang && dice_.one_in(4) ? 1 + static_cast<int>(dice_.below(100)) : 0;
    const std::string request =
        fmt::format("{}-{}", is_gang ? kGangRequest : "request", ++requests_);
    const Ran ran =
        testbed_.berth(Words{"submit", "--name", request, "--gpu", format_amount(amount), "--array",
                             fmt::format("0-{}", dice_.below(is_long ? 1 : 3)), "--retries",
                             std::to_string(dice_.below(2))} +
                       (is_gang ? Words{"--gang", "--"} : Words{"--"}) +
                       testbed_.job(request, std::min(amount, kWhole), length, exit_code));
    if (ran.exit_code != 0) return;
    seen_.acknowledged.push_back({request, core::JobId{std::stoul(ran.out)}, wall_clock_ms()});
    if (dice_.one_in(25)) cancel();
  }

  void cancel() {
    const auto& known = seen_.acknowledged;
    const auto age = dice_.below(std::min(known.size(), kUnfinishedJobs));
    const core::JobId job = known[known.size() - 1 - age].job;
    seen_.incidents.push_back(
        {.kind = Kind::cancel, .when = {wall_clock_ms(), wall_clock_ms()}, .job = job});
    std::ignore = testbed_.berth({"cancel", std::to_string(number(job))});
  }

  const Testbed& testbed_;
  Dice dice_;
  bool long_jobs_;
  std::uint64_t requests_ = 0;
  core::Observations seen_;
};

/// Injects faults, one at a time for each daemon, and lifts them again.
class Injector {
 public:
  Injector(Testbed& testbed, std::uint64_t seed) : testbed_(testbed), dice_(seed) {}

  void run(std::uint64_t faults) {
    for (std::uint64_t done = 0; done < faults && !interrupted;) {
      pass(dice_.up_to(400ms));
      const std::string daemon = (Words{kScheduler} + kNodes).at(dice_.below(4));
      const bool long_silence = done % kFaultsPerLongSilence == kFaultsPerLongSilence / 2;
      if (remedies_.contains(daemon) ||
          !(long_silence ? silence_for_long(daemon) : inject(daemon))) {
        continue;
      }
      if (++done % 100 == 0) fmt::print(stderr, "{} faults\n", done);
    }
    while (!remedies_.empty() && !interrupted) pass(10ms);
    lift_all();
  }

  /// For a run that is cut short. A client may be waiting for the scheduler.
  void lift_all() {
    for (const auto& [daemon, remedy] : std::exchange(remedies_, {})) remedy.apply();
  }

  [[nodiscard]] const std::map<std::string, int>& counts() const { return counts_; }
  [[nodiscard]] const std::vector<core::Incident>& silences() const { return silences_; }

 private:
  struct Remedy {
    std::int64_t due = 0;
    std::function<void()> apply;
  };

  void pass(Duration time) {
    for (const auto end = wall_clock_ms() + time.count(); wall_clock_ms() < end;) {
      std::this_thread::sleep_for(5ms);
      std::erase_if(remedies_, [](const auto& entry) {
        const bool due = entry.second.due <= wall_clock_ms();
        if (due) entry.second.apply();
        return due;
      });
    }
  }

  /// Returns whether the fault that the dice chose was possible.
  bool inject(const std::string& daemon) {
    const bool is_node = daemon != kScheduler;
    const auto choice = dice_.below(10);
    if (choice < 4) {
      // A start would begin the count towards `lost_after` anew.
      if (!is_node && wall_clock_ms() < scheduler_lives_until_) return false;
      testbed_.kill(daemon);
      lift_after(dice_.up_to(500ms), daemon, [this, daemon] { testbed_.start(daemon); });
      ++counts_[is_node ? "kills of a node manager" : "kills of the scheduler"];
    } else if (choice < 5) {
      if (!is_node || !testbed_.kill_plugin(daemon)) return false;
      ++counts_["kills of a plugin"];
    } else {
      // Silences are kept apart, so that short ones never add up to `lost_after`.
      if (wall_clock_ms() < audible_until_[daemon]) return false;
      silence(daemon, is_node && dice_.one_in(30) ? 13s : dice_.up_to(1500ms));
    }
    return true;
  }

  void silence(const std::string& daemon, Duration time) {
    if (dice_.one_in(2)) {
      testbed_.signal(daemon, SIGSTOP);
      lift_after(time, daemon, [this, daemon] { testbed_.signal(daemon, SIGCONT); });
      ++counts_["freezes"];
    } else {
      Namespaces::unplug(daemon);
      lift_after(time, daemon, [daemon] { Namespaces::plug(daemon); });
      ++counts_["partitions"];
    }
    audible_until_[daemon] = wall_clock_ms() + (time + std::min(time, kSilenceMargin)).count();
  }

  bool silence_for_long(const std::string& daemon) {
    if (daemon == kScheduler || remedies_.contains(kScheduler)) return false;
    silence(daemon, kLongSilence);
    scheduler_lives_until_ = wall_clock_ms() + kLongSilence.count();
    silences_.push_back({.kind = Kind::silence,
                         .when = {wall_clock_ms() - kSilenceMargin.count(),
                                  scheduler_lives_until_ + kSilenceMargin.count()},
                         .node = daemon});
    return true;
  }

  void lift_after(Duration time, const std::string& daemon, std::function<void()> remedy) {
    remedies_[daemon] = {wall_clock_ms() + time.count(), std::move(remedy)};
  }

  Testbed& testbed_;
  Dice dice_;
  std::map<std::string, Remedy> remedies_;  // By daemon.
  std::map<std::string, std::int64_t> audible_until_;
  std::int64_t scheduler_lives_until_ = 0;
  std::map<std::string, int> counts_;
  std::vector<core::Incident> silences_;
};

/// Jobs that have not ended by the deadline are for the checker to report.
void wait_for_rest(const Testbed& testbed) {
  const auto deadline = std::chrono::steady_clock::now() + 4min;
  while (!interrupted && unfinished_jobs(testbed) != 0 &&
         std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(100ms);
  }
}

int report(const Injector& injector, const core::Observations& seen) {
  const auto show = [](std::size_t count, std::string_view what) {
    fmt::print("{:10}  {}\n", count, what);
  };
  for (const auto& [name, count] : injector.counts()) show(count, name);
  show(injector.silences().size(), "of these silences were longer than lost_after");
  std::size_t rounds = 0;
  std::size_t exits = 0;
  std::size_t lost = 0;
  std::size_t with_peers = 0;
  for (const auto& run : seen.runs) {
    rounds += run.access.size();
    with_peers += run.peers_shares.empty() ? 0 : 1;
    exits += run.exit_code ? 1 : 0;
  }
  for (const auto& record : seen.scheduler_records) {
    lost += std::ranges::count_if(record.task().attempts(), [](const pb::Attempt& attempt) {
      return attempt.has_result() && attempt.result().outcome() == pb::ContainerResult::UNKNOWN;
    });
  }
  show(seen.acknowledged.size(), "jobs acknowledged");
  show(seen.runs.size(), "containers ran");
  show(exits, "of them ended by themselves");
  show(with_peers, "of them could open a peer's devices");
  show(lost, "attempts were given up");
  show(rounds, "times a job tried every device");

  const auto breaches = core::find_breaches(seen);
  for (std::size_t i = 0; i < std::min(breaches.size(), kBreachesShown); ++i) {
    fmt::print("{}\n", to_string(breaches[i]));
  }
  fmt::print("{} breaches of the promises.\n", breaches.size());
  if (exits == 0) throw std::runtime_error("no job ran to its end, so nothing was shown");
  return breaches.empty() ? 0 : 1;
}

int run_chaos(Testbed& testbed, const Options& options) {
  Injector injector(testbed, options.seed);
  std::packaged_task<core::Observations(std::stop_token)> load(
      [&](const std::stop_token& stop) { return Load(testbed, options).run(stop); });
  auto seen_by_user = load.get_future();
  {
    const std::jthread user(std::move(load));
    try {
      injector.run(options.faults);
    } catch (...) {
      injector.lift_all();
      throw;
    }
  }
  wait_for_rest(testbed);
  if (interrupted) throw std::runtime_error("interrupted");
  core::Observations seen = seen_by_user.get();
  seen.lost_after = kLostAfter;
  std::ranges::copy(injector.silences(), std::back_inserter(seen.incidents));
  testbed.collect(seen);
  return report(injector, seen);
}

std::optional<Options> parse_options(const Words& words) {
  Options options;
  for (std::size_t i = 0; i < words.size(); i += 2) {
    if (i + 1 == words.size()) return std::nullopt;
    const auto count = parse_count(words[i + 1], UINT32_MAX);
    if (words[i] == "--faults" && count) {
      options.faults = *count;
    } else if (words[i] == "--seed" && count) {
      options.seed = *count;
    } else if (words[i] == "--isolation") {
      options.isolation = words[i + 1];
    } else if (words[i] == "--keep") {
      options.keep = words[i + 1];
    } else {
      return std::nullopt;
    }
  }
  return options;
}

template <class Work>
int or_complain(Work work) {
  try {
    return work();
  } catch (const std::exception& error) {
    fmt::print(stderr, "berth-chaos: {}\n", error.what());
    return 1;
  }
}

}  // namespace
}  // namespace berth::test

int main(int argc, char** argv) {
  using namespace berth::test;
  const auto options = parse_options({argv + 1, argv + argc});
  if (!options) {
    fmt::print(stderr,
               "Usage: berth-chaos [--faults N] [--seed N] [--isolation MODE] [--keep DIR]\n");
    return kExitUsage;
  }
  if (::geteuid() != 0) {
    fmt::print(stderr, "berth-chaos: skipped, since namespaces and isolation need root\n");
    return kExitSkipped;
  }
  for (const int number : {SIGINT, SIGTERM, SIGHUP, SIGPIPE}) {
    std::signal(number, [](int) { interrupted = true; });
  }
  const int exit_code = or_complain([&] {
    Testbed testbed(options->isolation);
    const int verdict = or_complain([&] { return run_chaos(testbed, *options); });
    if (!options->keep.empty()) testbed.keep_evidence(options->keep);
    return verdict;
  });
  // Taking the cluster down makes checks of its own.
  return testing::UnitTest::GetInstance()->ad_hoc_test_result().Failed() ? 1 : exit_code;
}
