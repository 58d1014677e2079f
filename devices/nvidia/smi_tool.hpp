#pragma once

#include "devices/nvidia/survey.hpp"
#include "devices/plugin.hpp"
#include "devices/risky_calls.hpp"

namespace berth::devices::nvidia {

/// `configured` is the program, its folder or empty. The result is empty if there is none.
std::string find_smi(const std::string& configured);

/// From the output of `nvidia-smi -x -q` alone.
Expected<Survey> survey_report(std::string_view xml);

/// Asks nvidia-smi. A card that is lost or hangs spoils every answer that covers it, so then each
/// card is asked about alone. `memory_by_process` may be called beside the rest, from any thread.
class Smi {
 public:
  /// `roster` has the cards that are known. Those that are let go are copied, and not asked about.
  Expected<Survey> survey(const pb::Discover& request, std::span<const pb::FoundDevice> roster);

  /// Has the next survey ask about each card alone from the start.
  void expect_hang() { hang_expected_ = true; }

  /// Whether the last survey covered all cards at once. If not, `wiring` would fail or hang.
  [[nodiscard]] bool reaches_all_cards() const { return reaches_all_cards_; }

  /// Has no cards if the tool cannot tell.
  [[nodiscard]] static Wiring wiring(const pb::Discover& request);

  /// For a MIG instance, it lists the processes of the whole card.
  Expected<MemoryByProcess> memory_by_process(const pb::DeviceWork& work) const;

 private:
  Expected<Survey> survey_each(const pb::Discover& request,
                               std::span<const pb::FoundDevice> roster);

  mutable RiskyCalls calls_;
  bool hang_expected_ = false;
  bool reaches_all_cards_ = false;
};

}  // namespace berth::devices::nvidia
