#pragma once

// The sections of the help. Each file in command_lines/ declares the flags of one, and calls
// commands.hpp.

#include "tools/berth/commands.hpp"
#include "tools/berth/flags.hpp"

namespace berth::tools {

std::vector<Command> cluster_commands();
std::vector<Command> starting_commands();
std::vector<Command> job_commands();
std::vector<Command> listing_commands();
std::vector<Command> live_commands();
std::vector<Command> admin_commands();

/// Declares the argument JOB, parses, and runs on the job that it names.
int on_job(Flags& flags, Whose whose, const std::function<int(std::uint64_t)>& run,
           int exit_code_if_unknown = 1);

/// The ids of the jobs to cancel, hold or release. Says why if one is unknown.
std::optional<std::vector<std::uint64_t>> find_jobs(const std::vector<std::string>& jobs);

}  // namespace berth::tools
