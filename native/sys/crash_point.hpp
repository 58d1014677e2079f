#pragma once

#include <string_view>

namespace berth::native {

/// Kills this process as `kill -9` would if the variable BERTH_CRASH_AT names `step`. It lets
/// tests crash a real daemon between any two of its steps.
void crash_point(std::string_view step);

}  // namespace berth::native
