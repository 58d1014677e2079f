#pragma once

// The caller's standard input and terminal, for `berth run` and `berth exec`.

#include <optional>
#include <string>

#include "proto/wire.pb.h"
#include "tools/berth/commands.hpp"

namespace berth::tools {

/// What the remote process is to read. Nothing if there is no input to forward.
std::optional<pb::Console> console_for(const ConsoleOptions& options);

/// Forwards standard input, and a terminal's size, from a thread that lasts as long as the process.
/// It sends by offset, so a restart of a daemon loses and repeats nothing. What one attempt of a
/// task has not taken goes to the next. `target` has the container and the session.
void forward_input(const std::string& address, pb::SendInput target, bool terminal);

/// While it exists, every key goes to the remote terminal, Ctrl-C too. Does nothing if standard
/// input is no terminal.
class RawTerminal {
 public:
  RawTerminal();
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;
  ~RawTerminal() { restore(); }

  /// For a thread that ends the process.
  static void restore();
};

}  // namespace berth::tools
