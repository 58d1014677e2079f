#include "tools/berth/output_copier.hpp"

#include <poll.h>

#include <cstring>
#include <mutex>

#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

/// Also waits on a descriptor that whoever shares it has made non-blocking.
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

tl::unexpected<client::Error> cannot_write() {
  return tl::unexpected(client::Error{
      pb::Failure::INTERNAL, fmt::format("cannot write the output: {}", strerrordesc_np(errno))});
}

void advance(pb::ReadOutput& request, const pb::Output& output) {
  request.set_stdout_offset(request.stdout_offset() + output.stdout_bytes().size());
  request.set_stderr_offset(request.stderr_offset() + output.stderr_bytes().size());
}

/// One of the two streams.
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

}  // namespace

client::Result<std::optional<int>> copy_session(client::Client& client, pb::ReadOutput request) {
  request.set_follow(true);
  while (true) {
    const auto output = client.read_output(request);
    if (!output) return tl::unexpected(output.error());
    if (!write_out(STDOUT_FILENO, output->stdout_bytes()) ||
        !write_out(STDERR_FILENO, output->stderr_bytes()))
      return errno == EPIPE ? client::Result<std::optional<int>>(kExitBrokenPipe) : cannot_write();
    if (output->ended() || output->no_such_attempt())
      return output->has_exit_code() ? std::optional(output->exit_code()) : std::nullopt;
    advance(request, *output);
  }
}

client::Result<Copied> copy_output(client::Client& client, pb::ContainerRef task, bool follow,
                                   const std::string& prefix) {
  Stream out(STDOUT_FILENO, prefix);
  Stream err(STDERR_FILENO, prefix);
  pb::ReadOutput request;
  request.set_follow(follow);
  auto& container = *request.mutable_container() = std::move(task);
  container.set_attempt(1);
  while (true) {
    const auto output = client.read_output(request);
    // One attempt's output may be out of reach, on a node that was lost, and the next one's not.
    const bool unreachable = !output && output.error().code == pb::Failure::OUTPUT_GONE;
    if (unreachable) {
      tell(fmt::format("task {}, attempt {}: {}", container.index(), container.attempt(),
                       output.error().message));
    } else if (!output) {
      return tl::unexpected(output.error());
    } else if (output->no_such_attempt()) {
      return Copied::all;
    } else if (const bool last = output->ended() || (!follow && !output->more());
               !out.write(output->stdout_bytes(), last) ||
               !err.write(output->stderr_bytes(), last)) {
      if (errno == EPIPE) return Copied::reader_gone;
      return cannot_write();
    }
    if (unreachable || output->ended()) {
      container.set_attempt(container.attempt() + 1);
      request.set_stdout_offset(0);
      request.set_stderr_offset(0);
    } else if (follow || output->more()) {
      advance(request, *output);
    } else {
      return Copied::all;
    }
  }
}

}  // namespace berth::tools
