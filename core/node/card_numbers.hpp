#pragma once

#include <map>
#include <string>
#include <string_view>

#include "core/node/inventory.hpp"

namespace berth::core {

inline constexpr std::string_view kCudaVariable = "CUDA_VISIBLE_DEVICES";
inline constexpr std::string_view kRocmVariable = "ROCR_VISIBLE_DEVICES";

/// The number by which a vendor's runtime knows a card, and the variable that takes it.
struct CardNumber {
  std::string_view variable;
  std::size_t number = 0;
};

/// Numbers an isolated container's own cards, and gives them by id.
///
/// CUDA and ROCm count from 0 the cards that a process can open, and so the peers' cards too. CUDA
/// counts in the order of the PCI addresses if CUDA_DEVICE_ORDER says so, and ROCm in that of the
/// kernel's topology. A vendor's cards get no numbers unless the place of every one is certain,
/// which it is not with a MIG instance. Stand-ins get none, since no runtime counts them.
std::map<std::string, CardNumber> number_cards(const pb::Assignment& assignment,
                                               const Inventory& inventory);

}  // namespace berth::core
