#include "devices/nvidia/survey.hpp"

#include <algorithm>
#include <array>

#include "base/text.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices::nvidia {
namespace {

constexpr std::array<std::uint64_t, 6> kApplicationXids{13, 31, 43, 45, 68, 109};

constexpr std::array<std::pair<std::uint64_t, std::string_view>, 13> kXidMeanings{{
    {48, "double-bit ECC error"},
    {61, "internal microcontroller warning"},
    {62, "internal microcontroller halt"},
    {63, "memory is being retired or remapped"},
    {64, "memory could not be retired or remapped"},
    {74, "NVLink error"},
    {79, "the card has fallen off the bus"},
    {92, "high rate of single-bit ECC errors"},
    {94, "contained ECC error"},
    {95, "uncontained ECC error"},
    {119, "the firmware does not answer"},
    {120, "firmware error"},
    {140, "unrecovered ECC error"},
}};

/// The UUID or the address says which card it is. Without them the index does, if no card has come
/// or gone.
const pb::FoundDevice* former_self(const pb::FoundDevice& card, const Survey& survey,
                                   const Survey& known) {
  const auto former = std::ranges::find_if(known.cards, [&](const pb::FoundDevice& other) {
    if (has_uuid(card)) return card.id() == other.id();
    if (!card.bus_id().empty()) return pci_address(card.bus_id()) == pci_address(other.bus_id());
    return survey.cards.size() == known.cards.size() && card.index() == other.index();
  });
  if (former == known.cards.end()) return nullptr;
  const auto bearer = std::ranges::find(survey.cards, former->id(), &pb::FoundDevice::id);
  return bearer == survey.cards.end() || &*bearer == &card ? &*former : nullptr;
}

void recall_card(pb::FoundDevice& card, const pb::FoundDevice& former) {
  if (!has_uuid(card)) {
    card.set_id(former.id());
    card.set_model(former.model());
  }
  if (card.model().empty()) card.set_model(former.model());
  if (card.bus_id().empty()) card.set_bus_id(former.bus_id());
  if (former.divided()) card.set_divided(true);
  if (!card.has_minor_number() && former.has_minor_number())
    card.set_minor_number(former.minor_number());
  if (former.has_memory_mib()) card.set_memory_mib(former.memory_mib());
}

std::string id_from(std::string uuid) {
  std::ranges::replace(uuid, '/', '-');
  return uuid;
}

void add_fault(pb::FoundDevice& device, const std::string& what) {
  if (device.fault().empty()) device.set_fault(what);
}

}  // namespace

pb::FoundDevice new_card(std::uint32_t index) {
  pb::FoundDevice card;
  card.set_kind("gpu");
  card.set_visible_variable("CUDA_VISIBLE_DEVICES");
  card.set_index(index);
  return card;
}

bool has_uuid(const pb::FoundDevice& card) {
  return card.id().starts_with("GPU-");
}

bool is_usable_uuid(std::string uuid) {
  return is_plain_name(id_from(std::move(uuid)));
}

void finish_card(pb::FoundDevice& card, const std::string& uuid, std::string_view source) {
  std::string lack;
  if (!card.has_minor_number()) lack = "minor number, so its device file is unknown";
  if (is_plain_name(uuid)) {
    card.set_id(uuid);
  } else {
    card.set_id(is_plain_name(card.bus_id()) ? card.bus_id()
                                             : fmt::format("unidentified-{}", card.index()));
    lack = "UUID";
  }
  if (card.reason().empty() && !lack.empty())
    card.set_reason(fmt::format("{} gives no {}", source, lack));
  card.set_healthy(card.reason().empty());
}

std::string describe(const MemoryState& memory) {
  if (memory.remapping_failed) return "a row remapping has failed; replace the card";
  if (memory.uncorrected_errors > 0)
    return fmt::format("uncorrected ECC errors: {}; reset the card", memory.uncorrected_errors);
  if (memory.remapping_pending) return "a row remapping is pending; reset the card";
  if (memory.retirement_pending) return "a page retirement is pending; reset the card";
  return {};
}

