// `berth top`: asks the scheduler from one thread, and serves the terminal from another, so that
// keys and signals work whatever the scheduler does.

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <termios.h>

#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "native/sys/files.hpp"
#include "tools/berth/cluster/top_view.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::chrono::seconds kInterval(1);
/// An answer that takes longer makes the view say that it is out of date.
constexpr std::chrono::seconds kStaleAfter(4);
/// Bounds the work of one refresh, in any window.
constexpr std::uint32_t kMaxRows = 200;
constexpr TopWindow kWithoutTerminal{100, 200};
constexpr int kSignalCodeBase = 128;

Time now() {
  return std::chrono::floor<Milliseconds>(std::chrono::system_clock::now());
}

struct PageRequest {
  std::string after;
  std::size_t rows = 0;

  bool operator==(const PageRequest&) const = default;
};

Result<TopSnapshot> take_snapshot(Client& client, const PageRequest& wanted) {
  const auto overview = client.overview();
  if (!overview) return overview.error();
  auto page = client.nodes(static_cast<std::uint32_t>(wanted.rows), wanted.after);
  if (!page) return page.error();
  auto jobs = client.jobs(wanted.rows);
  if (!jobs) return jobs.error();
  return TopSnapshot{client.address(), now(), *overview, std::move(*page), std::move(*jobs)};
}

/// Asks the scheduler for a new snapshot every second, and at once when another page is wanted.
class Poller {
 public:
  Poller(PageRequest wanted, TopSnapshot first)
      : wanted_(std::move(wanted)), latest_(std::move(first)) {}

  /// Returns a descriptor that is readable when there is a new snapshot.
  [[nodiscard]] int news() const { return news_.get(); }

  TopSnapshot latest() {
    eventfd_t count = 0;
    ::eventfd_read(news_.get(), &count);
    const std::scoped_lock lock(mutex_);
    return latest_;
  }

  void want(PageRequest wanted) {
    const std::scoped_lock lock(mutex_);
    wanted_ = std::move(wanted);
    changed_.notify_one();
  }

  [[noreturn]] void run(Client client) {
    std::unique_lock lock(mutex_);
    for (PageRequest asked = wanted_;;) {
      changed_.wait_for(lock, kInterval, [&] { return wanted_ != asked; });
      asked = wanted_;
      lock.unlock();
      auto snapshot = take_snapshot(client, asked);
      lock.lock();
      if (snapshot) {
        latest_ = std::move(*snapshot);
      } else {
        latest_.trouble = snapshot.error().message;
      }
      ::eventfd_write(news_.get(), 1);
    }
  }

 private:
  Fd news_{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  std::mutex mutex_;
  std::condition_variable changed_;
  PageRequest wanted_;
  TopSnapshot latest_;
};

/// The terminal's second screen, with keys that come at once and are not echoed.
class Screen {
 public:
  Screen() : has_keys_(::tcgetattr(STDIN_FILENO, &before_) == 0) {
    termios keys = before_;
    keys.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    keys.c_cc[VMIN] = 1;
    keys.c_cc[VTIME] = 0;
    if (has_keys_) ::tcsetattr(STDIN_FILENO, TCSADRAIN, &keys);
    // Hide the cursor, and turn off wrapping, since some characters are wider than they count.
    write("\033[?1049h\033[?25l\033[?7l");
  }
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen() {
    write("\033[?7h\033[?25h\033[?1049l");
    if (has_keys_) ::tcsetattr(STDIN_FILENO, TCSAFLUSH, &before_);
  }

  [[nodiscard]] bool has_keys() const { return has_keys_; }

  static void show(const TopFrame& frame, const TopWindow& window) {
    std::string text;
    for (std::size_t row = 0; row < frame.lines.size(); ++row) {
      const TopFrame::Line& line = frame.lines[row];
      text += fmt::format("\033[{};1H\033[K\033[{}m{:{}}\033[m", row + 1, style_of(line.tone),
                          line.text, line.tone == Tone::heading ? window.columns : 1);
    }
    if (frame.lines.size() < window.rows)
      text += fmt::format("\033[{};1H\033[J", frame.lines.size() + 1);
    write(text);
  }

 private:
  using Tone = TopFrame::Tone;

  static std::string_view style_of(Tone tone) {
    const char* no_colour = std::getenv("NO_COLOR");
    if (tone == Tone::heading) return "7";
    if (tone == Tone::plain || (no_colour != nullptr && *no_colour != '\0')) return "";
    return tone == Tone::waiting ? "33" : "31";
  }

  static void write(std::string_view text) {
    print(text);
    std::fflush(stdout);
  }

