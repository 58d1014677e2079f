#pragma once

#include "devices/plugin.hpp"

namespace berth::devices {

/// The devices that the node's configuration lists, stand-ins among them.
class StaticPlugin final : public Plugin {
 public:
  pb::Discovery discover(const pb::Discover& request) override;

  /// A stand-in FPGA needs no `program` command.
  [[nodiscard]] Expected<Command> prepare(const pb::DeviceWork& work) const override;
};

}  // namespace berth::devices
