#pragma once

#include "devices/plugin.hpp"
#include "native/sys/spawn.hpp"

namespace berth::devices {

bool is_executable(const std::string& path);

/// The first program of that name on PATH, in /usr/bin or in `more_folders`, which colons separate.
/// Empty if there is none.
std::string find_tool(const std::string& name, const std::string& more_folders = {});

/// For one run of a vendor's tool, or one look at a card.
std::chrono::milliseconds time_limit_of(const pb::Discover& request);

/// Runs it to its end, within the request's time limit.
Expected<native::CommandOutput> run_tool(Command command, const pb::Discover& request);

/// The end of what a program said, on one line and short enough for a reason.
std::string last_words(const native::CommandOutput& output);

/// Whether either stream has the phrase, which is given in lower case, in any case.
bool says(const native::CommandOutput& output, std::string_view phrase);

/// The name of its program, without the folder.
inline std::string name_of(const Command& command) {
  return command[0].substr(command[0].rfind('/') + 1);
}

/// "PROGRAM exited with N: " and its last words.
std::string describe_exit(const std::string& program, const native::CommandOutput& output);

/// `configured`, unless that is empty.
inline std::string or_default(const std::string& configured, const char* usual) {
  return configured.empty() ? usual : configured;
}

void add_attribute(pb::FoundDevice& device, std::string key, std::string value);

}  // namespace berth::devices
