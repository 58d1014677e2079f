#include "core/node/device_forms.hpp"

namespace berth::core {
namespace {

/// Copies the fields that all three forms have.
template <class To>
To copy_description(const auto& from) {
  To to;
  to.set_id(from.id());
  to.set_kind(from.kind());
  to.set_model(from.model());
  *to.mutable_files() = from.files();
  to.set_healthy(from.healthy());
  to.set_reason(from.reason());
  to.set_stand_in(from.stand_in());
  to.set_visible_variable(from.visible_variable());
  if (from.has_index()) to.set_index(from.index());
  if (from.has_minor_number()) to.set_minor_number(from.minor_number());
  if (from.has_memory_mib()) to.set_memory_mib(from.memory_mib());
  to.set_bus_id(from.bus_id());
  to.set_plugin(from.plugin());
  to.set_withheld(from.withheld());
  to.set_address(from.address());
  *to.mutable_attributes() = from.attributes();
  if (from.has_numa_node()) to.set_numa_node(from.numa_node());
  to.set_cpu_affinity(from.cpu_affinity());
  to.set_parent(from.parent());
  to.set_divided(from.divided());
  to.set_single_only(from.single_only());
  to.set_programmable(from.programmable());
  to.set_needs_prepare(from.needs_prepare());
  to.set_whole_only(from.whole_only());
  to.set_memory_limit(from.memory_limit());
  to.set_memory_limit_reason(from.memory_limit_reason());
  to.set_let_go(from.let_go());
  return to;
}

/// Copies the fields that FoundDevice and KnownDevice have.
template <class To>
To copy_findings(const auto& from) {
  auto to = copy_description<To>(from);
  to.set_excluded(from.excluded());
  to.set_needs_clean_up(from.needs_clean_up());
  return to;
}

}  // namespace

pb::KnownDevice known_device(const pb::FoundDevice& found) {
  return copy_findings<pb::KnownDevice>(found);
}

pb::FoundDevice found_device(const pb::KnownDevice& known) {
  return copy_findings<pb::FoundDevice>(known);
}

pb::PluginRecord plugin_record(const pb::Discovery& found) {
  pb::PluginRecord record;
  record.set_plugin(found.plugin());
  for (const auto& device : found.devices()) *record.add_devices() = known_device(device);
  *record.mutable_exclusive_majors() = found.exclusive_majors();
  *record.mutable_shared_nodes() = found.shared_nodes();
  *record.mutable_forbidden_files() = found.forbidden_files();
  *record.mutable_warnings() = found.warnings();
  if (found.has_topology()) *record.mutable_topology() = found.topology();
  record.set_error(found.error());
  return record;
}

pb::Device shown_device(const pb::KnownDevice& known) {
  auto shown = copy_description<pb::Device>(known);
  shown.set_needs_release(known.needs_clean_up());
  return shown;
}

void mark_gone(pb::KnownDevice& device, std::string why) {
  device.clear_files();
  device.set_healthy(false);
  device.set_excluded(true);
  device.set_gone(true);
  device.set_let_go(false);
  device.set_reason(why);
  device.set_withheld(std::move(why));
}

bool is_placeholder(const pb::KnownDevice& device) {
  return device.id().starts_with(kUnidentifiedCard) ||
         device.id().starts_with(kUnreadableKfdNode) ||
         (device.plugin() == "nvidia" && device.id() == device.bus_id());
}

}  // namespace berth::core
