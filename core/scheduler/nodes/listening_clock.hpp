#pragma once

#include <algorithm>
#include <chrono>
#include <optional>

#include "base/amounts.hpp"

namespace berth::core {

/// Turns readings of a monotonic clock into the scheduler's `Now::uptime`. A scheduler that is
/// stopped, or whose machine is suspended, hears nobody, so that time is not its nodes' silence.
class ListeningClock {
 public:
  /// A running scheduler takes a reading at least every second, so a longer gap is a pause.
  static constexpr Duration kLongestGap = std::chrono::seconds(2);

  /// The time since the first reading, with each gap counted up to `kLongestGap`.
  Duration uptime_at(Duration reading) {
    uptime_ += std::clamp(reading - last_.value_or(reading), Duration(0), kLongestGap);
    last_ = reading;
    return uptime_;
  }

 private:
  std::optional<Duration> last_;
  Duration uptime_{0};
};

}  // namespace berth::core
