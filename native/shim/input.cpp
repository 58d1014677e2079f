#include "native/shim/input.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <cstdlib>

namespace berth::native {
namespace {

/// A client has one piece under way, and repeats add nothing.
constexpr std::size_t kMaxUnwrittenBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxUnanswered = 1024;
constexpr char kEndOfFile = '\004';

void resize(const Fd& terminal, const InputWish& wish) {
  const winsize size{wish.rows, wish.columns, 0, 0};
  if (wish.rows != 0) ::ioctl(terminal.get(), TIOCSWINSZ, &size);
}

}  // namespace

Expected<Input> Input::open(const InputWish& wish, uid_t owner) {
  Input input;
  if (wish.kind == InputWish::Kind::none) return input;
  input.terminal_ = wish.kind == InputWish::Kind::terminal;
  if (input.terminal_) {
    input.ours_ = Fd(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    if (input.ours_ && ::unlockpt(input.ours_.get()) == 0)
      input.theirs_ = Fd(::ioctl(input.ours_.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
    if (!input.theirs_) return cannot("make", "a terminal");
    resize(input.ours_, wish);
  } else {
    auto pipe = make_pipe();
    if (!pipe) return tl::unexpected(pipe.error());
    input.ours_ = std::move(pipe->write);
    input.theirs_ = std::move(pipe->read);
  }
  ::fcntl(input.ours_.get(), F_SETFL, O_NONBLOCK);
  // So that it can open /dev/stdin.
  if (::fchown(input.theirs_.get(), owner, static_cast<gid_t>(-1)) != 0)
    return cannot("hand over", "the input");
  return input;
}

void Input::hand_over() {
  if (!terminal_) theirs_ = Fd();
}

Expected<> Input::take(const Talk& talk) {
  if (!ours_ && !closing_ && !talk.bytes.empty()) return fail("it was started without input");
  if (talk.offset < 0 || (talk.offset > received_ && !talk.bytes.empty()))
    return fail("a part of the input is missing");
  if (unwritten_.size() > kMaxUnwrittenBytes || unanswered_.size() > kMaxUnanswered)
    return fail("too much input waits to be read");
  const auto known = static_cast<std::size_t>(std::max<std::int64_t>(0, received_ - talk.offset));
  if (known < talk.bytes.size() && !closing_) {
    unwritten_.append(talk.bytes, known);
    received_ += static_cast<std::int64_t>(talk.bytes.size() - known);
  }
  // The first ends a line that was begun.
  if (talk.close && !std::exchange(closing_, true) && terminal_) unwritten_.append(2, kEndOfFile);
  if (terminal_) resize(ours_, talk.input);
  unanswered_.push_back(talk.id);
  return {};
}

void Input::pump(std::vector<std::string>& answers) {
  if (!unwritten_.empty()) {
    const ssize_t written = ::write(ours_.get(), unwritten_.data(), unwritten_.size());
    if (written < 0 && errno == EAGAIN) return;
    unread_ = written < 0;
    unwritten_.erase(0, static_cast<std::size_t>(written));
    if (!unwritten_.empty()) return;
  }
  if (closing_ && !terminal_) ours_ = Fd();
  for (const auto id : std::exchange(unanswered_, {}))
    answers.push_back((unread_ ? "unread " : "taken ") + std::to_string(id) + ' ' +
                      std::to_string(received_));
}

void Input::abandon(std::vector<std::string>& answers) {
  unread_ = true;
  unwritten_.clear();
  pump(answers);
}

void Input::add_to(std::vector<pollfd>& polled) const {
  if (!unwritten_.empty()) polled.push_back({ours_.get(), POLLOUT, 0});
}

}  // namespace berth::native
