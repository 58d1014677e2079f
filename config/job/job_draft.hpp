#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "config/job/training_draft.hpp"

namespace berth::config {

/// A setting that is a key in a job file and, with dashes for underscores, a flag.
struct JobSetting {
  /// What it describes: the job as a whole, how many tasks run, or what one task or executor needs.
  enum class Scope : std::uint8_t { job, tasks, shape };

  std::string_view key;
  std::string_view placeholder;  ///< Empty for a flag that takes no value.
  std::string_view help;
  Scope scope = Scope::job;
};

std::span<const JobSetting> job_settings();

/// An absolute path if the text has a slash or names a file in `folder`. Else it is an id, and
/// stays.
std::string resolve_bitstream(const std::string& text, const std::filesystem::path& folder);

struct StageDraft {
  GroupDraft tasks;
  std::optional<GroupDraft> executors;
};

/// A job being put together from the caller's surroundings, a file and flags. Later wins.
class JobDraft {
 public:
  /// `key` is one of `job_settings`.
  Expected<> set(std::string_view key, std::string_view text);
  Expected<> set_devices(const std::string& kind, std::string_view amount) {
    return tasks_.set_devices(kind, amount);
  }
  Expected<> set_variable(const std::string& name, const std::string& value) {
    return shared_.set_variable(name, value);
  }
  void set_command(const std::vector<std::string>& command) { tasks_.set_command(command); }

  /// The tasks of a job without stages. Stages take over its command, constraint and neighbours.
  GroupDraft& tasks() { return tasks_; }
  GroupDraft& executors() { return executors_ ? *executors_ : executors_.emplace(); }
  SurroundingsDraft& surroundings() { return shared_; }
  /// Makes it a training job, whose workers are `tasks`.
  TrainingDraft& training() { return training_ ? *training_ : training_.emplace(); }
  StageDraft& add_stage() { return stages_.emplace_back(); }

  void set_umask(std::uint32_t mask) { spec_.set_umask(mask); }

  pb::Console& console() { return *spec_.mutable_console(); }
  /// Makes it a pool, which gets its tasks later.
  pb::Pool& pool() { return *spec_.mutable_pool(); }

  /// Keeps a file that the job brings along, and returns the `source` by which a group stages it.
  std::string add_given_file(pb::StagedFile file);
  /// By their `source`, which is never an absolute path.
  [[nodiscard]] const std::map<std::string, pb::StagedFile>& given_files() const { return given_; }

  /// Takes over `environ`-style entries.
  void inherit_environment(char* const* entries);

  /// The variables that were set, not inherited.
  [[nodiscard]] const std::map<std::string, std::string>& own_variables() const {
    return shared_.variables;
  }

  /// What was changed without being an error, such as a rounded share.
  [[nodiscard]] std::vector<std::string> notices() const;

  [[nodiscard]] std::vector<Unsupported> unsupported() const;

  /// Whether the submitter is to wait for its end.
  [[nodiscard]] bool waits() const { return waits_; }
  void set_waits(bool waits) { waits_ = waits; }

  [[nodiscard]] Expected<pb::JobSpec> finish() const;

 private:
  Expected<> set_queueing(std::string_view key, std::string_view text);
  Expected<> add_groups(pb::JobSpec& spec) const;

  pb::JobSpec spec_;
  GroupDraft tasks_;
  std::optional<GroupDraft> executors_;
  std::vector<StageDraft> stages_;
  std::map<std::string, std::string> inherited_;
  std::map<std::string, pb::StagedFile> given_;
  SurroundingsDraft shared_;
  std::optional<TrainingDraft> training_;
  bool waits_ = false;
};

/// Applies a job file to the draft: one of Berth's, or one of Submarine's.
Expected<> read_job_file(const std::string& file, JobDraft& draft);

class Value;

/// Reads a map that has only the keys for what one task needs.
Expected<> read_shape(const Value& value, GroupDraft& draft);

/// Whether the file has Submarine's sections.
bool is_submarine_file(const Value& root);
Expected<> read_submarine_file(const Value& root, JobDraft& draft);

}  // namespace berth::config
