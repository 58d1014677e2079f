#pragma once

#include <poll.h>

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "native/container/container_files.hpp"

namespace berth::native {

struct StopRequest {
  std::int64_t serial = 0;
  int signal = 0;
  std::int64_t grace_ms = -1;
};

/// How much of each stream a session's attached reader has. Session 0 is the job.
struct Delivery {
  std::uint32_t session = 0;
  std::array<std::int64_t, 2> offsets{};
};

struct Requests {
  std::vector<Delivery> deliveries;
  bool detach = false;
  std::vector<StopRequest> stops;
  std::vector<SessionRequest> session_requests;
};

/// The shim's side of the control socket; container_files.hpp has the protocol. It never blocks,
/// so a frozen node manager cannot hold up the job.
class ControlSocket {
 public:
  explicit ControlSocket(const Manifest& manifest);

  void add_to(std::vector<pollfd>& polled) const;

  /// Accepts and reads whatever is ready.
  Requests serve();

  /// Sends the lines on the latest connection, which is the running node manager's.
  void tell(const std::vector<std::string>& lines) const;

  /// Whether a session, or with 0 the job, has more to read than so many bytes.
  using HasNews = std::function<bool(std::uint32_t session, std::int64_t bytes)>;
  void announce(const HasNews& has_news, bool stuck, bool waits_for_disk);

  /// Tells the node that the container has ended. Returns whether the node has stored the result
  /// within `time_limit_ms`.
  bool hand_over_result(int time_limit_ms);

 private:
  struct Client {
    Fd fd;
    std::string unread;
    std::map<std::uint32_t, std::int64_t> awaited_bytes;  // The key is the session.
    bool told_stuck = false;
    bool told_disk_full = false;
    bool has_stored = false;

    void say(std::string_view line) const;
    /// Returns false once the other side has gone.
    bool read(Requests& requests);
    void await(std::int64_t session, std::int64_t bytes);
  };

  std::string greeting_;
  std::vector<Client> clients_;
};

}  // namespace berth::native
