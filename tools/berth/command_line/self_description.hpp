#pragma once

// The manual page and the shell's completion. Both come from the commands' own declarations.

#include <string>
#include <vector>

namespace berth::tools {

/// `berth --manual`: berth(1), as roff.
int print_manual();

/// `berth --complete WORD...`: a line for each word that the last one could become. For a file or
/// a program it prints the one line `<file>` or `<command>`, which leaves the rest to the shell.
int print_completions(std::vector<std::string> words);

}  // namespace berth::tools
