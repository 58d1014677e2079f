#pragma once

#include <string>

#include "core/model/step.hpp"

namespace berth::core {

/// The pb::Bundle of an unfinished job: what it stores beside its status. A store's work goes by
/// entries, and such a job makes less than half as many as one whose records each have a key.
class Bundle {
 public:
  /// Whether the job will never have more than one task.
  static bool suits(const pb::JobSpec& spec);

  Bundle() = default;
  explicit Bundle(const pb::Bundle& stored);

  /// Once it has many events, the earlier ones move out into a record of their own.
  void add(const pb::JobEvents& news, Writes& writes);
  [[nodiscard]] bool has_all_events() const { return has_all_events_; }

  /// For the task once the job no longer holds it.
  void keep_finished(const pb::Task& task) { finished_task_ = task.SerializeAsString(); }

  /// To an encoded Record. `unfinished` is null if the task has not begun, or has finished.
  void append_to(std::string& record, const pb::Task* unfinished) const;

 private:
  std::string events_;  // An encoded JobEvents, in a fraction of the memory of a parsed one.
  std::string finished_task_;
  bool has_all_events_ = true;
};

}  // namespace berth::core
