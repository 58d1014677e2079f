#include "devices/nvidia/smi_report.hpp"

#include <charconv>
#include <optional>
#include <pugixml.hpp>

#include "core/text.hpp"

namespace berth::devices {
namespace {

/// Only direct children count: a MIG instance repeats some of its card's elements.
std::string text_at(pugi::xml_node gpu, const char* path) {
  const std::string_view text = core::trim(gpu.first_element_by_path(path).text().get());
  return text == "N/A" ? "" : std::string(text);
}

/// The number in a value such as "15360 MiB" or "33.4 %".
template <class Number>
std::optional<Number> number_at(pugi::xml_node gpu, const char* path) {
  const std::string text = text_at(gpu, path);
  Number number{};
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) {
    return std::nullopt;
  }
  return number;
}

pb::Device parse_gpu(pugi::xml_node gpu, std::uint32_t index) {
  pb::Device device;
  device.set_kind("gpu");
  device.set_visible_variable("CUDA_VISIBLE_DEVICES");
  device.set_index(index);
  device.set_model(text_at(gpu, "product_name"));
  device.set_bus_id(text_at(gpu, "pci/pci_bus_id"));
  if (device.bus_id().empty()) device.set_bus_id(gpu.attribute("id").value());
  if (const auto memory = number_at<std::int64_t>(gpu, "fb_memory_usage/total")) {
    device.set_memory_mib(*memory);
  }
  if (const auto busy = number_at<double>(gpu, "utilization/gpu_util")) {
    device.set_utilization_percent(*busy);
  }
  if (const auto minor_number = number_at<std::uint32_t>(gpu, "minor_number")) {
    device.set_minor_number(*minor_number);
  } else {
    device.set_reason("nvidia-smi gives no minor number, so its device file is unknown");
  }
  const std::string uuid = text_at(gpu, "uuid");
  if (core::is_plain_name(uuid)) {
    device.set_id(uuid);
  } else {
    device.set_id(core::is_plain_name(device.bus_id()) ? device.bus_id()
                                                       : fmt::format("unidentified-{}", index));
    device.set_reason("nvidia-smi gives no UUID");
  }
  device.set_healthy(device.reason().empty());
  return device;
}

}  // namespace

core::Result<std::vector<pb::Device>> parse_smi_report(std::string_view xml) {
  pugi::xml_document document;
  if (const auto parsed = document.load_buffer(xml.data(), xml.size()); !parsed) {
    return core::fail("not the XML of 'nvidia-smi -x -q': {} at byte {}", parsed.description(),
                      parsed.offset);
  }
  const auto log = document.child("nvidia_smi_log");
  if (!log)
    return core::fail("not the XML of 'nvidia-smi -x -q': it has no nvidia_smi_log element");
  std::vector<pb::Device> devices;
  for (const auto gpu : log.children("gpu")) {
    devices.push_back(parse_gpu(gpu, static_cast<std::uint32_t>(devices.size())));
  }
  return devices;
}

}  // namespace berth::devices
