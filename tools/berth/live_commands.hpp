#pragma once

// The commands that follow the cluster. Each returns the exit code.

#include <cstdint>
#include <string>

namespace berth::tools {

struct EventOptions {
  bool follow = false;
  std::string after = "0";
  bool json = false;
};

int print_events(std::uint64_t job, const EventOptions& options);

int show_top();

}  // namespace berth::tools
