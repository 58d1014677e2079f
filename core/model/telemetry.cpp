#include "core/model/telemetry.hpp"

namespace berth::core {

void show_telemetry(const pb::DeviceTelemetry& telemetry, pb::Device& device) {
  device.clear_utilization_percent();
  device.clear_memory_used_mib();
  device.clear_temperature_celsius();
  device.clear_power_watts();
  if (telemetry.has_utilization_percent())
    device.set_utilization_percent(telemetry.utilization_percent());
  if (telemetry.has_memory_used_mib()) device.set_memory_used_mib(telemetry.memory_used_mib());
  if (telemetry.has_temperature_celsius())
    device.set_temperature_celsius(telemetry.temperature_celsius());
  if (telemetry.has_power_watts()) device.set_power_watts(telemetry.power_watts());
  *device.mutable_holders() = telemetry.outsiders();
  device.set_holders_listed(telemetry.outsiders_from_driver());
}

void show_telemetry(const pb::NodeTelemetry& telemetry, pb::NodeStatus& status) {
  for (pb::Device& device : *status.mutable_devices()) {
    const auto found = telemetry.devices().find(device.id());
    const bool has_readings = found != telemetry.devices().end();
    show_telemetry(has_readings ? found->second : pb::DeviceTelemetry::default_instance(), device);
  }
}

}  // namespace berth::core
