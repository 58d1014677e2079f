#pragma once

// The flags of Submarine's `job run`, which `berth train` has beside those of `berth submit`.

#include "config/job/job_draft.hpp"
#include "tools/berth/command_line/flags.hpp"

namespace berth::tools {

/// Submarine's flags, by their names there.
struct TrainOptions {
  std::map<std::string, std::optional<std::string>> settings;
  std::vector<std::string> localizations;
  std::vector<std::string> quicklinks;
  std::vector<std::string> confs;
};

void add_train_flags(Flags& flags, TrainOptions& training);

/// `variables` are taken as Submarine does: repeats are joined with ':', and a bare name is empty.
Expected<> apply_train_flags(const TrainOptions& options, const std::vector<std::string>& variables,
                             config::JobDraft& draft);

}  // namespace berth::tools
