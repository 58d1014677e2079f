#pragma once

#include "proto/wire.pb.h"

namespace berth::core {

/// Gives the device these readings in place of all that it had.
void show_telemetry(const pb::DeviceTelemetry& telemetry, pb::Device& device);

/// Does the same for each of a node's devices. One that `telemetry` leaves out has no readings.
void show_telemetry(const pb::NodeTelemetry& telemetry, pb::NodeStatus& status);

}  // namespace berth::core
