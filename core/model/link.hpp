#pragma once

#include <cstdint>
#include <utility>

#include "core/model/step.hpp"

namespace berth::core {

inline constexpr Duration kHeartbeatInterval = std::chrono::seconds(2);
/// A peer that says nothing for this long is cut off, and has to connect anew.
inline constexpr Duration kSilenceLimit = std::chrono::seconds(10);

/// One end of one connection between a node and the scheduler. It turns messages that may be
/// lost, late or repeated into a stream that is delivered once and in order, or else breaks.
/// A break costs a new connection, on which the node sends its whole state again.
class Link {
 public:
  enum class Verdict : std::uint8_t { deliver, drop, broken };

  Link(ConnectionId connection, std::uint64_t epoch) : connection_(connection), epoch_(epoch) {}

  [[nodiscard]] ConnectionId connection() const { return connection_; }

  Send send(pb::Envelope envelope) {
    envelope.set_protocol(pb::PROTOCOL_CURRENT);
    envelope.set_epoch(epoch_);
    envelope.set_sequence(++sent_);
    return {connection_, std::move(envelope)};
  }

  Verdict receive(const pb::Envelope& envelope) {
    if (envelope.epoch() != epoch_ || envelope.sequence() <= received_) return Verdict::drop;
    if (envelope.sequence() != received_ + 1) return Verdict::broken;
    ++received_;
    return Verdict::deliver;
  }

 private:
  ConnectionId connection_;
  std::uint64_t epoch_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
};

}  // namespace berth::core
