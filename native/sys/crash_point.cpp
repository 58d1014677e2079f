#include "native/sys/crash_point.hpp"

#include <csignal>
#include <cstdlib>

namespace berth::native {

void crash_point(std::string_view step) {
  static const char* const chosen = std::getenv("BERTH_CRASH_AT");
  if (chosen != nullptr && step == chosen) std::raise(SIGKILL);
}

}  // namespace berth::native
