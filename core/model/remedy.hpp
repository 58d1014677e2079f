#pragma once

#include <cstdint>

namespace berth::core {

/// A way in which a daemon has dealt with a fault. A line of its log names the one that it tells
/// of, so that the simulator can count them, and show that its runs reach each.
enum class Remedy : std::uint8_t {
  none,

  // What a node does at its start, for each finding.
  adopted_running,
  reported_exit,
  awaited_launch,
  reported_lost,
  found_shim_dead,
  adopted_from_manifest,
  withheld_all,

  // What a node does while it runs.
  replaced_shim,
  repaired_rules,
  refused_launch,
  left_service,
  returned_to_service,
  regained_disk,

  // What either side does with their connection.
  closed_after_gap,
  closed_after_silence,
  closed_superseded,
  refused_hello,

  // What the scheduler does.
  gave_work_up,
  counted_again,
  left_unknown_alone,
  adopted_after_restore,
  released_job,
};

}  // namespace berth::core
