#pragma once

#include <sys/types.h>

#include <chrono>
#include <string>
#include <vector>

#include "native/sys/files.hpp"

namespace berth::native {

struct SpawnOptions {
  std::vector<std::string> command;  ///< The program is looked for on PATH unless it has a slash.
  /// Become the child's descriptors 0, 1, 2 and so on; -1 is /dev/null. All others are closed.
  std::vector<int> descriptors{-1, -1, -1};
  bool empty_environment = false;
};

/// Starts a program in a session of its own, with every signal at its default.
Expected<pid_t> spawn(SpawnOptions options);

struct CommandOutput {
  int exit_code = 0;  ///< 128 + N after signal N.
  std::string out;
  std::string err;
};

/// Runs a program to its end. Past the time limit it is killed, with its process group. It
/// gets `inherited`, if that is given, as descriptor 3.
Expected<CommandOutput> run_command(std::vector<std::string> command,
                                    std::chrono::milliseconds time_limit, int inherited = -1);

/// The path of a program that is installed beside the running one.
std::string sibling_program(const std::string& name);

/// A file that lives in memory alone, positioned at its start.
Expected<Fd> memory_file(std::string_view content);

}  // namespace berth::native
