#pragma once

// The caller's standard input and terminal, for `berth run` and `berth exec`.

#include <functional>

#include "client/include/berth/client.hpp"
#include "tools/berth/command_line/flags.hpp"

namespace berth::tools {

struct ConsoleOptions {
  bool terminal = false;
  bool no_input = false;
};

/// Declares --pty and --no-input.
void add_console(Flags& flags, ConsoleOptions& console);

/// Whether the remote process is to get this one's input. Call it before any thread starts.
bool takes_input(const ConsoleOptions& options);

Window window_size();

struct Forwarding {
  bool terminal = false;
  bool for_retries = false;  ///< A later attempt gets the whole input again, as far as can be.
  /// Called if the input cannot be delivered whole, which the reader must not take for its end.
  std::function<void()> on_failure;
};

/// Forwards standard input, and a terminal's size, from a thread that lasts as long as the process.
void forward_input(Input input, Forwarding how);

/// While it exists, every key goes to the remote terminal, Ctrl-C too. Does nothing if standard
/// input is no terminal.
class RawTerminal {
 public:
  RawTerminal();
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;
  ~RawTerminal() { restore(); }

  /// Restores the terminal early, for a thread that is about to end the process.
  static void restore();
};

}  // namespace berth::tools
