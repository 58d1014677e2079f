// Loads a real scheduler with simulated nodes and users. docs/performance.md has the method.

#include <pwd.h>
#include <sys/resource.h>

#include <cstring>
#include <memory>

#include "bench/load/peers.hpp"
#include "client/client.hpp"
#include "native/sys/files.hpp"
#include "native/sys/process.hpp"
#include "tools/common/terminal.hpp"

namespace berth::load {
namespace {

constexpr const char* kUsage = R"(Usage: berth-load [--FLAG VALUE]...
Joins simulated nodes to the scheduler at BERTH_ADDRESS, which has to be a socket, and fills its
queue. Then it ends the oldest tasks and submits as many jobs, until it is killed. It prints its
totals as a line of JSON ten times a second. The scheduler needs a max_pending_jobs to match.

  --nodes N      simulated nodes (100)
  --gpus N       on each (8)
  --pending N    jobs to keep waiting (1000)
  --rate N       tasks to end each second, once the queue is full (0)
  --jobs N       to submit in all; it exits once they have ended (no limit)
  --users N      as root, it submits as this many of the host's accounts (16)
  --keys 0|1     whether submissions carry request keys (1)
  --priorities N how many there are; each job draws one (1)
  --queues A,B   the queues, which the users are divided among (the default queue)
)";

constexpr std::uint32_t kConnectionsPerUser = 2;
constexpr std::int64_t kReportMs = 100;
/// Results that the scheduler has yet to acknowledge. Past these the load waits for it.
constexpr std::uint64_t kMaxUnstored = 512;
/// Nodes that have said hello and are not yet welcomed.
constexpr std::uint64_t kMaxJoining = 1024;

/// Debian has more than 16 besides root.
std::vector<uid_t> ordinary_accounts() {
  std::vector<uid_t> uids;
  while (const passwd* account = ::getpwent()) {
    if (account->pw_uid != 0) uids.push_back(account->pw_uid);
  }
  ::endpwent();
  return uids;
}

struct Options {
  std::map<std::string, std::uint32_t> numbers{
      {"--nodes", 100}, {"--gpus", 8}, {"--pending", 1000},    {"--rate", 0},
      {"--users", 16},  {"--keys", 1}, {"--jobs", UINT32_MAX}, {"--priorities", 1}};
  std::vector<std::string> queues{""};
};

std::optional<Options> parse(const std::vector<std::string>& words) {
  Options options;
  for (std::size_t i = 0; i < words.size(); i += 2) {
    if (i + 1 == words.size()) return std::nullopt;
    const auto number = parse_count(words[i + 1], UINT32_MAX);
    if (const auto names = native::split(words[i + 1], ',');
        words[i] == "--queues" && !names.empty()) {
      options.queues.assign(names.begin(), names.end());
    } else if (number && options.numbers.contains(words[i])) {
      options.numbers[words[i]] = static_cast<std::uint32_t>(*number);
    } else {
      return std::nullopt;
    }
  }
  return options;
}

class Load {
 public:
  explicit Load(const Options& options)
      : wires_(client::find_scheduler()),
        pending_(options.numbers.at("--pending")),
        rate_(options.numbers.at("--rate")),
        jobs_(options.numbers.at("--jobs")) {
    for (std::uint32_t i = 0; i < options.numbers.at("--nodes"); ++i)
      nodes_.emplace_back(wires_, totals_, i + 1, options.numbers.at("--gpus"));
    for (std::uint32_t i = 0; i < options.numbers.at("--users") * kConnectionsPerUser; ++i)
      users_.emplace_back(wires_, totals_, i,
                          options.queues[i / kConnectionsPerUser % options.queues.size()],
                          options.numbers.at("--keys") != 0, options.numbers.at("--priorities"));
  }

  /// Returns the scheduler's refusal, if it ends for one.
  std::string run() {
    for (std::int64_t reported = 0; totals_.refusal.empty() && totals_.stored < jobs_;
         wires_.turn(1)) {
      const std::int64_t now = native::monotonic_clock_ms();
      beat(now);
      submit();
      end_tasks(now);
      if (now - reported < kReportMs) continue;
      reported = now;
      connect();
      report();
    }
    return totals_.refusal;
  }

