#include "tools/berth-sim/faults/campaign.hpp"

#include <atomic>
#include <mutex>
#include <thread>

namespace berth::sim {
namespace {

constexpr std::size_t kFailuresKept = 20;

void add(Counts& total, const Counts& more) {
  for (const auto& [name, count] : more) total[name] += count;
}

void add(Summary& summary, std::uint64_t seed, Outcome outcome) {
  add(summary.tally.work, outcome.tally.work);
  add(summary.tally.faults, outcome.tally.faults);
  add(summary.tally.recoveries, outcome.tally.recoveries);
  summary.trace += outcome.trace;
  if (outcome.breaches.empty()) return;
  ++summary.failed_seeds;
  std::set<int> broken;
  for (const auto& breach : outcome.breaches) broken.insert(breach.promise);
  for (const int promise : broken) ++summary.seeds_by_promise[promise];
  summary.failures[seed] = std::move(outcome.breaches);
  if (summary.failures.size() > kFailuresKept) summary.failures.erase(--summary.failures.end());
}

}  // namespace

Summary run_campaign(const Campaign& campaign) {
  Summary summary;
  std::mutex summary_lock;
  std::atomic<std::uint64_t> taken = 0;
  const auto work = [&] {
    for (auto i = taken++; i < campaign.seeds; i = taken++) {
      Outcome outcome = simulate(campaign.first_seed + i, campaign.bug, campaign.trace);
      const std::scoped_lock locked(summary_lock);
      add(summary, campaign.first_seed + i, std::move(outcome));
    }
  };
  std::vector<std::jthread> others;
  for (std::uint32_t i = 1; i < campaign.threads; ++i) others.emplace_back(work);
  work();
  others.clear();
  return summary;
}

}  // namespace berth::sim
