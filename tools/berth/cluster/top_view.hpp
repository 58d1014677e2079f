#pragma once

// What `berth top` shows, apart from the terminal.

#include "client/include/berth/client.hpp"

namespace berth::tools {

/// As much of the cluster as a window can show.
struct TopSnapshot {
  std::string address;
  Time at;
  Overview overview;
  NodePage page;
  std::vector<JobInfo> jobs;
  std::string trouble;  ///< Why the rest is out of date, if it is.
};

struct TopWindow {
  std::size_t rows = 0;
  std::size_t columns = 0;
  bool has_keys = false;
  /// A row for each device, or else for each node. Nothing: the former if all of them fit.
  std::optional<bool> by_device;
};

struct TopFrame {
  enum class Tone : std::uint8_t { plain, heading, waiting, trouble };

  struct Line {
    std::string text;  ///< Free of control characters.
    Tone tone = Tone::plain;
  };

  std::vector<Line> lines;
  bool by_device = false;
  std::string next_page;  ///< The last node shown, if more follow.
};

TopFrame draw_top(const TopSnapshot& snapshot, const TopWindow& window);

}  // namespace berth::tools
