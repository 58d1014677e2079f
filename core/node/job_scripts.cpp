#include "core/node/job_scripts.hpp"

#include <fmt/format.h>

namespace berth::core {

void JobScripts::recover(Recovery& recovery) {
  pb::ContainerRecord& record = recovery.record;
  if (recovery.finding == Finding::debris) return;
  // The configuration may have changed since the record was stored.
  const bool unfinished = !record.has_result() || record.awaiting_epilog();
  record.set_awaiting_epilog(unfinished && state_.settings.has_epilog);
  if (!has_scripts() || (record.has_result() && !record.awaiting_epilog())) return;
  const ContainerId id = id_of(record.assignment());
  Stay& stay = stays_[id.job];
  stay.containers.insert(id);
  if (!record.has_result() && recovery.finding != Finding::never_started)
    stay.prolog_succeeded = true;
}

bool JobScripts::enter(Container& container) {
  if (!has_scripts()) return true;
  container.record.set_awaiting_epilog(state_.settings.has_epilog);
  Stay& stay = stays_[container.id().job];
  stay.containers.insert(container.id());
  if (state_.settings.has_prolog && !stay.prolog_succeeded && !stay.script_runs)
    run(RunScript::Kind::prolog, container, stay);
  return !stay.script_runs;
}

bool JobScripts::leave(Container& container) {
  const ContainerId id = container.id();
  if (const auto found = stays_.find(id.job); found != stays_.end()) {
    Stay& stay = found->second;
    if (stay.last == id) return false;
    if (state_.settings.has_epilog && stay.containers == std::set{id}) {
      if (!stay.script_runs) run(RunScript::Kind::epilog, container, stay);
      return false;
    }
    stay.containers.erase(id);
    if (stay.containers.empty() && !stay.script_runs) stays_.erase(found);
  }
  if (container.record.awaiting_epilog()) {
    container.record.set_awaiting_epilog(false);
    reporter_.store(container);
  }
  return true;
}

std::vector<ContainerId> JobScripts::take(const RunScript& done, const Expected<>& outcome) {
  const auto found = stays_.find(done.job);
  if (found == stays_.end()) return {};
  if (!outcome) {
    const auto fault = fmt::format("its {} for job {} {}", name_of(done.kind), number(done.job),
                                   outcome.error().message);
    // The first failure is the likeliest to name the cause, so later ones go only to the log.
    if (state_.self.record().script_fault().empty()) {
      state_.self.set_script_fault(fault, state_.step.writes);
      reporter_.publish_fault();
    } else {
      log_warning(state_.step, fault);
    }
  }
  Stay& stay = found->second;
  std::vector<ContainerId> containers(stay.containers.begin(), stay.containers.end());
  stay.script_runs = false;
  stay.prolog_succeeded = outcome && done.kind == RunScript::Kind::prolog;
  if (const auto last = std::exchange(stay.last, std::nullopt)) stay.containers.erase(*last);
  if (stay.containers.empty()) stays_.erase(found);
  return containers;
}

void JobScripts::run(RunScript::Kind kind, const Container& container, Stay& stay) {
  stay.script_runs = true;
  if (kind == RunScript::Kind::epilog) stay.last = container.id();
  state_.step.actions.emplace_back(
      RunScript{kind, container.id().job, container.record.assignment().user()});
}

}  // namespace berth::core
