#pragma once

#include <poll.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "native/container_files.hpp"

namespace berth::native {

struct StopRequest {
  std::int64_t serial = 0;
  int signal = 0;
  std::int64_t grace_ms = -1;
};

/// The shim's side of the control socket; container_files.hpp has the protocol. It never blocks,
/// so a frozen node manager cannot hold up the job.
class ControlSocket {
 public:
  explicit ControlSocket(const Manifest& manifest);

  void add_to(std::vector<pollfd>& polled) const;

  /// Accepts and reads whatever is ready.
  std::vector<StopRequest> serve();

  void announce(std::int64_t output_bytes, bool stuck);

  /// Tells the node that the container has ended. Returns whether the node has stored the result
  /// within `time_limit_ms`.
  bool hand_over_result(int time_limit_ms);

 private:
  struct Client {
    Fd fd;
    std::string unread;
    std::optional<std::int64_t> awaited_bytes;
    bool told_stuck = false;
    bool has_stored = false;

    void say(std::string_view line) const;
    /// Returns false once the other side has gone.
    bool read(std::vector<StopRequest>& stops);
  };

  std::string greeting_;
  std::vector<Client> clients_;
};

}  // namespace berth::native
