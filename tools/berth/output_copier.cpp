#include "tools/berth/output_copier.hpp"

#include <poll.h>

#include <cstring>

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

}  // namespace

client::Result<Copied> copy_output(client::Client& client, pb::ContainerRef task, bool follow) {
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
    } else if (!write_out(STDOUT_FILENO, output->stdout_bytes()) ||
               !write_out(STDERR_FILENO, output->stderr_bytes())) {
      if (errno == EPIPE) return Copied::reader_gone;
      return tl::unexpected(
          client::Error{pb::Failure::INTERNAL,
                        fmt::format("cannot write the output: {}", strerrordesc_np(errno))});
    }
    if (unreachable || output->ended()) {
      container.set_attempt(container.attempt() + 1);
      request.set_stdout_offset(0);
      request.set_stderr_offset(0);
    } else if (follow || output->more()) {
      request.set_stdout_offset(request.stdout_offset() + output->stdout_bytes().size());
      request.set_stderr_offset(request.stderr_offset() + output->stderr_bytes().size());
    } else {
      return Copied::all;
    }
  }
}

}  // namespace berth::tools
