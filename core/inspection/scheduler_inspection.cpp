#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "core/check/invariants.hpp"
#include "core/inspection/inspection.hpp"

namespace berth::core {
namespace {

constexpr const char* kOnConnecting = "when the node connects: ";

/// Gives the attempts on one node that have no result yet.
std::map<ContainerId, const pb::Attempt*> attempts_on(std::span<const pb::Record> records,
                                                      const std::string& node) {
  std::map<ContainerId, const pb::Attempt*> open;
  for (const auto& record : records) {
    for (const auto& attempt : record.task().attempts()) {
      if (attempt.node() == node && !attempt.has_result())
        open[id_of(attempt.assignment())] = &attempt;
    }
  }
  return open;
}

std::set<ContainerId> given_up_on(std::span<const pb::Record> records, const std::string& node) {
  std::set<ContainerId> ids;
  for (const auto& record : records) {
    if (record.node().name() != node) continue;
    for (const auto& ref : record.node().given_up()) ids.insert(id_of(ref));
  }
  return ids;
}

}  // namespace

std::vector<Ownership> ownership_history(std::span<const pb::Record> records) {
  std::vector<Ownership> history;
  for (const auto& record : records) {
    for (const auto& attempt : record.task().attempts()) {
      history.push_back({attempt.node(), attempt.assignment(), attempt.assigned_at(),
                         attempt.result().ended_at()});
    }
  }
  std::ranges::sort(history, {}, [](const Ownership& owner) {
    return std::pair(owner.since, id_of(owner.assignment));
  });
  return history;
}

Inspection inspect_scheduler(std::span<const pb::Record> records) {
  Inspection inspection{ownership_history(records)};
  std::erase_if(inspection.owners, [](const Ownership& owner) { return owner.until != 0; });
  for (const auto& record : records) {
    const pb::Slot& slot = record.executor().slot();
    if (record.has_executor())
      inspection.owners.push_back(
          {slot.node(), slot.assignment(), record.executor().assigned_at()});
  }
  for (auto& violation : find_violations(records)) {
    inspection.problems.push_back({"inconsistent", "store", std::move(violation),
                                   "no start mends this; 'recover-inspect repair STATE_DIR "
                                   "--salvage' counts again, and holds the unfinished jobs"});
  }
  return inspection;
}

std::vector<Problem> compare_stores(std::span<const pb::Record> scheduler,
                                    std::span<const pb::Record> node) {
  const auto& self = first_of(node, pb::Record::kNodeSelf).node_self();
  const auto& cluster = first_of(scheduler, pb::Record::kCluster).cluster().cluster_id();
  if (!self.cluster_id().empty() && self.cluster_id() != cluster) {
    return {{"other-cluster", self.name(),
             fmt::format("it belongs to cluster {}, not {}", self.cluster_id(), cluster),
             std::string(kOnConnecting) + "it is refused"}};
  }
  std::vector<Problem> problems;
  const auto add = [&](const char* code, ContainerId id, const char* found, const char* next) {
    problems.push_back({code, to_string(id), fmt::format("on {}: {}", self.name(), found),
                        std::string(kOnConnecting) + next});
  };
  auto open = attempts_on(scheduler, self.name());
  const auto given_up = given_up_on(scheduler, self.name());
  for (const auto& record : node) {
    if (!record.has_container()) continue;
    const auto& container = record.container();
    const ContainerId id = id_of(container.assignment());
    const auto attempt = open.extract(id);
    if (given_up.contains(id)) {
      add("given-up", id, "the scheduler has declared it lost",
          container.has_result()
              ? "its result counts, unless a retry or a cancellation has overtaken it"
              : "it is adopted, or killed if a retry or a cancellation has overtaken it");
    } else if (container.has_result()) {
      if (attempt)
        add("unreported-result", id, "it has ended, and the scheduler does not know",
            "the result is recorded");
    } else if (!attempt) {
      add("unknown-to-scheduler", id, "the scheduler has no such attempt",
          "if it runs, it is left alone and keeps its devices");
    }
  }
  for (const auto& [id, attempt] : open) {
    add("unknown-to-node", id, "the node's store has no record of it",
        attempt->has_process() ? "it is reported lost, unless its folder shows it"
                               : "it is launched");
  }
  return problems;
}

}  // namespace berth::core
