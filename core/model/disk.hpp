#pragma once

#include <cstdint>

namespace berth::core {

/// The state of the disk under a daemon's store.
enum class Disk : std::uint8_t {
  ok,
  low,         ///< New work is refused, which keeps what room is left for results and cancels.
  unwritable,  ///< The store is open only for reading, until the daemon starts again.
};

}  // namespace berth::core
