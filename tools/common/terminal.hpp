#pragma once

#include <fmt/format.h>

#include <cerrno>
#include <cstdio>
#include <string_view>

#include "base/text.hpp"

namespace berth::tools {

inline constexpr int kExitFailure = 1;
inline constexpr int kExitUsage = 2;

/// Prints one line on standard error, after the program's name.
inline void tell(std::string_view message) {
  const auto line = fmt::format("{}: {}\n", program_invocation_short_name, printable(message));
  std::fputs(line.c_str(), stderr);
}

/// Tells the error and returns the exit code.
inline int complain(std::string_view message, int exit_code = kExitFailure) {
  tell(message);
  return exit_code;
}

inline void print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
}

/// Prints one line, with its control characters as escapes.
inline void say(std::string_view sentence) {
  print(printable(sentence) + '\n');
}

/// Returns `exit_code`, unless standard output could not be written.
inline int flush_output(int exit_code) {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return exit_code;
  return complain("cannot write to standard output");
}

}  // namespace berth::tools
