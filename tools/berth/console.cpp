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

#include "native/files.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::size_t kPieceBytes = 65536;
constexpr std::chrono::milliseconds kBackgroundPause(200);

termios cooked{};
std::atomic<bool> is_raw = false;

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
  Forwarder(Input input, bool terminal) : input_(std::move(input)) {
    const sigset_t resized = set_of({SIGWINCH});
    if (terminal) resizes_ = native::Fd(::signalfd(-1, &resized, SFD_CLOEXEC));
  }

  void run() {
    // The window may have changed while the job waited.
    Result<bool> is_read = resizes_ ? input_.resize(window_size()) : true;
    while (is_read && *is_read) is_read = forward_next();
    if (!is_read) tell("the input is cut off: " + is_read.error().message);
  }

 private:
  /// Returns whether anything may yet read more.
  Result<bool> forward_next() {
    std::array<pollfd, 2> ready{{{closed_ ? -1 : STDIN_FILENO, POLLIN}, {resizes_.get(), POLLIN}}};
    ::poll(ready.data(), ready.size(), -1);
    if (signalfd_siginfo taken{};
        ready[1].revents != 0 && ::read(resizes_.get(), &taken, sizeof taken) > 0)
      return input_.resize(window_size());
    if (ready[0].revents == 0) return true;
    const ssize_t got = ::read(STDIN_FILENO, piece_.data(), piece_.size());
    if (got > 0) return input_.write({piece_.data(), static_cast<std::size_t>(got)});
    const int error = got < 0 ? errno : 0;
    if (error == EINTR || error == EAGAIN) return true;
    // In the background the keys are for someone else.
    if (error == EIO && ::tcgetpgrp(STDIN_FILENO) > 0 && ::tcgetpgrp(STDIN_FILENO) != ::getpgrp()) {
      std::this_thread::sleep_for(kBackgroundPause);
      return true;
    }
    if (error != 0) tell(fmt::format("cannot read standard input: {}", strerrordesc_np(error)));
    closed_ = true;
    if (resizes_) return input_.close();
    const auto closed = input_.close_for_good();
    return closed ? Result<bool>(false) : closed.error();
  }

  Input input_;
  native::Fd resizes_;
  bool closed_ = false;
  std::array<char, kPieceBytes> piece_{};
};

}  // namespace

bool takes_input(const ConsoleOptions& options) {
  if (!options.terminal && (options.no_input || !has_input())) return false;
  // With SIGTTIN blocked, reading in the background fails and stops nothing.
  const sigset_t held = set_of({SIGWINCH, SIGTTIN});
  ::pthread_sigmask(SIG_BLOCK, &held, nullptr);
  return true;
}

Window window_size() {
  winsize size{};
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (size.ws_row == 0) ::ioctl(stream, TIOCGWINSZ, &size);
  }
  Window window;
  if (size.ws_row != 0) window.rows = size.ws_row;
  if (size.ws_col != 0) window.columns = size.ws_col;
  return window;
}

void forward_input(Input input, bool terminal) {
  std::thread([input = std::move(input), terminal]() mutable {
    Forwarder(std::move(input), terminal).run();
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
