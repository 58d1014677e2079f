#include "tests/core/checks.hpp"
#include "tools/berth-sim/faults/campaign.hpp"

namespace berth::test {
namespace {

std::vector<std::string> texts_of(const std::vector<core::Breach>& breaches) {
  std::vector<std::string> texts;
  std::ranges::transform(breaches, std::back_inserter(texts),
                         [](const auto& breach) { return to_string(breach); });
  return texts;
}

/// The rarest recovery takes some hundred seeds, so it goes on until that has come up too.
TEST(Simulation, ThePromisesHoldAndEveryFaultAndRecoveryIsReached) {
  constexpr std::uint64_t kBatch = 500;
  sim::Counts reached;
  const auto unreached = [](const auto& entry) { return entry.second == 0; };
  for (std::uint64_t first = 1; first < 20 * kBatch; first += kBatch) {
    const auto summary = sim::run_campaign({.first_seed = first, .seeds = kBatch});
    for (const auto& [seed, breaches] : summary.failures) {
      EXPECT_THAT(texts_of(breaches), IsEmpty()) << "berth-sim faults --trace --seed " << seed;
    }
    for (const auto& counts :
         {summary.tally.work, summary.tally.faults, summary.tally.recoveries}) {
      ASSERT_FALSE(counts.empty());
      for (const auto& [name, count] : counts) reached[name] += count;
    }
    if (std::ranges::none_of(reached, unreached)) break;
  }
  for (const auto& [name, count] : reached) EXPECT_GT(count, 0U) << name;
}

TEST(Simulation, ThreadsChangeNothing) {
  const auto alone = sim::run_campaign({.seeds = 40});
  const auto together = sim::run_campaign({.seeds = 40, .threads = 3});
  EXPECT_EQ(alone.tally.work, together.tally.work);
  EXPECT_EQ(alone.tally.faults, together.tally.faults);
  EXPECT_EQ(alone.tally.recoveries, together.tally.recoveries);
}

class PlantedBug : public testing::TestWithParam<std::size_t> {};

TEST_P(PlantedBug, IsCaughtAndItsSeedReplays) {
  const sim::PlantedBug& planted = sim::kPlantedBugs.at(GetParam());
  for (std::uint64_t seed = 1; seed <= 500; ++seed) {
    const auto found = sim::simulate(seed, planted.bug, false);
    if (std::ranges::count(found.breaches, planted.promise, &core::Breach::promise) == 0) continue;
    const auto replay = sim::simulate(seed, planted.bug, true);
    EXPECT_EQ(texts_of(replay.breaches), texts_of(found.breaches));
    EXPECT_THAT(replay.trace, HasSubstr("node-1"));
    EXPECT_EQ(replay.trace, sim::simulate(seed, planted.bug, true).trace);
    EXPECT_THAT(texts_of(sim::simulate(seed, sim::Bug::none, false).breaches), IsEmpty());
    return;
  }
  FAIL() << planted.name << " was not caught breaking promise " << planted.promise;
}

std::string name_of(const testing::TestParamInfo<std::size_t>& tested) {
  std::string name(sim::kPlantedBugs.at(tested.param).name);
  std::ranges::replace(name, '-', '_');
  return name;
}

INSTANTIATE_TEST_SUITE_P(Simulation, PlantedBug,
                         testing::Range<std::size_t>(0, sim::kPlantedBugs.size()), name_of);

}  // namespace
}  // namespace berth::test
