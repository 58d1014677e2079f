#pragma once

// The known vendors' cards as the kernel shows them. No vendor's tool or library is involved, so
// looking neither fails nor hangs.

#include "devices/plugin.hpp"

namespace berth::devices {

/// The answer of a guard (see `core::kGuard`): what to deny of every known vendor, the files within
/// that which belong to no such card, and each card with all the files that its owner needs.
pb::Discovery find_known_cards(const pb::Discover& request);

/// Gives a device that was listed with no files those of the known card that its address names, by
/// UUID, PCI address or position. Its owner could otherwise not open the card.
void match_known_card(const pb::Discovery& known, pb::FoundDevice& device);

}  // namespace berth::devices
