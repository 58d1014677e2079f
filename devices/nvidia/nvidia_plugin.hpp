#pragma once

#include "devices/plugin.hpp"

namespace berth::devices {

/// NVIDIA GPUs, as `nvidia-smi -x -q` reports them.
class NvidiaPlugin final : public Plugin {
 public:
  /// Whether the driver is loaded or its tool is installed.
  static bool is_present();

  pb::Discovery discover(const pb::Discover& request) override;
};

}  // namespace berth::devices
