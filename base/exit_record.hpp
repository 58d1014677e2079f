#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace berth {

/// How a container ended, as its shim saw it. The shim writes it to the container's `exit` file,
/// and core/node/container_result.hpp turns it into the result that users see.
struct ExitRecord {
  enum class Cause : std::uint8_t {
    unknown,
    exited,
    stopped,
    timed_out,
    out_of_memory,
    start_failed,
    refused  ///< It did not start, for a cause that lies with the node.
  };

  Cause cause = Cause::unknown;
  /// It is 128 + N after signal N. A shim that has taken over from another cannot learn it.
  std::optional<int> code;
  int signal = 0;
  std::string message;  ///< This says why the job did not start.
  std::int64_t ended_wall_ms = 0;
  std::string container;           ///< It is empty if the shim started no job.
  std::string killed;              ///< These are the names of the processes that the shim killed.
  bool left_behind = false;        ///< They had outlasted a main process that ended by itself.
  bool ran_out_of_memory = false;  ///< It is also set if the job was being stopped by then.
  std::int64_t output_bytes = 0;   ///< This is the length of both streams together.
  /// It ran out of memory without reaching its own limit, so something larger than it ran out.
  bool below_memory_limit = false;
};

}  // namespace berth
