#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/model/ids.hpp"
#include "core/scheduler/api/queries.hpp"
#include "proto/wire.pb.h"

namespace berth::core {

/// The attempts that were given up and may yet count again, until that is decided. All of them are
/// in their nodes' records too, from which a start takes them.
class GivenUpAttempts {
 public:
  struct Entry {
    std::string node;
    bool predates_restore = false;
    std::optional<pb::ContainerReport> report;  ///< Unset while its node has not returned.
  };

  void add(ContainerId id, const std::string& node, bool predates_restore = false) {
    entries_[id] = {node, predates_restore};
  }

  /// Returns whether it was there.
  bool remove(ContainerId id, const std::string& node) {
    return has(id, node) && entries_.erase(id) > 0;
  }

  [[nodiscard]] bool has(ContainerId id, const std::string& node) const {
    const auto found = entries_.find(id);
    return found != entries_.end() && found->second.node == node;
  }

  /// The node of one of the job's, or null.
  [[nodiscard]] const std::string* node_of(JobId job) const {
    const auto first = entries_.lower_bound({job});
    return first != entries_.end() && first->first.job == job ? &first->second.node : nullptr;
  }

  [[nodiscard]] std::vector<ContainerId> of(JobId job) const {
    std::vector<ContainerId> ids;
    for (auto next = entries_.lower_bound({job}); next != entries_.end() && next->first.job == job;
         ++next)
      ids.push_back(next->first);
    return ids;
  }

  /// Keeps a node's latest word until the decision. Returns whether the attempt is one of these.
  bool keep_report(const std::string& node, const pb::ContainerReport& report) {
    const ContainerId id = id_of(report.assignment());
    if (!has(id, node)) return false;
    entries_.at(id).report = report;
    return true;
  }

  [[nodiscard]] const Entry& at(ContainerId id) const { return entries_.at(id); }

  /// Those of a job with which their nodes have returned.
  [[nodiscard]] std::vector<ContainerId> reported(JobId job) const {
    std::vector<ContainerId> ids = of(job);
    std::erase_if(ids, [this](ContainerId id) { return !at(id).report; });
    return ids;
  }

  // ---- The store is asked about a job once at a time ----

  /// Returns false if an answer is still due.
  bool begin_question(JobId job) { return questions_.try_emplace(job, true).second; }

  /// The job has moved to the history, of which an answer that is under way may know nothing.
  void outdate_question(JobId job) {
    if (const auto found = questions_.find(job); found != questions_.end()) found->second = false;
  }

  /// Returns whether the answer still holds.
  bool end_question(JobId job) {
    const auto question = questions_.extract(job);
    return question && question.mapped();
  }

  /// For a job that has ended, whose owner only the store knows.
  void park_cancel(JobId job, Query query) { cancels_[job].push_back(std::move(query)); }
  [[nodiscard]] bool has_cancels(JobId job) const { return cancels_.contains(job); }

  std::vector<Query> take_cancels(JobId job) {
    auto parked = cancels_.extract(job);
    return parked ? std::move(parked.mapped()) : std::vector<Query>();
  }

 private:
  std::map<ContainerId, Entry> entries_;
  std::map<JobId, bool> questions_;
  std::map<JobId, std::vector<Query>> cancels_;
};

}  // namespace berth::core
