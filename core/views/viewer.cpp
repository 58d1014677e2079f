#include "core/views/viewer.hpp"

#include <fmt/chrono.h>

namespace berth::views {

std::string local_time(std::int64_t wall_ms) {
  return wall_ms == 0 ? "" : fmt::format("{:%F %T}", fmt::localtime(wall_ms / 1000));
}

}  // namespace berth::views