 private:
  /// How many jobs must have been submitted for the queue to be full.
  [[nodiscard]] std::uint64_t wanted() const { return std::min(jobs_, totals_.started + pending_); }

  void connect() {
    std::uint64_t connected = 0;
    for (auto& node : nodes_) node.is_connected() ? void(++connected) : node.note_disconnection();
    for (auto& node : nodes_) {
      if (node.is_connected()) continue;
      if (connected++ >= totals_.online + kMaxJoining || !node.connect()) return;
    }
    const uid_t own = ::geteuid();
    for (uid_t i = 0; i < users_.size(); ++i) {
      if (users_[i].is_connected()) continue;
      // The kernel tells the scheduler who connected.
      static const std::vector<uid_t> accounts = ordinary_accounts();
      const bool changed = own == 0 && !accounts.empty() &&
                           ::seteuid(accounts[(i / kConnectionsPerUser) % accounts.size()]) == 0;
      users_[i].connect();
      if (changed && ::seteuid(own) != 0) std::abort();
    }
  }

  /// Spread evenly over the interval, as those of real nodes would be.
  void beat(std::int64_t now) {
    const auto due = static_cast<std::uint64_t>(now / 10) * nodes_.size() /
                     static_cast<std::uint64_t>(core::kHeartbeatInterval.count() / 10);
    for (beats_ = std::max(beats_, due - std::min(due, nodes_.size())); beats_ < due; ++beats_)
      nodes_[beats_ % nodes_.size()].beat();
  }

  void submit() {
    for (std::size_t full = 0; full < users_.size() && totals_.requested < wanted();)
      full = users_[++turn_ % users_.size()].submit() ? 0 : full + 1;
    if (full_since_ == 0 && totals_.online == nodes_.size() && totals_.submitted >= wanted())
      full_since_ = native::monotonic_clock_ms();
  }

  /// It waits while submissions lag, so that the queue stays full, and makes up for a tenth of a
  /// second.
  void end_tasks(std::int64_t now) {
    if (full_since_ == 0) return;
    const auto due =
        static_cast<std::uint64_t>(std::max<std::int64_t>(0, now - full_since_)) * rate_ / 1000;
    for (ends_ = std::max(ends_, due - std::min(due, rate_ / 10));
         ends_ < due && !totals_.running.empty() && totals_.ended < totals_.stored + kMaxUnstored &&
         totals_.submitted + kMaxUnstored >= wanted();
         ++ends_) {
      const auto [node, id] = totals_.running.front();
      totals_.running.pop_front();
      node->end(id, pb::ContainerResult::EXITED);
    }
  }

  void report() const {
    fmt::print(
        R"({{"at": {}, "full": {}, "online": {}, "submitted": {}, "started": {}, "ended": {}, "newest_job": {}}})"
        "\n",
        native::wall_clock_ms(), full_since_ != 0, totals_.online, totals_.submitted,
        totals_.started, totals_.stored, totals_.newest_job);
    std::fflush(stdout);
  }

  Wires wires_;
  Totals totals_;
  std::deque<SimulatedNode> nodes_;
  std::deque<Submitter> users_;
  std::uint64_t pending_;
  std::uint64_t rate_;
  std::uint64_t jobs_;
  std::uint64_t beats_ = 0;
  std::uint64_t ends_ = 0;
  std::size_t turn_ = 0;
  std::int64_t full_since_ = 0;
};

}  // namespace
}  // namespace berth::load

int main(int argc, char** argv) {
  using namespace berth;
  const auto options = load::parse({argv + 1, argv + argc});
  if (!options) {
    std::fputs(load::kUsage, stderr);
    return tools::kExitUsage;
  }
  rlimit files{};
  ::getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &files);
  const std::string refusal = load::Load(*options).run();
  return refusal.empty() ? 0 : tools::complain("the scheduler refused: " + refusal);
}
