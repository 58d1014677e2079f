#include "core/views/json.hpp"

#include <fmt/chrono.h>

#include "base/amounts.hpp"
#include "base/unicode.hpp"
#include "core/model/device_choice.hpp"
#include "core/model/users.hpp"

namespace berth::views {

std::string to_text(const Json& json, int indent) {
  return escape_unicode(json.dump(indent, ' ', false, Json::error_handler_t::replace));
}

Json amount_json(std::int64_t amount) {
  if (amount % kWhole == 0) return amount / kWhole;
  // Read back from the text, so that 0.3 prints as 0.3.
  return Json::parse(format_amount(amount));
}

Json uid_json(const pb::User& user) {
  return value_or_null(user.uid() != core::kNoUid, user.uid());
}

Json time_json(std::int64_t wall_ms) {
  if (wall_ms == 0) return {};
  return fmt::format("{:%FT%T}.{:03}Z", fmt::gmtime(wall_ms / 1000), wall_ms % 1000);
}

Json shares_json(const pb::Assignment& assignment) {
  Json devices = Json::array();
  for (const auto& device : assignment.devices()) {
    devices.push_back(
        {{"id", device.id()}, {"kind", device.kind()}, {"share", amount_json(device.share())}});
  }
  return devices;
}

Json device_json(const pb::Device& device) {
  Json paths = Json::array();
  for (const auto& file : device.files()) {
    if (!file.path().empty()) paths.push_back(file.path());
  }
  Json attributes = Json::object();
  for (const auto& attribute : device.attributes()) attributes[attribute.key()] = attribute.value();
  Json outside = Json::array();
  for (const auto& holder : device.holders()) {
    outside.push_back({{"pid", holder.pid()},
                       {"program", text_or_null(holder.program())},
                       {"harmless", holder.harmless()}});
  }
  return {
      {"id", device.id()},
      {"kind", device.kind()},
      {"model", text_or_null(device.model())},
      {"paths", paths},
      {"healthy", device.healthy()},
      {"reason", text_or_null(device.healthy() ? device.withheld() : device.reason())},
      {"stand_in", device.stand_in()},
      {"plugin", device.plugin()},
      {"index", value_or_null(device.has_index(), device.index())},
      {"minor", value_or_null(device.has_minor_number(), device.minor_number())},
      {"bus_id", text_or_null(device.bus_id())},
      {"memory_mib", value_or_null(device.has_memory_mib(), device.memory_mib())},
      {"utilization",
       value_or_null(device.has_utilization_percent(), device.utilization_percent())},
      {"memory_used_mib", value_or_null(device.has_memory_used_mib(), device.memory_used_mib())},
      {"temperature",
       value_or_null(device.has_temperature_celsius(), device.temperature_celsius())},
      {"power_watts", value_or_null(device.has_power_watts(), device.power_watts())},
      {"address", device.address().empty() ? device.id() : device.address()},
      {"numa_node", value_or_null(device.has_numa_node(), device.numa_node())},
      {"cpu_affinity", text_or_null(device.cpu_affinity())},
      {"parent", text_or_null(device.parent())},
      {"divided", device.divided()},
      {"programmable", device.programmable()},
      {"image", text_or_null(core::attribute_of(device, core::kBitstreamAttribute))},
      {"attributes", attributes},
      {"outside", outside}};
}

}  // namespace berth::views
