#include "devices/nvidia/health.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

namespace berth::devices::nvidia {
namespace {

constexpr std::array kRestartApplication{
    8,   11,  13,  25,  31,  32,  39,  40,  41,  60,  68,  69,  70,  71,  72,  75,
    76,  77,  80,  82,  83,  84,  85,  86,  88,  89,  94,  96,  97,  98,  99,  100,
    101, 102, 103, 104, 105, 126, 127, 128, 129, 130, 131, 132, 133, 134, 135, 139};
constexpr std::array kIgnore{14,  37,  38,  43,  44,  63,  66,  67,  92,  93, 106,
                             107, 108, 121, 137, 141, 152, 153, 157, 160, 161};
/// The clean-up after a killed program or after another XID, a change that a discovery reads for
/// itself, and news of the power smoothing.
constexpr std::array kInformative{45, 154, 162, 163, 164, 165};

constexpr std::string_view kReset = "reset the card";

struct KnownXid {
  std::uint64_t number;
  std::string_view meaning;
  std::string_view remedy;  ///< Empty where the catalogue's action depends on more than the number.
};

constexpr std::array<KnownXid, 19> kKnownXids{{
    {46, "the card has stopped processing", kReset},
    {48, "double-bit ECC error", kReset},
    {54, "auxiliary power is not connected", "check its cables"},
    {62, "internal microcontroller halt", kReset},
    {64, "memory could not be retired or remapped", kReset},
    {74, "NVLink error", ""},
    {79, "the card has fallen off the bus", "reboot the machine"},
    {95, "uncontained ECC error", kReset},
    {109, "a context switch timed out", kReset},
    {110, "security fault", kReset},
    {119, "the firmware does not answer", kReset},
    {120, "firmware error", kReset},
    {136, "link training has failed", kReset},
    {140, "unrecovered ECC error", kReset},
    {143, "the card could not be initialised", kReset},
    {151, "key rotation error", "reboot the virtual machine"},
    {155, "NVLink error, raised by software", kReset},
    {156, "a part of the card is being retired", kReset},
    {158, "fatal timeout", kReset},
}};

std::string describe(const MemoryState& memory) {
  if (memory.remapping_failed) return "a row remapping has failed; replace the card";
  if (memory.uncorrected_errors > 0)
    return fmt::format("uncorrected ECC errors: {}; {}", memory.uncorrected_errors, kReset);
  if (memory.remapping_pending) return fmt::format("a row remapping is pending; {}", kReset);
  if (memory.retirement_pending) return fmt::format("a page retirement is pending; {}", kReset);
  return {};
}

std::string describe(Recovery recovery) {
  switch (recovery) {
    case Recovery::none:
      break;
    case Recovery::reset:
      return "the driver asks for a reset of the card";
    case Recovery::reboot:
      return "the driver asks for a reboot";
    case Recovery::drain_peers:
      return "the driver asks that all traffic between the card and its peers end";
    case Recovery::other:
      return "the driver asks for a recovery action, which 'nvidia-smi -q' names";
  }
  return {};
}

std::string describe(Fabric fabric) {
  switch (fabric) {
    case Fabric::well:
      break;
    case Fabric::not_ready:
      return "its NVLink fabric is not ready; see that nvidia-fabricmanager runs";
    case Fabric::failed:
      return "it could not join its NVLink fabric; see the log of nvidia-fabricmanager";
    case Fabric::unhealthy:
      return "its NVLink fabric is unhealthy; 'nvidia-smi -q' has the details";
  }
  return {};
}

}  // namespace

std::string describe(const Condition& condition) {
  for (const auto& reason :
       {describe(condition.memory), describe(condition.recovery), describe(condition.fabric)}) {
    if (!reason.empty()) return reason;
  }
  return condition.compute_prohibited ? "its compute mode is Prohibited" : "";
}

std::optional<Harm> harm_of_xid(std::uint64_t xid) {
  const auto is_it = [&](int number) { return std::cmp_equal(number, xid); };
  if (std::ranges::any_of(kRestartApplication, is_it) || std::ranges::any_of(kIgnore, is_it) ||
      std::ranges::any_of(kInformative, is_it)) {
    return std::nullopt;
  }
  const auto* known = std::ranges::find(kKnownXids, xid, &KnownXid::number);
  if (known == kKnownXids.end()) return Harm{fmt::format("XID {}: see the kernel's log", xid)};
  if (known->remedy.empty()) return Harm{fmt::format("XID {}: {}", xid, known->meaning)};
  return Harm{fmt::format("XID {}: {}; {}", xid, known->meaning, known->remedy), true};
}

Harm harm_of_double_bit_error() {
  return {fmt::format("double-bit ECC error; {}", kReset), true};
}

}  // namespace berth::devices::nvidia
