#include "core/scheduler/jobs/stage_graph.hpp"

#include "core/scheduler/jobs/job_status.hpp"
#include "core/spec/stages.hpp"

namespace berth::core {

StageGraph::StageGraph(const pb::JobSpec& spec) {
  for (const auto& group : spec.groups()) predecessors_.push_back(predecessors_of(spec, group));
}

bool StageGraph::follows(std::uint32_t stage, std::uint32_t earlier) const {
  return ((predecessors_[stage] >> earlier) & 1U) != 0;
}

std::vector<std::string> StageGraph::awaited_by(const pb::JobSpec& spec,
                                                const pb::JobStatus& status,
                                                std::uint32_t stage) const {
  std::vector<std::string> names;
  if (predecessors_[stage] == 0 || has_begun(status.groups(static_cast<int>(stage)))) return names;
  for (int other = 0; other < spec.groups_size(); ++other) {
    const pb::GroupProgress& progress = status.groups(other);
    if (follows(stage, static_cast<std::uint32_t>(other)) &&
        progress.ended() - progress.unsuccessful() < spec.groups(other).count())
      names.push_back(spec.groups(other).name());
  }
  return names;
}

void StageGraph::abandon_successors(const pb::JobSpec& spec, pb::JobStatus& status,
                                    std::uint32_t failed) const {
  for (std::uint32_t stage = 0; stage < predecessors_.size(); ++stage) {
    if (!follows(stage, failed) || has_begun(status.groups(static_cast<int>(stage)))) continue;
    const EndReason reason = ending::after_stage(spec.groups(static_cast<int>(failed)).name());
    if (abandon_unopened_tasks(spec, status, stage, reason))
      abandon_successors(spec, status, stage);
  }
}

void StageGraph::reconsider(const pb::JobSpec& spec, pb::JobStatus& status) const {
  for (pb::GroupProgress& progress : *status.mutable_groups()) {
    if (progress.abandoned().empty() || has_begun(progress)) continue;
    status.set_cancelled(status.cancelled() - progress.ended());
    progress.clear_abandoned();
    progress.clear_abandoned_for();
    progress.clear_ended();
    progress.clear_unsuccessful();
  }
  for (std::uint32_t stage = 0; stage < predecessors_.size(); ++stage) {
    if (status.groups(static_cast<int>(stage)).unsuccessful() > 0)
      abandon_successors(spec, status, stage);
  }
}

}  // namespace berth::core
