#include "native/shim/input.hpp"

#include <sys/ioctl.h>

#include <algorithm>
#include <cstdlib>

namespace berth::native {
namespace {

/// A client sends one piece at a time, and a repeated piece adds nothing, so this is ample.
constexpr std::size_t kMaxUnwrittenBytes = std::size_t{1} << 20;
constexpr std::size_t kMaxUnanswered = 1024;
constexpr char kEndOfFile = '\004';

void resize(const Fd& terminal, const InputSpec& spec) {
  const winsize size{spec.rows, spec.columns, 0, 0};
  if (spec.rows != 0) ::ioctl(terminal.get(), TIOCSWINSZ, &size);
}

}  // namespace

Expected<Input> Input::open(const InputSpec& spec, uid_t owner) {
  Input input;
  if (spec.kind == InputSpec::Kind::none) return input;
  input.terminal_ = spec.kind == InputSpec::Kind::terminal;
  if (input.terminal_) {
    input.ours_ = Fd(::posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC));
    if (input.ours_ && ::unlockpt(input.ours_.get()) == 0)
      input.theirs_ = Fd(::ioctl(input.ours_.get(), TIOCGPTPEER, O_RDWR | O_NOCTTY | O_CLOEXEC));
    if (!input.theirs_) return cannot("make", "a terminal");
    resize(input.ours_, spec);
  } else {
    auto pipe = make_pipe();
    if (!pipe) return tl::unexpected(pipe.error());
    input.ours_ = std::move(pipe->write);
    input.theirs_ = std::move(pipe->read);
  }
  ::fcntl(input.ours_.get(), F_SETFL, O_NONBLOCK);
  // The job's user has to own it, or the process could not open /dev/stdin.
  if (::fchown(input.theirs_.get(), owner, static_cast<gid_t>(-1)) != 0)
    return cannot("hand over", "the input");
  return input;
}

void Input::hand_over() {
  if (!terminal_) theirs_ = Fd();
}

Expected<> Input::take(const SessionRequest& request) {
  if (!ours_ && !closing_ && !request.bytes.empty()) return fail("it was started without input");
  if (request.offset < 0 || (request.offset > received_ && !request.bytes.empty()))
    return fail("a part of the input is missing");
  if (unwritten_.size() > kMaxUnwrittenBytes || unanswered_.size() > kMaxUnanswered)
    return fail("too much input waits to be read");
  const auto known =
      static_cast<std::size_t>(std::max<std::int64_t>(0, received_ - request.offset));
  if (known < request.bytes.size() && !closing_) {
    unwritten_.append(request.bytes, known);
    received_ += static_cast<std::int64_t>(request.bytes.size() - known);
  }
  // A terminal gets two end-of-file characters, since the first may only end an unfinished line.
  if (request.close && !std::exchange(closing_, true) && terminal_)
    unwritten_.append(2, kEndOfFile);
  if (terminal_) resize(ours_, request.input);
  unanswered_.push_back(request.id);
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
