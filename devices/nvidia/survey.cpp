#include "devices/nvidia/survey.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "core/node/device_forms.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices::nvidia {
namespace {

constexpr const char* kUnifiedAttribute = "unified_memory";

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
  if (former.whole_only()) card.set_whole_only(true);
  if (!card.has_minor_number() && former.has_minor_number())
    card.set_minor_number(former.minor_number());
  if (former.has_memory_mib()) card.set_memory_mib(former.memory_mib());
}

std::string id_from(std::string uuid) {
  std::ranges::replace(uuid, '/', '-');
  return uuid;
}

/// Of a burst, the first tells the cause, unless a later one is worse.
void add_fault(pb::FoundDevice& device, const Harm& harm) {
  if (!device.fault().empty() && (device.fault_lasts() || !harm.lasts)) return;
  device.set_fault(harm.what);
  device.set_fault_lasts(harm.lasts);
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
    card.set_id(is_plain_name(card.bus_id())
                    ? card.bus_id()
                    : fmt::format("{}{}", core::kUnidentifiedCard, card.index()));
    lack = "UUID";
  }
  if (card.reason().empty() && !lack.empty())
    card.set_reason(fmt::format("{} gives no {}", source, lack));
  card.set_healthy(card.reason().empty());
}

Survey silent_card(std::uint32_t index, const std::string& bus_id, const std::string& why) {
  pb::FoundDevice card = new_card(index);
  card.set_bus_id(bus_id);
  card.set_reason("the card does not answer: " + why);
  finish_card(card, "", "");
  return {{std::move(card)}};
}

void append(Survey one, Survey& all) {
  const auto index = static_cast<std::uint32_t>(all.cards.size());
  all.cards.emplace_back(std::move(one.cards.at(0))).set_index(index);
  for (auto& instance : one.instances) all.instances.emplace_back(std::move(instance)).card = index;
  std::ranges::move(one.warnings, std::back_inserter(all.warnings));
}

void mark_unified(pb::FoundDevice& card) {
  add_attribute(card, kUnifiedAttribute, "true");
}

bool is_unified(const pb::FoundDevice& card) {
  return std::ranges::count(card.attributes(), kUnifiedAttribute, &pb::Attribute::key) > 0;
}

std::vector<pb::FoundDevice> roster_of(const Survey& known, const pb::Discover& request) {
  std::vector<pb::FoundDevice> roster = known.cards;
  for (auto& card : roster) {
    const auto drained = std::ranges::find_if(request.let_go(), [&](const pb::KnownDevice& other) {
      return other.parent().empty() &&
             (other.id() == card.id() ||
              (!has_uuid(card) && !card.bus_id().empty() &&
               pci_address(other.bus_id()) == pci_address(card.bus_id())));
    });
    card.set_let_go(drained != request.let_go().end());
    if (card.let_go()) card.set_id(drained->id());
  }
  return roster;
}

std::vector<pb::FoundDevice> roster_of(std::uint32_t count, const pb::Discover& request) {
  std::vector<pb::FoundDevice> roster(count);
  for (const auto& drained : request.let_go()) {
    if (!drained.parent().empty() || drained.index() >= count) continue;
    (roster[drained.index()] = core::found_device(drained)).set_let_go(true);
  }
  return roster;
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
  const bool whole_card = fault.harm.lasts || std::ranges::none_of(survey.instances, is_named);
  if (whole_card) add_fault(*card, fault.harm);
  for (auto& instance : survey.instances) {
    if (whole_card ? instance.card == card->index() : is_named(instance))
      add_fault(instance.own, fault.harm);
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
