#pragma once

// The real scheduler and node logic, in a world whose network, disks and machines misbehave.

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/check/promises.hpp"

namespace berth::sim {

/// Mistakes that can be planted in the simulated processes, to show that the checker catches them.
enum class Bug : std::uint8_t {
  none,
  free_when_shim_dies,
  acknowledge_before_store,
  launch_before_store,
  start_before_store,
  show_before_store,
  end_wait_before_store,
  show_from_stale_store,
  jobs_die_with_node,
  ignore_exit_files,
  give_up_early,
  pause_counts_as_silence,
  ignore_late_results,
  blame_job_for_node,
  no_rules_at_start,
  no_rule_check,
  ignore_unstored_folders,
  kill_unstored,
};

struct PlantedBug {
  Bug bug;
  std::string_view name;
  int promise;  ///< The promise that the bug breaks.
};

inline constexpr std::array<PlantedBug, 17> kPlantedBugs{{
    {Bug::free_when_shim_dies, "free-when-shim-dies", 1},
    {Bug::acknowledge_before_store, "acknowledge-before-store", 2},
    {Bug::launch_before_store, "launch-before-store", 2},
    {Bug::start_before_store, "start-before-store", 2},
    {Bug::show_before_store, "show-before-store", 2},
    {Bug::end_wait_before_store, "end-wait-before-store", 2},
    {Bug::show_from_stale_store, "show-from-stale-store", 2},
    {Bug::jobs_die_with_node, "jobs-die-with-node", 3},
    {Bug::ignore_exit_files, "ignore-exit-files", 3},
    {Bug::give_up_early, "give-up-early", 3},
    {Bug::pause_counts_as_silence, "pause-counts-as-silence", 3},
    {Bug::ignore_late_results, "ignore-late-results", 3},
    {Bug::blame_job_for_node, "blame-job-for-node", 3},
    {Bug::no_rules_at_start, "no-rules-at-start", 4},
    {Bug::no_rule_check, "no-rule-check", 4},
    {Bug::ignore_unstored_folders, "ignore-unstored-folders", 5},
    {Bug::kill_unstored, "kill-unstored", 5},
}};

/// The keys must be string literals.
using Counts = std::map<std::string_view, std::uint64_t>;

/// Every kind of fault and recovery has an entry, even if it did not occur.
struct Tally {
  Counts work;
  Counts faults;
  Counts recoveries;
};

struct Outcome {
  std::vector<core::Breach> breaches;
  Tally tally;
  std::string trace;  ///< A line for each event, if asked for.
};

/// Runs one cluster from its first job until it is at rest. The outcome depends on nothing else.
Outcome simulate(std::uint64_t seed, Bug bug, bool trace);

}  // namespace berth::sim
