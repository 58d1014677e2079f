#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/amounts.hpp"
#include "config/job/surroundings_draft.hpp"

namespace berth::config {

/// Holds the shell's place until JobDraft::finish knows the task's variables, and so can choose it.
/// No real program has this name.
inline constexpr std::string_view kShellToChoose("\0sh", 3);

/// A draft's command that runs the script.
inline std::vector<std::string> script_command(std::string script) {
  return {std::string(kShellToChoose), "-c", std::move(script)};
}

/// Tasks of one shape as they are being described: a plain job's, a stage's, or likewise a set of
/// executors or a profile. Later wins.
class GroupDraft {
 public:
  /// `key` is one of `job_settings` that is not the job's as a whole, or one of "name", "tasks",
  /// "barrier" and "after".
  Expected<> set(std::string_view key, std::string_view text);
  Expected<> set_devices(const std::string& kind, std::string_view amount);
  Expected<> set_counted(const std::string& name, std::string_view quantity);
  void set_command(const std::vector<std::string>& command);

  /// Submarine's "memory=4G,vcores=2,gpu=2". Other names are counted resources.
  Expected<> set_resources(std::string_view pairs);

  /// Its own, over the job's.
  SurroundingsDraft& surroundings() { return surroundings_; }
  [[nodiscard]] const SurroundingsDraft& surroundings() const { return surroundings_; }

  /// What was changed without being an error, such as a rounded share. By resource.
  [[nodiscard]] const std::map<std::string, std::string>& notices() const { return notices_; }

  /// It is not normalized.
  [[nodiscard]] pb::GroupSpec finish(const SurroundingsDraft& shared = {}) const;

 private:
  Expected<> set_requirement(std::string_view key, std::string_view text);
  Expected<> set_count(std::string_view key, std::string_view text);
  Expected<> set_text(std::string_view key, std::string text);
  std::int64_t note_rounding(const std::string& resource, std::string_view text, Amount amount);

  pb::GroupSpec group_;
  SurroundingsDraft surroundings_;
  std::map<std::string, pb::DeviceRequest> devices_;
  std::map<std::string, std::string> counted_;
  bool spread_ = false;
  std::map<std::string, std::string> notices_;
};

}  // namespace berth::config
