#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/failure.hpp"
#include "core/model/step.hpp"
#include "core/scheduler/jobs/claim.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {

/// What was submitted: a job's record, its environment and its staged files.
///
/// The environment is most of a waiting job's memory, and only a launch needs it. So it is kept
/// apart, in one block that takes about a third of the memory of a list of strings.
///
/// Invariant: `write_record` writes the record that this was made from. Only a pool's count of
/// tasks ever changes.
class JobDescription {
 public:
  explicit JobDescription(pb::JobRecord record);

  [[nodiscard]] JobId id() const { return JobId{record_.id()}; }
  /// The record and its spec come without the job's environment; see `environment`.
  [[nodiscard]] const pb::JobRecord& record() const { return record_; }
  [[nodiscard]] const pb::JobSpec& spec() const { return record_.spec(); }
  /// The NAME=VALUE entries in their order. They are valid until this object moves or ends.
  [[nodiscard]] std::vector<std::string_view> environment() const;
  [[nodiscard]] const Account& account() const { return account_; }

  [[nodiscard]] const pb::JobFiles& files() const { return files_; }
  void set_files(pb::JobFiles files) { files_ = std::move(files); }
  /// The encoded size of the files, and of the whole record when this was made.
  [[nodiscard]] std::size_t bytes() const {
    return record_bytes_ + environment_.size() + files_.ByteSizeLong();
  }

  [[nodiscard]] std::uint32_t group_count() const {
    return static_cast<std::uint32_t>(spec().groups_size());
  }
  [[nodiscard]] const pb::GroupSpec& group_spec(std::uint32_t group) const {
    return spec().groups(static_cast<int>(group));
  }
  [[nodiscard]] const Constraint& constraint(std::uint32_t group) const {
    return constraints_[group];
  }
  /// The groups whose tasks start together with this one's, itself included.
  [[nodiscard]] std::vector<std::uint32_t> members_of(std::uint32_t group) const;
  /// How a reason names the task, such as "task 3 of train".
  [[nodiscard]] std::string title_of(TaskId id) const;

  void set_environment(const Words& entries);
  void set_pool_size(std::uint32_t tasks);
  void write_record(Writes& writes) const;

 private:
  pb::JobRecord record_;
  std::size_t record_bytes_ = 0;
  std::string environment_;  // A zero byte ends each entry, and no entry may contain one.
  pb::JobFiles files_;
  Account account_;
  std::vector<Constraint> constraints_;  // By group.
};

/// The first group of the gang that this group's tasks are in, if they are in one.
std::optional<std::uint32_t> gang_of(const pb::JobSpec& spec, std::uint32_t group);

/// The jobs that have to end before this one starts.
std::set<std::uint64_t> dependencies_of(const pb::JobSpec& spec);

/// For resources that were checked when their job was submitted.
Constraint constraint_of(const pb::Resources& resources);

/// The record of a job that only a node remembers. It has no commands.
Expected<pb::JobRecord> record_from_outline(const pb::ContainerReport& report);

}  // namespace berth::core
