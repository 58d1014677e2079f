#pragma once

// The flags of Submarine's `job run`, which `berth train` has beside those of `berth submit`.

#include "config/job/job_draft.hpp"
#include "tools/berth/commands.hpp"

namespace berth::tools {

/// The keys are those of TrainOptions::settings.
std::span<const config::JobSetting> train_settings();

/// `variables` are taken as Submarine does: repeats are joined with ':', and a bare name is empty.
Expected<> apply_train_flags(const TrainOptions& options, const std::vector<std::string>& variables,
                             config::JobDraft& draft);

}  // namespace berth::tools
