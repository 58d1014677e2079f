#pragma once

// The flags that describe a job, which `berth run`, `submit` and `train` have in common.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "config/job/job_draft.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/berth/jobs/console.hpp"
#include "tools/berth/jobs/train_flags.hpp"

namespace berth::tools {

struct JobOptions {
  std::string file;
  std::map<std::string, std::optional<std::string>> settings;  ///< By config::JobSetting key.
  std::vector<std::string> devices;                            ///< KIND=AMOUNT
  std::vector<std::string> counted;                            ///< NAME=QUANTITY
  std::vector<std::string> variables;                          ///< NAME=VALUE
  std::vector<std::string> mounts;
  std::vector<std::string> copies;
  std::vector<std::string> command;
  std::optional<TrainOptions> training;
  ConsoleOptions console;
  bool wait = false;
  bool queue_anyway = false;
  bool dry_run = false;
  bool json = false;
};

/// Declares the flags, except those of the settings in `left_out`, and the job's command.
void add_job_options(Flags& flags, JobOptions& job,
                     std::initializer_list<std::string_view> left_out = {});

/// Returns a setting's flag, such as "--time-limit" for "time_limit".
std::string flag_for(std::string_view key);

Flag add_setting(Flags& flags, const std::string& names, const config::JobSetting& setting,
                 std::optional<std::string>& text);

}  // namespace berth::tools
