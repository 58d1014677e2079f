#include "devices/nvidia/smi_report.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <pugixml.hpp>

#include "base/amounts.hpp"
#include "base/text.hpp"

namespace berth::devices {
namespace {

using nvidia::kEveryInstance;

/// Only direct children count: a MIG instance repeats some of its card's elements.
std::string text_at(pugi::xml_node gpu, const char* path) {
  const std::string_view text = trim(gpu.first_element_by_path(path).text().get());
  return text == "N/A" ? "" : std::string(text);
}

/// The number in a value such as "15360 MiB" or "33.4 %".
template <class Number>
std::optional<Number> number_at(pugi::xml_node gpu, const char* path) {
  const std::string text = text_at(gpu, path);
  Number number{};
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc() ||
      !std::isfinite(number)) {
    return std::nullopt;
  }
  return number;
}

std::optional<std::int64_t> mib_at(pugi::xml_node node, const char* path) {
  const auto mib = number_at<std::int64_t>(node, path);
  return mib && *mib >= 0 && *mib <= kMaxBytes / kMiB ? mib : std::nullopt;
}

void read_memory(pugi::xml_node node, pb::FoundDevice& device) {
  if (const auto total = mib_at(node, "fb_memory_usage/total")) device.set_memory_mib(*total);
  if (const auto used = mib_at(node, "fb_memory_usage/used"))
    device.mutable_telemetry()->set_memory_used_mib(*used);
}

void read_usage(pugi::xml_node gpu, pb::FoundDevice& card) {
  if (const auto busy = number_at<double>(gpu, "utilization/gpu_util"))
    card.mutable_telemetry()->set_utilization_percent(*busy);
  if (const auto heat = number_at<double>(gpu, "temperature/gpu_temp"))
    card.mutable_telemetry()->set_temperature_celsius(*heat);
  for (const char* path :
       {"power_readings/power_draw", "gpu_power_readings/power_draw",
        "gpu_power_readings/instant_power_draw", "gpu_power_readings/average_power_draw"}) {
    if (const auto power = number_at<double>(gpu, path))
      card.mutable_telemetry()->set_power_watts(*power);
  }
}

/// Older drivers give a total under `double_bit`; newer ones a count for each kind of memory.
std::uint64_t uncorrected_errors(pugi::xml_node counts) {
  std::uint64_t sum = number_at<std::uint32_t>(counts, "double_bit/total").value_or(0);
  for (const auto count : counts.children()) {
    if (std::string_view(count.name()).find("uncorrectable") != std::string_view::npos)
      sum += number_at<std::uint32_t>(count, ".").value_or(0);
  }
  return sum;
}

nvidia::Recovery recovery_of(pugi::xml_node gpu) {
  using enum nvidia::Recovery;
  const std::string action = text_at(gpu, "gpu_recovery_action");
  if (action.ends_with("Reboot")) return reboot;
  if (action.ends_with("Reset") || text_at(gpu, "gpu_reset_status/reset_required") == "Yes" ||
      text_at(gpu, "gpu_reset_status/drain_and_reset_recommended") == "Yes") {
    return reset;
  }
  if (action.ends_with("P2P")) return drain_peers;
  // Any other text may be the error of a query that the driver lacks.
  return action.starts_with("Recover") ? other : none;
}

nvidia::Fabric fabric_of(pugi::xml_node fabric) {
  using enum nvidia::Fabric;
  const std::string state = text_at(fabric, "state");
  if (state == "In Progress" || state == "Not Started") return not_ready;
  if (state != "Completed") return well;
  const std::string status = text_at(fabric, "status");
  if (!status.empty() && !to_lower(status).ends_with("success")) return failed;
  return text_at(fabric, "health/summary") == "Unhealthy" ||
                 text_at(fabric, "health/route_unhealthy") == "True"
             ? unhealthy
             : well;
}

std::string trouble_of(pugi::xml_node gpu) {
  for (const char* path : {"fb_memory_usage/total", "temperature/gpu_temp", "utilization/gpu_util",
                           "product_name", "uuid"}) {
    const std::string text = text_at(gpu, path);
    if (text.starts_with("GPU is lost") || text.starts_with("GPU requires reset"))
      return "the card does not answer: " + text;
  }
  if (text_at(gpu, "fb_memory_usage/total") == "Unknown Error")
    return "the card does not answer: Unknown Error";
  const auto says_yes = [&](const char* path) { return text_at(gpu, path) == "Yes"; };
  const nvidia::MemoryState memory{
      .uncorrected_errors = uncorrected_errors(gpu.first_element_by_path("ecc_errors/volatile")),
      .retirement_pending = says_yes("retired_pages/pending_retirement") ||
                            says_yes("retired_pages/pending_blacklist"),
      .remapping_pending = says_yes("remapped_rows/remapped_row_pending"),
      .remapping_failed = says_yes("remapped_rows/remapped_row_failure")};
  return nvidia::describe({memory, recovery_of(gpu), fabric_of(gpu.child("fabric")),
                           text_at(gpu, "compute_mode") == "Prohibited"});
}

std::pair<std::uint32_t, std::uint32_t> instance_named_by(pugi::xml_node node) {
  return {number_at<std::uint32_t>(node, "gpu_instance_id").value_or(kEveryInstance),
          number_at<std::uint32_t>(node, "compute_instance_id").value_or(kEveryInstance)};
}

/// `owner` is the card, or one of its instances. A list that cannot be had is a word, such as N/A.
void read_holders(pugi::xml_node gpu, pugi::xml_node owner, pb::FoundDevice& device) {
  const auto processes = gpu.child("processes");
  device.set_holders_listed(!processes.empty() && trim(processes.text().get()).empty());
  if (device.holders_listed()) device.set_memory_limit(pb::MEMORY_LIMIT_WATCHED);
  for (const auto process : processes.children("process_info")) {
    const auto pid = number_at<std::int32_t>(process, "pid");
    if (!pid || instance_named_by(process) != instance_named_by(owner)) continue;
    auto& holder = *device.add_holders();
    holder.set_pid(*pid);
    holder.set_program(text_at(process, "process_name"));
    holder.set_harmless(text_at(process, "type").find('G') != std::string::npos);
  }
}

bool is_divided(pugi::xml_node gpu) {
  for (const auto part : gpu.child("mig_devices").children("mig_device")) {
    if (instance_named_by(part).first != kEveryInstance) return true;
  }
  return text_at(gpu, "mig_mode/current_mig") == "Enabled";
}

pb::FoundDevice parse_gpu(pugi::xml_node gpu, std::uint32_t index) {
  pb::FoundDevice card = nvidia::new_card(index);
  card.set_model(text_at(gpu, "product_name"));
  card.set_bus_id(text_at(gpu, "pci/pci_bus_id"));
  if (!is_plain_name(card.bus_id())) card.set_bus_id(gpu.attribute("id").value());
  if (const auto minor_number = number_at<std::uint32_t>(gpu, "minor_number"))
    card.set_minor_number(*minor_number);
  card.set_divided(is_divided(gpu));
  read_memory(gpu, card);
  const auto total = trim(gpu.first_element_by_path("fb_memory_usage/total").text().get());
  if (!card.divided() && (total == "N/A" || total == "Not Supported")) nvidia::mark_unified(card);
  card.set_whole_only(text_at(gpu, "compute_mode").starts_with("Exclusive"));
  read_usage(gpu, card);
  read_holders(gpu, gpu, card);
  card.set_reason(trouble_of(gpu));
  nvidia::finish_card(card, text_at(gpu, "uuid"), "nvidia-smi");
  return card;
}

}  // namespace

