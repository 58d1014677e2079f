#pragma once

#include <poll.h>

#include <string>
#include <vector>

#include "native/container/container_files.hpp"

namespace berth::native {

/// A process's standard input: a pipe or a terminal that clients write to.
class Input {
 public:
  /// With a terminal, its device belongs to `owner`.
  static Expected<Input> open(const InputSpec& spec, uid_t owner);

  /// What the process gets, or -1 if it has no input.
  [[nodiscard]] int process_end() const { return theirs_.get(); }
  /// Closes the process's end after the fork. That of a terminal stays open, or reading our end
  /// would fail once the process had closed its own.
  void hand_over();

  [[nodiscard]] bool is_terminal() const { return terminal_; }
  [[nodiscard]] Fd terminal_output() const { return Fd(::fcntl(ours_.get(), F_DUPFD_CLOEXEC, 0)); }

  /// Queues the part of the bytes that is new. The answer comes from `pump`.
  Expected<> take(const SessionRequest& request);

  /// Writes what the process has room for, and adds the answers that are due.
  void pump(std::vector<std::string>& answers);

  /// Answers what still waits, once the process has ended.
  void abandon(std::vector<std::string>& answers);

  void add_to(std::vector<pollfd>& polled) const;

 private:
  Fd ours_;
  Fd theirs_;
  bool terminal_ = false;
  bool closing_ = false;
  bool unread_ = false;
  std::int64_t received_ = 0;
  std::string unwritten_;
  std::vector<std::int64_t> unanswered_;
};

}  // namespace berth::native
