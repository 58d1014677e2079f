#pragma once

#include "devices/plugin.hpp"

namespace berth::devices {

/// Devices of any kind, as an operator's program or a resources file of Spark lists them.
class ScriptPlugin final : public Plugin {
 public:
  pb::Discovery discover(const pb::Discover& request) override;
};

}  // namespace berth::devices
