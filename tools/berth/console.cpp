#include "tools/berth/console.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <termios.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstring>
#include <thread>

#include "client/client.hpp"
#include "native/files.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::size_t kPieceBytes = 65536;
constexpr std::chrono::milliseconds kBackgroundPause(200);

termios cooked{};
std::atomic<bool> is_raw = false;

pb::Window window_size() {
  winsize size{};
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (size.ws_row == 0) ::ioctl(stream, TIOCGWINSZ, &size);
  }
  pb::Window window;
  window.set_rows(size.ws_row == 0 ? 24 : size.ws_row);
  window.set_columns(size.ws_col == 0 ? 80 : size.ws_col);
  return window;
}

/// Not for /dev/null, nor for what nohup leaves.
bool has_input() {
  struct stat input {};
  struct stat null {};
  if (::fstat(STDIN_FILENO, &input) != 0 ||
      (::fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY)
    return false;
  return !S_ISCHR(input.st_mode) || ::stat("/dev/null", &null) != 0 ||
         input.st_rdev != null.st_rdev;
}

sigset_t set_of(std::initializer_list<int> signals) {
  sigset_t set;
  sigemptyset(&set);
  for (const int signal : signals) sigaddset(&set, signal);
  return set;
}

class Forwarder {
 public:
  Forwarder(const std::string& address, pb::SendInput target, bool terminal)
      : client_(address), next_(std::move(target)) {
    client_.expect_restart();
    const sigset_t resized = set_of({SIGWINCH});
    if (terminal) resizes_ = native::Fd(::signalfd(-1, &resized, SFD_CLOEXEC));
  }

  void run() {
    // The window may have changed while the job waited.
    if (resizes_ && !send()) return;
    while (!next_.close() || resizes_) {
      if (read() && !send()) return;
    }
  }

 private:
  /// Returns whether there is something to send.
  bool read() {
    std::array<pollfd, 2> ready{
        {{next_.close() ? -1 : STDIN_FILENO, POLLIN}, {resizes_.get(), POLLIN}}};
    ::poll(ready.data(), ready.size(), -1);
    if (signalfd_siginfo taken{}; ready[1].revents != 0)
      return ::read(resizes_.get(), &taken, sizeof taken) > 0;
    std::string& bytes = *next_.mutable_bytes();
    bytes.resize(kPieceBytes);
    const ssize_t got = ::read(STDIN_FILENO, bytes.data(), bytes.size());
    const int error = got < 0 ? errno : 0;
    bytes.resize(static_cast<std::size_t>(std::max<ssize_t>(got, 0)));
    if (error == EINTR || error == EAGAIN) return false;
    // In the background the keys are for someone else.
    if (error == EIO && ::tcgetpgrp(STDIN_FILENO) > 0 && ::tcgetpgrp(STDIN_FILENO) != ::getpgrp()) {
      std::this_thread::sleep_for(kBackgroundPause);
      return false;
    }
    if (error != 0) tell(fmt::format("cannot read standard input: {}", strerrordesc_np(error)));
    next_.set_close(got <= 0);
    return true;
  }

  /// Returns whether anything may yet read more.
  bool send() {
    if (resizes_) *next_.mutable_window() = window_size();
    while (true) {
      const auto taken = client_.send_input(next_);
      if (!taken) tell("the input is cut off: " + taken.error().message);
      if (!taken || taken->no_such_attempt() || (taken->ended() && next_.session() != 0))
        return false;
      if (!taken->ended()) break;
      next_.mutable_container()->set_attempt(next_.container().attempt() + 1);
      next_.set_offset(0);
    }
    next_.set_offset(next_.offset() + next_.bytes().size());
    next_.clear_bytes();
    if (!next_.close() || resizes_ || next_.session() != 0) return true;
    // A later attempt would otherwise wait for ever for the end of its input.
    next_.mutable_container()->set_attempt(next_.container().attempt() + 1);
    next_.set_offset(0);
    return send();
  }

  client::Client client_;
  pb::SendInput next_;
  native::Fd resizes_;
};

}  // namespace

std::optional<pb::Console> console_for(const ConsoleOptions& options) {
  if (!options.terminal && (options.no_input || !has_input())) return std::nullopt;
  // Before any thread starts. With SIGTTIN blocked, reading in the background fails and stops
  // nothing.
  const sigset_t held = set_of({SIGWINCH, SIGTTIN});
  ::pthread_sigmask(SIG_BLOCK, &held, nullptr);
  pb::Console console;
  if (options.terminal) *console.mutable_terminal() = window_size();
  return console;
}

void forward_input(const std::string& address, pb::SendInput target, bool terminal) {
  std::thread([address, target = std::move(target), terminal] {
    Forwarder(address, target, terminal).run();
  }).detach();
}

RawTerminal::RawTerminal() {
  if (::tcgetattr(STDIN_FILENO, &cooked) != 0) return;
  termios raw = cooked;
  ::cfmakeraw(&raw);
  is_raw = ::tcsetattr(STDIN_FILENO, TCSADRAIN, &raw) == 0;
}

void RawTerminal::restore() {
  if (is_raw.exchange(false)) ::tcsetattr(STDIN_FILENO, TCSADRAIN, &cooked);
}

}  // namespace berth::tools
