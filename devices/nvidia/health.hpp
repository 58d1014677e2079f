#pragma once

// What the driver's states and events mean for a card, whether NVML or nvidia-smi has told them.

#include <cstdint>
#include <optional>
#include <string>

namespace berth::devices::nvidia {

struct MemoryState {
  std::uint64_t uncorrected_errors = 0;  ///< Since the last reset.
  bool retirement_pending = false;
  bool remapping_pending = false;
  bool remapping_failed = false;
};

/// What the driver wants done before the card is used again.
enum class Recovery : std::uint8_t { none, reset, reboot, drain_peers, other };

/// A card behind NVSwitches runs no CUDA until the fabric manager has registered it.
enum class Fabric : std::uint8_t { well, not_ready, failed, unhealthy };

struct Condition {
  MemoryState memory;
  Recovery recovery = Recovery::none;
  Fabric fabric = Fabric::well;  ///< Also for a card that has none.
  bool compute_prohibited = false;
};

/// Why such a card is unhealthy. Empty if it is not.
std::string describe(const Condition& condition);

struct Harm {
  std::string what;
  bool lasts = false;  ///< No wait mends it.
};

/// Says only that the recovery action has changed.
inline constexpr std::uint64_t kRecoveryChangedXid = 154;

/// Follows the immediate action in NVIDIA's XID catalogue. There is no harm where that is to ignore
/// the event or to restart the application.
std::optional<Harm> harm_of_xid(std::uint64_t xid);

Harm harm_of_double_bit_error();

}  // namespace berth::devices::nvidia
