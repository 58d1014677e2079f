// Talks to running processes: their input, and those that `exec` adds to a task.

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "client/api/messages.hpp"
#include "client/api/session.hpp"

namespace berth {
namespace {

constexpr std::size_t kPieceBytes = 65536;
/// This is long enough for a restart of the scheduler, and short enough for someone at a keyboard.
constexpr Milliseconds kShortPatience = std::chrono::seconds(5);

}  // namespace

// ---- Input ----

/// It sends by offset, so a restart of a daemon loses and repeats nothing.
class Input::Sender {
 public:
  /// For a task, `target` has only the job, and attempt 0.
  Sender(Session session, pb::SendInput target)
      : session_(std::move(session)), next_(std::move(target)) {}

  void recall_from(Recall recall, std::uint64_t limit) {
    recall_ = std::move(recall);
    recall_limit_ = limit;
    placed_ = true;
  }

  Result<bool> write(std::string_view bytes) {
    if (next_.close()) return Error{Error::Code::invalid, "the input is closed"};
    // The answer to an empty write tells how much input the process has had.
    if (auto read = placed_ || bytes.empty() ? true : send({}); !read || !*read) return read;
    while (true) {
      auto read = send(bytes.substr(0, kPieceBytes));
      if (!read || !*read || bytes.size() <= kPieceBytes) return read;
      bytes.remove_prefix(kPieceBytes);
    }
  }

  Result<bool> resize(Window window) {
    *next_.mutable_window() = to_message(window);
    return send({});
  }

  Result<bool> close() {
    next_.set_close(true);
    return send({});
  }

  Result<> close_for_good() {
    for (auto read = close();; read = close()) {
      if (!read) return read.error();
      if (!*read || next_.session() != 0) return {};
      turn_to_next_attempt();
    }
  }

 private:
  void turn_to_next_attempt() {
    next_.mutable_container()->set_attempt(next_.container().attempt() + 1);
    next_.set_offset(0);
  }

  Result<bool> send(std::string_view piece) {
    if (next_.container().attempt() == 0) {
      const auto task =
          session_.wire().show(next_.container().job(), 0).and_then([](const pb::JobView& job) {
            return client::find_task(job, {}, {});
          });
      if (!task) return to_error(task.error());
      *next_.mutable_container() = *task;
    }
    while (true) {
      pb::SendInput request = next_;
      const bool is_behind = recall_ && next_.offset() < written_;
      if (is_behind) {
        const auto earlier = recall_(next_.offset());
        if (!earlier) return earlier.error();
        request.set_bytes(
            earlier->substr(0, std::min<std::uint64_t>(kPieceBytes, written_ - next_.offset())));
        if (request.bytes().empty()) return Error{Error::Code::invalid, "it has become shorter"};
        request.clear_close();
      } else {
        request.set_bytes(piece.data(), piece.size());
      }
      const std::uint64_t end = next_.offset() + request.bytes().size();
      request.set_repeatable(recall_ && end <= recall_limit_);
      const auto taken = session_.wire().send_input(std::move(request));
      if (!taken) return to_error(taken.error());
      if (taken->no_such_attempt() || (taken->ended() && next_.session() != 0)) return false;
      if (taken->ended()) {
        turn_to_next_attempt();
        continue;
      }
      next_.set_offset(std::max(end, taken->received()));
      placed_ = true;
      if (is_behind) continue;
      written_ = next_.offset();
      return true;
    }
  }

  Session session_;
  pb::SendInput next_;
  bool placed_ = false;
  std::uint64_t written_ = 0;
  Recall recall_;
  std::uint64_t recall_limit_ = 0;
};

Input::Input(std::unique_ptr<Sender> sender) : sender_(std::move(sender)) {}
Input::Input(Input&&) noexcept = default;
Input& Input::operator=(Input&&) noexcept = default;
Input::~Input() = default;

void Input::recall_from(Recall recall, std::uint64_t limit) {
  sender_->recall_from(std::move(recall), limit);
}

Result<bool> Input::write(std::string_view bytes) {
  return sender_->write(bytes);
}

Result<bool> Input::resize(Window window) {
  return sender_->resize(window);
}

Result<bool> Input::close() {
  return sender_->close();
}

Result<> Input::close_for_good() {
  return sender_->close_for_good();
}

Input Input::of_task(const Session& session, JobId job) {
  pb::SendInput target;
  target.mutable_container()->set_job(job);
  return Input(std::make_unique<Input::Sender>(session.another(), std::move(target)));
}

// ---- Process ----

struct Process::Handle {
  Handle(Session unused, const pb::Exec& exec) : origin(std::move(unused)) {
    *target.mutable_container() = exec.container();
    target.set_session(exec.session());
    *unread.mutable_container() = exec.container();
    unread.set_session(exec.session());
    unread.set_follow(true);
  }
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle() {
    if (!hung_up) static_cast<void>(hang_up());
  }

  [[nodiscard]] Result<> tell(pb::SendInput order) const {
    pb::Envelope request;
    order.MergeFrom(target);
    *request.mutable_send_input() = std::move(order);
    const auto reply = origin.another().await(request, kShortPatience);
    return reply ? Result<>() : Result<>(reply.error());
  }

  Result<> hang_up() {
    hung_up = true;
    pb::SendInput order;
    order.set_hang_up(true);
    return tell(std::move(order));
  }

  Session origin;  ///< It is only ever copied, which makes it safe to share.
  pb::SendInput target;
  pb::ReadOutput unread;
  std::atomic<bool> hung_up = false;
};

Process::Process(std::unique_ptr<Handle> handle) : handle_(std::move(handle)) {}
Process::Process(Process&&) noexcept = default;
Process& Process::operator=(Process&&) noexcept = default;
Process::~Process() = default;

Result<Process> Process::start(Session& session, JobId job, const ExecRequest& request) {
  auto exec = to_message(request);
  if (!exec) return exec.error();
  if (auto fits = check_size(*exec); !fits) return fits.error();
  const auto container = session.wire().running_attempt(job, request.group, request.task);
  if (!container) return to_error(container.error());
  *exec->mutable_container() = *container;
  exec->set_session(1 + ::arc4random_uniform(UINT32_MAX));
  if (const auto started = session.wire().exec(*exec); !started) return to_error(started.error());
  return Process(std::make_unique<Process::Handle>(session.another(), *exec));
}

Input Process::input() const {
  return Input(std::make_unique<Input::Sender>(handle_->origin.another(), handle_->target));
}

Result<std::optional<int>> Process::stream_output(const OutputTaker& take) {
  const auto end = read_output(handle_->origin.another().wire(), handle_->unread, take);
  if (!end && handle_->hung_up) return std::optional<int>();
  if (!end) return end.error();
  return end->exit_code;
}

Result<> Process::signal(int number) const {
  pb::SendInput order;
  order.set_signal(number);
  return handle_->tell(std::move(order));
}

Result<> Process::hang_up() const {
  return handle_->hang_up();
}

}  // namespace berth
