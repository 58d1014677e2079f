#pragma once

#include "devices/plugin.hpp"

namespace berth::devices {

/// AMD (Xilinx) cards under XRT, as `xrt-smi` or `xbutil` reports them.
class XrtPlugin final : public Plugin {
 public:
  /// Whether either tool is installed or a card's driver is loaded.
  static bool is_present();

  pb::Discovery discover(const pb::Discover& request) override;
  [[nodiscard]] Expected<Command> prepare(const pb::DeviceWork& work) const override;
  [[nodiscard]] Expected<> confirm_bitstream(const pb::DeviceWork& work, const Command& command,
                                             const native::CommandOutput& output) const override;
};

}  // namespace berth::devices
