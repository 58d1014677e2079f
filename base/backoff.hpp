#pragma once

#include <algorithm>

namespace berth {

/// Pauses between tries, which double from `first` up to `longest`.
template <class Pause>
struct Backoff {
  Pause first;
  Pause longest;

  /// The pause that follows `last`. After a pause of zero, that is `first`.
  [[nodiscard]] constexpr Pause after(Pause last) const {
    return std::clamp<Pause>(2 * last, first, longest);
  }
};

}  // namespace berth