std::string describe_xid(std::uint64_t xid) {
  if (std::ranges::count(kApplicationXids, xid) > 0) return {};
  for (const auto& [known, meaning] : kXidMeanings) {
    if (known == xid) return fmt::format("XID {}: {}", xid, meaning);
  }
  return fmt::format("XID {}: see the kernel's log", xid);
}

std::string pci_address(std::string_view bus_id) {
  constexpr std::size_t kDomainDigits = 4;
  while (bus_id.starts_with('0') && bus_id.find(':') > kDomainDigits) bus_id.remove_prefix(1);
  return to_lower(bus_id);
}

void recall_identities(Survey& survey, const Survey& known) {
  for (auto& card : survey.cards) {
    if (has_uuid(card) && (card.healthy() || card.has_memory_mib())) continue;
    if (const auto* former = former_self(card, survey, known)) recall_card(card, *former);
  }
  for (const auto& former : known.instances) {
    const auto card =
        std::ranges::find(survey.cards, known.cards[former.card].id(), &pb::FoundDevice::id);
    if (card == survey.cards.end() || !card->divided()) continue;
    const auto same = std::ranges::find_if(survey.instances, [&](const MigInstance& instance) {
      return instance.card == card->index() && instance.gpu_instance == former.gpu_instance &&
             instance.compute_instance == former.compute_instance;
    });
    if (same != survey.instances.end()) {
      if (!same->uuid.empty()) continue;
      same->uuid = former.uuid;
      same->profile = former.profile;
    } else if (!card->healthy()) {
      auto& kept = survey.instances.emplace_back(former);
      kept.card = card->index();
      kept.own.Clear();
    }
  }
}

pb::FoundDevice as_device(const MigInstance& instance, const pb::FoundDevice& card) {
  pb::FoundDevice device = new_card(card.index());
  device.MergeFrom(instance.own);
  // CUDA also takes this form, which was the only one before driver 470.
  const std::string name =
      instance.uuid.empty()
          ? fmt::format("MIG-{}/{}/{}", card.id(), instance.gpu_instance, instance.compute_instance)
          : instance.uuid;
  device.set_id(id_from(name));
  if (device.id() != name) device.set_address(name);
  device.set_model(std::string(trim(fmt::format("{} MIG {}", card.model(), instance.profile))));
  device.set_parent(card.id());
  device.set_single_only(true);
  device.set_bus_id(card.bus_id());
  device.set_cpu_affinity(card.cpu_affinity());
  if (card.has_minor_number()) device.set_minor_number(card.minor_number());
  if (card.has_numa_node()) device.set_numa_node(card.numa_node());
  if (card.telemetry().has_temperature_celsius())
    device.mutable_telemetry()->set_temperature_celsius(card.telemetry().temperature_celsius());
  if (!card.reason().empty()) device.set_reason(card.reason());
  device.set_healthy(device.reason().empty());
  add_attribute(device, "gpu_instance", std::to_string(instance.gpu_instance));
  add_attribute(device, "compute_instance", std::to_string(instance.compute_instance));
  return device;
}

bool apply_fault(const Fault& fault, Survey& survey) {
  const auto card = std::ranges::find(survey.cards, fault.card, &pb::FoundDevice::id);
  if (card == survey.cards.end()) return false;
  const auto is_named = [&](const MigInstance& instance) {
    return instance.card == card->index() && instance.gpu_instance == fault.gpu_instance &&
           (fault.compute_instance == kEveryInstance ||
            fault.compute_instance == instance.compute_instance);
  };
  const bool whole_card = std::ranges::none_of(survey.instances, is_named);
  if (whole_card) add_fault(*card, fault.what);
  for (auto& instance : survey.instances) {
    if (whole_card ? instance.card == card->index() : is_named(instance))
      add_fault(instance.own, fault.what);
  }
  return true;
}

pb::Topology apply_wiring(const Wiring& wiring, std::span<pb::FoundDevice> cards) {
  pb::Topology topology;
  if (wiring.cards.size() != cards.size()) return topology;
  for (auto& card : cards) {
    const auto& wired = wiring.cards[card.index()];
    card.set_cpu_affinity(wired.cpus);
    if (wired.numa_node) card.set_numa_node(*wired.numa_node);
    topology.add_devices(card.id());
    for (const auto& link : wired.links) topology.add_links(link);
  }
  return topology;
}

}  // namespace berth::devices::nvidia
