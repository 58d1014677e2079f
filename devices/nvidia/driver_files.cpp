#include "devices/nvidia/driver_files.hpp"

#include <algorithm>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "devices/device_file.hpp"
#include "devices/nvidia/tables.hpp"
#include "devices/vendor_tool.hpp"
#include "native/sys/device_holders.hpp"

namespace berth::devices::nvidia {
namespace {

using Minors = std::map<std::string, std::uint32_t>;

constexpr std::uint32_t kNvidiaMajor = 195;
constexpr std::uint32_t kControlMinor = 255;
constexpr std::uint32_t kModesetMinor = 254;

std::string in_dev(const pb::Discover& request, std::string_view name) {
  return native::join(or_default(request.folders().dev(), "/dev"), name);
}

std::string in_proc(const pb::Discover& request, std::string_view name) {
  return native::join(or_default(request.folders().proc(), "/proc"), name);
}

std::string text_of(const std::string& file) {
  return std::string(trim(native::read_file(file).value_or("")));
}

std::optional<std::uint32_t> capability_major(const pb::Discover& request) {
  const std::string folder = in_dev(request, "nvidia-caps");
  for (const auto& name : native::list_folder(folder)) {
    if (const auto number = native::device_number_at(native::join(folder, name)))
      return number->major_number;
  }
  return parse_major(text_of(in_proc(request, "devices")), "nvidia-caps");
}

/// CUDA makes some device files on first use through a setuid helper, which a job may not run.
void provide(const pb::Discover& request, const std::string& file, Command arguments) {
  if (!request.folders().dev().empty() || native::exists(file)) return;
  arguments.insert(arguments.begin(), find_tool("nvidia-modprobe"));
  if (!arguments[0].empty()) run_tool(std::move(arguments), request);
}

void add_card_file(const pb::Discover& request, pb::FoundDevice& device) {
  if (!device.has_minor_number()) return;
  auto& file = *device.add_files();
  file.set_path(in_dev(request, fmt::format("nvidia{}", device.minor_number())));
  file.set_shared(!device.parent().empty());
}

/// `part` is "giG" or "giG/ciC".
void add_capability(const pb::Discover& request, const Minors& minors, const std::string& part,
                    bool shared, pb::FoundDevice& device) {
  const std::string name = fmt::format("gpu{}/{}/access", device.minor_number(), part);
  const auto known = minors.find(name);
  if (known == minors.end()) {
    if (device.reason().empty()) device.set_reason("the driver's mig-minors does not list " + name);
    return;
  }
  auto& file = *device.add_files();
  file.set_path(in_dev(request, fmt::format("nvidia-caps/nvidia-cap{}", known->second)));
  file.set_shared(shared);
  provide(request, file.path(),
          {"-f", in_proc(request, fmt::format("driver/nvidia/capabilities/gpu{}/mig/{}/access",
                                              device.minor_number(), part))});
}

void add_capabilities(const pb::Discover& request, const Minors& minors, const Survey& survey,
                      const MigInstance& instance, pb::FoundDevice& device) {
  const auto sharers = std::ranges::count_if(survey.instances, [&](const MigInstance& other) {
    return other.card == instance.card && other.gpu_instance == instance.gpu_instance;
  });
  const std::string part = fmt::format("gi{}", instance.gpu_instance);
  add_capability(request, minors, part, sharers > 1, device);
  add_capability(request, minors, fmt::format("{}/ci{}", part, instance.compute_instance), false,
                 device);
}

/// What is wrong with the card says more than that its file has gone with it.
void check_files_too(pb::FoundDevice& device) {
  const std::string reason = device.reason();
  check_files(device);
  if (!reason.empty()) device.set_reason(reason);
}

}  // namespace

void add_driver_nodes(const pb::Discover& request, pb::Discovery& found) {
  const auto control = native::device_number_at(in_dev(request, "nvidiactl"));
  const auto major_number = control ? control->major_number : kNvidiaMajor;
  found.add_exclusive_majors(major_number);
  for (const auto minor_number : {kControlMinor, kModesetMinor}) {
    auto& shared = *found.add_shared_nodes();
    shared.set_major_number(major_number);
    shared.set_minor_number(minor_number);
  }
  if (const auto capabilities = capability_major(request))
    found.add_exclusive_majors(*capabilities);
}

Survey cards_in_proc(const pb::Discover& request) {
  const std::string folder = in_proc(request, "driver/nvidia/gpus");
  auto addresses = native::list_folder(folder, true);
  std::ranges::sort(addresses);
  Survey survey;
  for (const auto& address : addresses) {
    survey.cards.push_back(
        parse_card_information(text_of(fmt::format("{}/{}/information", folder, address)), address,
                               static_cast<std::uint32_t>(survey.cards.size())));
  }
  return survey;
}

void complete_affinity(const pb::Discover& request, pb::FoundDevice& card) {
  if (!is_plain_name(card.bus_id())) return;
  const std::string folder =
      fmt::format("{}/bus/pci/devices/{}", or_default(request.folders().sys(), "/sys"),
                  pci_address(card.bus_id()));
  if (card.cpu_affinity().empty()) card.set_cpu_affinity(text_of(folder + "/local_cpulist"));
  if (card.has_numa_node()) return;
  if (const auto node = parse_count(text_of(folder + "/numa_node"), INT32_MAX))
    card.set_numa_node(static_cast<std::int32_t>(*node));
}

void add_devices(const pb::Discover& request, const Survey& survey, pb::Discovery& found) {
  const bool live = request.captured_report().empty();
  if (live && !survey.cards.empty()) provide(request, "/dev/nvidia-uvm", {"-u", "-c=0"});
  Minors minors;
  if (live && !survey.instances.empty())
    minors = parse_mig_minors(text_of(in_proc(request, "driver/nvidia-caps/mig-minors")));
  for (const auto& card : survey.cards) {
    add_card_file(request, *found.add_devices() = card);
    if (card.let_go()) continue;
    if (card.divided() &&
        std::ranges::count(survey.instances, card.index(), &MigInstance::card) == 0) {
      found.add_warnings(fmt::format(
          "{} is in MIG mode and has no instance, so nothing of it is offered", card.id()));
    }
    for (const auto& instance : survey.instances) {
      if (instance.card != card.index()) continue;
      auto& device = *found.add_devices() = as_device(instance, card);
      add_card_file(request, device);
      if (live && card.has_minor_number())
        add_capabilities(request, minors, survey, instance, device);
    }
  }
  if (live) std::ranges::for_each(*found.mutable_devices(), check_files_too);
}

}  // namespace berth::devices::nvidia
