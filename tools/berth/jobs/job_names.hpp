#pragma once

// The argument JOB, which is an id or a name.

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/berth/command_line/flags.hpp"

namespace berth::tools {

/// Which of several jobs with one name a command means. The last two also say on standard error
/// which job they chose, and which others have the name.
enum class NameLookup : std::uint8_t {
  any_user,        ///< The caller's newest, or else anyone's.
  own,             ///< The caller's newest.
  own_to_wait,     ///< The caller's newest, so that the choice does not depend on how soon it ends.
  own_to_control,  ///< The caller's newest unfinished one, or else the caller's newest.
};

/// Returns the job that an id or a name means. If there is none, it says why on standard error.
std::optional<std::uint64_t> find_job(const std::string& id_or_name, NameLookup lookup);

/// Declares the argument JOB, parses the command line, and calls `run` with the job's id.
int on_job(Flags& flags, NameLookup lookup, const std::function<int(std::uint64_t)>& run,
           int exit_code_if_unknown = 1);

}  // namespace berth::tools