Expected<std::vector<pb::FoundDevice>> parse_smi_report(std::string_view xml) {
  pugi::xml_document document;
  if (const auto parsed = document.load_buffer(xml.data(), xml.size()); !parsed) {
    return fail("not the XML of 'nvidia-smi -x -q': {} at byte {}", parsed.description(),
                parsed.offset);
  }
  const auto log = document.child("nvidia_smi_log");
  if (!log) return fail("not the XML of 'nvidia-smi -x -q': it has no nvidia_smi_log element");
  std::vector<pb::FoundDevice> devices;
  for (const auto gpu : log.children("gpu")) {
    devices.push_back(parse_gpu(gpu, static_cast<std::uint32_t>(devices.size())));
  }
  return devices;
}

std::vector<nvidia::MigInstance> parse_smi_instances(std::string_view xml) {
  std::vector<nvidia::MigInstance> instances;
  pugi::xml_document document;
  if (!document.load_buffer(xml.data(), xml.size())) return instances;
  std::uint32_t card = 0;
  for (const auto gpu : document.child("nvidia_smi_log").children("gpu")) {
    std::uint32_t position = 0;
    for (const auto part : gpu.child("mig_devices").children("mig_device")) {
      nvidia::MigInstance instance{card,
                                   number_at<std::uint32_t>(part, "index").value_or(position)};
      ++position;
      std::tie(instance.gpu_instance, instance.compute_instance) = instance_named_by(part);
      if (std::max(instance.gpu_instance, instance.compute_instance) == kEveryInstance) continue;
      read_memory(part, instance.own);
      read_holders(gpu, part, instance.own);
      instance.own.set_reason(nvidia::describe(
          {{uncorrected_errors(part.first_element_by_path("ecc_error_count/volatile_count"))}}));
      instances.push_back(std::move(instance));
    }
    ++card;
  }
  return instances;
}

}  // namespace berth::devices
