#pragma once

#include "devices/plugin.hpp"

namespace berth::devices {

/// The devices that the node's configuration lists, stand-ins among them.
class StaticPlugin final : public Plugin {
 public:
  pb::Discovery discover(const pb::Discover& request) override;
};

}  // namespace berth::devices
