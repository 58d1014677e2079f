#include "tools/berth/jobs/output_copier.hpp"

#include <poll.h>

#include <cstring>
#include <mutex>
#include <utility>

#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

/// Writes all the bytes, even if another process that shares the descriptor has made it
/// non-blocking.
bool write_out(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(fd, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(written));
    } else if (errno == EAGAIN) {
      pollfd writable{fd, POLLOUT, 0};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

/// Writes to standard output or to standard error.
class Stream {
 public:
  Stream(int fd, std::string prefix) : fd_(fd), prefix_(std::move(prefix)) {}

  /// With `last`, an unfinished line is ended too.
  bool write(std::string_view bytes, bool last) {
    if (prefix_.empty()) return write_out(fd_, bytes);
    constexpr std::size_t kLongestLine = 65536;
    rest_ += bytes;
    if (!rest_.empty() && !rest_.ends_with('\n') &&
        (last || rest_.size() - (rest_.rfind('\n') + 1) > kLongestLine))
      rest_ += '\n';
    std::string lines;
    std::size_t from = 0;
    for (std::size_t end = 0; (end = rest_.find('\n', from)) != std::string::npos; from = end + 1)
      lines.append(prefix_).append(rest_, from, end + 1 - from);
    rest_.erase(0, from);
    static std::mutex writing;
    const std::scoped_lock turn(writing);
    return write_out(fd_, lines);
  }

 private:
  int fd_;
  std::string prefix_;
  std::string rest_;
};

/// Writes to both streams. It remembers the first failure, and writes nothing after that.
class Copier {
 public:
  explicit Copier(const std::string& prefix)
      : out_(STDOUT_FILENO, prefix), err_(STDERR_FILENO, prefix) {}

  bool write(std::string_view out, std::string_view err, bool last = false) {
    if (error_ == 0 && !(out_.write(out, last) && err_.write(err, last))) error_ = errno;
    return error_ == 0;
  }

  OutputTaker taker() {
    return [this](std::string_view out, std::string_view err) { return write(out, err); };
  }

  [[nodiscard]] Result<Copied> outcome() const {
    if (error_ == 0 || error_ == EPIPE) return error_ == 0 ? Copied::all : Copied::reader_gone;
    return Error{Error::Code::internal,
                 fmt::format("cannot write the output: {}", strerrordesc_np(error_))};
  }

 private:
  Stream out_;
  Stream err_;
  int error_ = 0;
};

}  // namespace

Result<Copied> copy_output(Client& client, JobId job, LogRequest task, const std::string& prefix) {
  Copier copier(prefix);
  bool incomplete = false;
  std::uint32_t unannounced = 0;
  const auto announce = [&] {
    if (const std::uint32_t attempt = std::exchange(unannounced, 0); attempt != 0)
      tell(fmt::format("job {} has started again from its beginning, as attempt {}", job, attempt));
  };
  task.after_attempt = [&](std::uint32_t attempt, const std::optional<Error>& loss) {
    announce();
    if (task.attached) unannounced = attempt + 1;
    copier.write({}, {}, true);
    incomplete = loss || (incomplete && !task.attached);
    if (loss)
      tell(fmt::format("task {}, attempt {}: {}", task.task.value_or(0), attempt, loss->message));
  };
  const auto read = client.stream_logs(job, task, [&](std::string_view out, std::string_view err) {
    announce();
    return copier.write(out, err);
  });
  if (!read && read.error().code != Error::Code::output_gone) return read.error();
  const auto copied = copier.outcome();
  return copied && *copied == Copied::all && incomplete ? Copied::incomplete : copied;
}

Result<std::optional<int>> copy_output(Process& process) {
  Copier copier({});
  auto exit_code = process.stream_output(copier.taker());
  const auto copied = copier.outcome();
  if (!copied) return copied.error();
  return *copied == Copied::all ? exit_code : std::optional(kExitBrokenPipe);
}

}  // namespace berth::tools
