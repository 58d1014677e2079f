#include "tools/berth/jobs/console.hpp"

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

#include "native/sys/files.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::size_t kPieceBytes = 65536;
constexpr std::chrono::milliseconds kBackgroundPause(200);
/// Input that does not come from a file is kept in memory for a retry, up to this size.
constexpr std::size_t kMaxRememberedBytes = std::size_t{64} << 20;
/// While no new input comes, it checks this often whether the task has been retried.
constexpr int kRetryLookMs = 500;

termios cooked{};
std::atomic<bool> is_raw = false;

/// Returns false for /dev/null, and for the unreadable input that nohup leaves.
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
  Forwarder(Input input, Forwarding how) : input_(std::move(input)), how_(std::move(how)) {
    const sigset_t resized = set_of({SIGWINCH});
    if (how_.terminal) resizes_ = Fd(::signalfd(-1, &resized, SFD_CLOEXEC));
    // Keys that were typed at one attempt's prompts would mean something else to the next.
    if (how_.for_retries && !how_.terminal) prepare_for_retries();
  }

  void run() {
    // The window may have changed while the job waited.
    Result<bool> is_read = resizes_ ? input_.resize(window_size()) : true;
    while (is_read && *is_read) is_read = forward_next();
    if (is_read) return;
    tell("the input is cut off: " + is_read.error().message);
    how_.on_failure();
  }

 private:
  static Error read_error() {
    return {Error::Code::internal,
            fmt::format("cannot read standard input: {}", strerrordesc_np(errno))};
  }

  void prepare_for_retries() {
    struct stat info {};
    const off_t start = ::lseek(STDIN_FILENO, 0, SEEK_CUR);
    if (start >= 0 && ::fstat(STDIN_FILENO, &info) == 0 && S_ISREG(info.st_mode)) {
      input_.recall_from(
          [start](std::uint64_t offset) -> Result<std::string> {
            std::string bytes(kPieceBytes, '\0');
            const ssize_t got = ::pread(STDIN_FILENO, bytes.data(), bytes.size(),
                                        start + static_cast<off_t>(offset));
            if (got < 0) return read_error();
            bytes.resize(static_cast<std::size_t>(got));
            return bytes;
          },
          UINT64_MAX);
      return;
    }
    remembers_ = true;
    input_.recall_from(
        [this](std::uint64_t offset) -> Result<std::string> {
          return remembered_.substr(std::min<std::size_t>(offset, remembered_.size()), kPieceBytes);
        },
        kMaxRememberedBytes);
  }

  /// Returns whether the remote process may still read more.
  Result<bool> forward_next() {
    std::array<pollfd, 2> ready{{{closed_ ? -1 : STDIN_FILENO, POLLIN}, {resizes_.get(), POLLIN}}};
    if (::poll(ready.data(), ready.size(), remembered_.empty() ? -1 : kRetryLookMs) == 0)
      return input_.write({});
    if (signalfd_siginfo taken{};
        ready[1].revents != 0 && ::read(resizes_.get(), &taken, sizeof taken) > 0)
      return input_.resize(window_size());
    if (ready[0].revents == 0) return true;
    const ssize_t got = ::read(STDIN_FILENO, piece_.data(), piece_.size());
    if (got > 0) {
      const std::string_view bytes(piece_.data(), static_cast<std::size_t>(got));
      if (remembers_ && remembered_.size() < kMaxRememberedBytes) remembered_ += bytes;
      return input_.write(bytes);
    }
    const int error = got < 0 ? errno : 0;
    if (error == EINTR || error == EAGAIN) return true;
    // While this process is in the background, the terminal's input belongs to another.
    if (error == EIO && ::tcgetpgrp(STDIN_FILENO) > 0 && ::tcgetpgrp(STDIN_FILENO) != ::getpgrp()) {
      std::this_thread::sleep_for(kBackgroundPause);
      return true;
    }
    // A terminal that has hung up has no more to give.
    if (struct stat info{};
        error != 0 && (::fstat(STDIN_FILENO, &info) != 0 || !S_ISCHR(info.st_mode))) {
      errno = error;
      return read_error();
    }
    closed_ = true;
    if (resizes_) return input_.close();
    const auto closed = input_.close_for_good();
    return closed ? Result<bool>(false) : closed.error();
  }

  Input input_;
  Forwarding how_;
  bool remembers_ = false;
  std::string remembered_;
  Fd resizes_;
  bool closed_ = false;
  std::array<char, kPieceBytes> piece_{};
};

}  // namespace

void add_console(Flags& flags, ConsoleOptions& console) {
  const Flag terminal =
      flags.flag("-t,--pty", console.terminal, "Give it a terminal, as a shell or an editor needs");
  flags.flag("-n,--no-input", console.no_input, "Do not read standard input; it gets /dev/null")
      .excludes(terminal);
}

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

void forward_input(Input input, Forwarding how) {
  std::thread([input = std::move(input), how = std::move(how)]() mutable {
    Forwarder(std::move(input), std::move(how)).run();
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
