#pragma once

#include <chrono>
#include <map>

#include "devices/plugin.hpp"

namespace berth::devices {

/// Intel FPGA cards, as `aocl diagnose` reports them or as the operator lists them.
class IntelFpgaPlugin final : public Plugin {
 public:
  /// Whether `aocl` is installed or a board's driver is loaded.
  static bool is_present();

  pb::Discovery discover(const pb::Discover& request) override;
  [[nodiscard]] Expected<Command> prepare(const pb::DeviceWork& work) const override;
  [[nodiscard]] Expected<> confirm_bitstream(const pb::DeviceWork& work, const Command& command,
                                             const native::CommandOutput& output) const override;
  [[nodiscard]] std::unique_lock<std::mutex> lock_for_programming() const override;

 private:
  using Cards = std::vector<pb::FoundDevice>;

  Expected<Cards> attached_cards(const std::string& aocl, const pb::Discover& request,
                                 pb::Discovery& found);
  void recall_addresses(const pb::Discover& request, Cards& cards);
  Cards last_report();

  /// One `aocl` at a time, since each makes cards busy and so renumbers them for another.
  mutable std::mutex aocl_mutex_;
  /// Under that mutex. Until then a card that was programmed counts as assigned, since its job is
  /// about to start.
  mutable std::chrono::steady_clock::time_point starting_until_;
  Cards last_cards_;
  std::map<std::string, std::string> addresses_;  // By physical name.
};

}  // namespace berth::devices