  termios before_{};
  bool has_keys_;
};

TopWindow terminal_window() {
  winsize size{};
  ::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size);
  return {size.ws_row == 0 ? 24U : std::min<std::uint32_t>(size.ws_row, kMaxRows),
          size.ws_col == 0 ? 80U : size.ws_col};
}

/// Blocks the signals, for later threads too, and returns a descriptor that reads them. A signal
/// that is ignored, as under nohup, stays ignored.
Fd take_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int signal : {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGTSTP, SIGWINCH}) {
    struct sigaction action {};
    ::sigaction(signal, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&signals, signal);
  }
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return Fd(::signalfd(-1, &signals, SFD_CLOEXEC));
}

class LiveView {
 public:
  LiveView(Client client, const PageRequest& wanted, TopSnapshot first)
      : poller_(std::make_shared<Poller>(wanted, std::move(first))) {
    // It is not joined, since it may wait for a scheduler that does not answer.
    std::thread(&Poller::run, poller_, std::move(client)).detach();
  }

  int run() {
    std::optional<int> exit_code;
    while (!exit_code) {
      const bool has_keys = screen_ && screen_->has_keys();
      redraw(has_keys);
      std::array<pollfd, 3> ready{{{signals_.get(), POLLIN},
                                   {has_keys ? STDIN_FILENO : -1, POLLIN},
                                   {poller_->news(), POLLIN}}};
      ::poll(ready.data(), ready.size(), static_cast<int>(Milliseconds(2 * kInterval).count()));
      if (std::ferror(stdout) != 0) return kExitFailure;
      if (ready[0].revents != 0) {
        exit_code = on_signal();
      } else if (ready[1].revents != 0) {
        exit_code = on_key();
      }
    }
    return *exit_code;
  }

 private:
  void redraw(bool has_keys) {
    TopSnapshot snapshot = poller_->latest();
    if (snapshot.trouble.empty() && now() - snapshot.at > kStaleAfter)
      snapshot.trouble = "the scheduler has not answered";
    if (snapshot.page.nodes.empty()) pages_.resize(1);
    TopWindow window = terminal_window();
    window.has_keys = has_keys;
    window.by_device = by_device_;
    poller_->want({pages_.back(), window.rows});
    frame_ = draw_top(snapshot, window);
    Screen::show(frame_, window);
  }

  std::optional<int> on_signal() {
    signalfd_siginfo taken{};
    if (::read(signals_.get(), &taken, sizeof taken) <= 0 || taken.ssi_signo == SIGWINCH) return {};
    if (taken.ssi_signo != SIGTSTP) return kSignalCodeBase + static_cast<int>(taken.ssi_signo);
    screen_.reset();
    ::raise(SIGSTOP);
    screen_.emplace();
    return {};
  }

  std::optional<int> on_key() {
    char key = 0;
    if (::read(STDIN_FILENO, &key, 1) <= 0 || key == 'q' || key == 'Q') return 0;
    if (key == 'd') by_device_ = !frame_.by_device;
    if ((key == 'n' || key == ' ') && frame_.next_page > pages_.back())
      pages_.push_back(frame_.next_page);
    if (key == 'p' && pages_.size() > 1) pages_.pop_back();
    return {};
  }

  Fd signals_ = take_signals();
  std::optional<Screen> screen_{std::in_place};
  std::shared_ptr<Poller> poller_;
  std::vector<std::string> pages_{""};  ///< The name that each begins after, up to the one shown.
  std::optional<bool> by_device_;
  TopFrame frame_;
};

int show_top() {
  auto client = Client::connect({.patience = Milliseconds(0)});
  if (!client) return complain(client.error().message);
  const char* terminal = std::getenv("TERM");
  const bool live =
      ::isatty(STDOUT_FILENO) != 0 && (terminal == nullptr || std::string_view(terminal) != "dumb");
  const PageRequest wanted{"", (live ? terminal_window() : kWithoutTerminal).rows};
  auto first = take_snapshot(*client, wanted);
  if (!first) return complain(first.error().message);
  if (live) {
    const int exit_code = LiveView(std::move(*client), wanted, std::move(*first)).run();
    // The libraries' destructors must not run while the other thread may still use them.
    std::_Exit(exit_code);
  }
  for (const auto& line : draw_top(*first, kWithoutTerminal).lines) print(line.text + '\n');
  return 0;
}

int top(Flags& flags) {
  return flags.then(show_top);
}

}  // namespace

extern const Command kTopCommand{
    "top", "Watch the devices and the queue",
    "  berth top\n  berth top | cat    (one frame)\n\n"
    "Keys: q quits, d switches between devices and nodes, n and p turn the page.\n"
    "EACH is what each task needs; RUN and DONE count the tasks of an array or a pool.",
    top};

}  // namespace berth::tools
