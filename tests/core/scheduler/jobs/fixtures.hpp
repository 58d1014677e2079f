#pragma once

// The parts of a job, without a scheduler.

#include "core/scheduler/jobs/job_state.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {

inline pb::JobRecord record_of(pb::JobSpec spec) {
  pb::JobRecord record;
  record.set_id(1);
  *record.mutable_spec() = std::move(spec);
  return record;
}

inline core::JobState new_job(const pb::JobSpec& spec) {
  return {core::JobDescription(record_of(spec)), core::first_status(record_of(spec))};
}

inline pb::Attempt attempt_named(core::ContainerId id) {
  pb::Attempt attempt;
  attempt.set_node("a");
  *attempt.mutable_assignment()->mutable_container() = core::to_ref(id);
  return attempt;
}

/// Opens the group's next attempt.
inline core::TaskId open_next(core::JobState& job, core::Writes& writes, std::uint32_t group = 0) {
  const core::ContainerId id = job.next_attempt(group);
  job.open_attempt(attempt_named(id), std::nullopt, {}, writes);
  return id.task;
}

/// Stages of two tasks, each after the one before.
inline pb::JobSpec chain_of(const std::vector<std::string>& names) {
  pb::JobSpec spec;
  for (const std::string& name : names) {
    const std::string before = spec.groups().empty() ? "" : spec.groups().rbegin()->name();
    pb::GroupSpec& stage = *spec.add_groups();
    stage.set_name(name);
    stage.set_count(2);
    if (!before.empty()) stage.add_after(before);
  }
  return spec;
}

}  // namespace berth::test
