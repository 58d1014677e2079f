#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <string>

#include "core/amounts.hpp"

namespace berth::core {

/// Decides which task, if any, has used up the room on the disk of the tasks' folders.
class DiskFiller {
 public:
  /// Below this much free room, jobs' output waits.
  static constexpr std::int64_t kReserve = 64 * kMiB;
  /// Only what was written within this time counts.
  static constexpr Duration kWindow = std::chrono::minutes(1);

  void note_free(Duration now, std::int64_t bytes) {
    // Each sample is larger than those after it, so the first is the most in the window.
    while (!samples_.empty() && samples_.back().second <= bytes) samples_.pop_back();
    samples_.emplace_back(now, bytes);
    while (now - samples_.front().first > kWindow) samples_.pop_front();
  }

  /// `written` has the size of each task's recent files. A task is to blame only if it accounts for
  /// at least half of the room that has gone, so that none is stopped for what others have written.
  [[nodiscard]] std::optional<std::string> choose(
      const std::map<std::string, std::int64_t>& written) const {
    const auto most =
        std::ranges::max_element(written, {}, [](const auto& entry) { return entry.second; });
    if (most == written.end() || samples_.empty()) return std::nullopt;
    const std::int64_t gone = samples_.front().second - samples_.back().second;
    if (most->second < std::max(gone / 2, kReserve / 4)) return std::nullopt;
    return most->first;
  }

 private:
  std::deque<std::pair<Duration, std::int64_t>> samples_;
};

}  // namespace berth::core
