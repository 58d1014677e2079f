#include "core/node/inventory.hpp"

#include <fmt/format.h>
#include <google/protobuf/util/message_differencer.h>

#include <algorithm>

#include "core/model/peers.hpp"
#include "core/node/device_forms.hpp"

namespace berth::core {
namespace {

using google::protobuf::util::MessageDifferencer;
constexpr const char* kNotFound = "it is no longer found";

using Files = google::protobuf::RepeatedPtrField<pb::DeviceFile>;

void add_all_numbers(const Files& files, std::set<DeviceNumber>& numbers) {
  for (const auto& file : files) {
    if (file.has_number()) numbers.insert(number_of(file.number()));
  }
}

/// Leaves out the files that the device shares with others.
void add_numbers(const auto& device, std::set<DeviceNumber>& numbers) {
  for (const auto& file : device.files()) {
    if (file.has_number() && !file.shared()) numbers.insert(number_of(file.number()));
  }
}

bool has_one_of(const pb::KnownDevice& card, const std::set<DeviceNumber>& unshared) {
  return std::ranges::any_of(card.files(), [&](const pb::DeviceFile& file) {
    return file.has_number() && !file.shared() && unshared.contains(number_of(file.number()));
  });
}

void add_rules_of(const pb::PluginRecord& entry, DeviceRules& rules) {
  rules.denied_majors.insert(entry.exclusive_majors().begin(), entry.exclusive_majors().end());
  for (const auto& shared : entry.shared_nodes()) rules.allowed.insert(number_of(shared));
  for (const auto& device : entry.devices()) add_all_numbers(device.files(), rules.denied);
  add_all_numbers(entry.forbidden_files(), rules.denied);
}

/// A file that is forbidden stays so in this boot, unless a device has taken its number.
void keep_forbidden(const Files& more, const std::set<DeviceNumber>& taken, Files& files) {
  std::set<DeviceNumber> known = taken;
  add_all_numbers(files, known);
  for (const auto& file : more) {
    if (file.has_number() && known.insert(number_of(file.number())).second) *files.Add() = file;
  }
}

void mark_unhealthy(auto& device, std::string reason) {
  device.set_healthy(false);
  device.set_reason(std::move(reason));
}

pb::NodeTelemetry telemetry_in(const pb::Discovery& found) {
  pb::NodeTelemetry telemetry;
  for (const auto& device : found.devices()) {
    if (is_offered(device) && device.has_telemetry())
      (*telemetry.mutable_devices())[device.id()] = device.telemetry();
  }
  return telemetry;
}

/// A remembered number that a reported device now has no longer leads to the old card.
void forget_numbers(pb::KnownDevice& device, const std::set<DeviceNumber>& taken) {
  for (auto& file : *device.mutable_files()) {
    if (file.has_number() && taken.contains(number_of(file.number()))) {
      file.set_allocated_former_number(file.release_number());
    }
  }
}

/// A missing device file must not lift the denial of the number that it had.
void keep_numbers(pb::KnownDevice& device, const pb::KnownDevice& before) {
  for (auto& file : *device.mutable_files()) {
    const auto old = std::ranges::find(before.files(), file.path(), &pb::DeviceFile::path);
    if (!file.has_number() && old != before.files().end()) file = *old;
  }
}

void erase_devices(pb::PluginRecord& entry, const auto& is_unwanted) {
  auto& devices = *entry.mutable_devices();
  devices.erase(std::ranges::remove_if(devices, is_unwanted).begin(), devices.end());
}

void mark_missing(pb::KnownDevice& device) {
  // One that was let go has been resumed, or its plugin would have answered for it.
  if (device.let_go() && !device.excluded()) device.clear_withheld();
  device.set_let_go(false);
  mark_unhealthy(device, kNotFound);
}

/// Each boot numbers the devices anew.
void forget_all_numbers(pb::PluginRecord& entry) {
  entry.clear_forbidden_files();
  entry.clear_exclusive_majors();
  entry.clear_shared_nodes();
  for (auto& device : *entry.mutable_devices()) {
    for (auto& file : *device.mutable_files()) {
      file.clear_number();
      file.clear_former_number();
    }
  }
}

/// What is kept of a plugin that no longer runs: the names of its devices, and no rule.
pb::PluginRecord remains_of(const pb::PluginRecord& entry) {
  pb::PluginRecord remains;
  remains.set_plugin(entry.plugin());
  remains.set_awaits_success(true);
  if (is_guard(entry.plugin())) return remains;
  *remains.mutable_devices() = entry.devices();
  erase_devices(remains, [](const pb::KnownDevice& device) { return is_placeholder(device); });
  for (auto& device : *remains.mutable_devices()) {
    if (!device.gone()) mark_gone(device, "its plugin no longer runs");
  }
  return remains;
}

/// Whether a device that is no longer reported is not missed: it was a part of a card that has been
/// divided anew while it was drained, or its id stood for a card that could not be identified.
bool is_superseded(const pb::KnownDevice& old) {
  return (old.let_go() && !old.parent().empty()) || is_placeholder(old);
}

}  // namespace

Inventory::Inventory(pb::InventoryRecord stored, const std::string& boot_id,
                     std::span<const std::string> plugins, const std::set<std::string>& owned)
    : configured_(plugins.begin(), plugins.end()),
      unanswered_(configured_),
      unconfirmed_(configured_) {
  const bool same_boot = stored.boot_id() == boot_id;
  record_.set_boot_id(boot_id);
  record_.set_partial(!plugins.empty() &&
                      (stored.boot_id().empty() || (same_boot && stored.partial())));
  if (same_boot) states_ = DeviceStates(stored.states());
  for (auto& entry : *stored.mutable_plugins()) {
    // In a store of format 2, a plugin that has never succeeded shows only by its error.
    if (!same_boot || (!entry.error().empty() && entry.devices().empty()))
      entry.set_awaits_success(true);
    if (!entry.awaits_success() && !record_.partial()) stored_in_this_boot_.insert(entry.plugin());
    auto& devices = *entry.mutable_devices();
    if (!is_configured(entry.plugin())) {
      const auto unowned = [&](const pb::KnownDevice& device) {
        return !owned.contains(device.id());
      };
      if (std::ranges::all_of(devices, unowned)) {
        if (auto remains = remains_of(entry); !remains.devices().empty())
          *record_.add_plugins() = std::move(remains);
        continue;
      }
      for (auto& device : devices) mark_unhealthy(device, "its plugin is no longer configured");
    }
    if (!same_boot) forget_all_numbers(entry);
    *record_.add_plugins() = std::move(entry);
  }
}

pb::InventoryRecord Inventory::record() const {
  pb::InventoryRecord whole = record_;
  *whole.mutable_states() = states_.records();
  return whole;
}

pb::NodeTelemetry Inventory::telemetry() const {
  pb::NodeTelemetry all;
  for (const auto& [plugin, readings] : telemetry_) all.MergeFrom(readings);
  return all;
}

pb::PluginRecord& Inventory::entry_for(const std::string& plugin) {
  for (auto& entry : *record_.mutable_plugins()) {
    if (entry.plugin() == plugin) return entry;
  }
  auto& entry = *record_.add_plugins();
  entry.set_plugin(plugin);
  entry.set_awaits_success(true);
  return entry;
}

std::string Inventory::unguarded_plugin() const {
  for (const auto& entry : record_.plugins()) {
    const std::string& name = entry.plugin();
    if (entry.awaits_success() && unconfirmed_.contains(name) && !unanswered_.contains(name) &&
        std::ranges::count(kVendorPlugins, name) == 0)
      return name;
  }
  return {};
}

/// Two entries for one card would give it two owners, so only the first is offered.
void Inventory::set_aside_duplicates(pb::Discovery& found) const {
  std::set<std::string> ids;
  std::set<DeviceNumber> numbers;
  const auto is_new = [&](const auto& device) {
    std::set<DeviceNumber> own;
    add_numbers(device, own);
    const auto expected = numbers.size() + own.size();
    numbers.merge(own);
    return ids.insert(device.id()).second && numbers.size() == expected;
  };
  for (const auto* device : devices()) {
    if (device->plugin() != found.plugin() && device->healthy() && !device->excluded() &&
        !unconfirmed_.contains(device->plugin())) {
      is_new(*device);
    }
  }
  for (auto& device : *found.mutable_devices()) {
    if (ids.contains(device.id()) && !device.excluded()) {
      device.set_excluded(true);
      device.set_withheld("another plugin lists it too");
    }
    if (!device.excluded() && !is_new(device)) {
      mark_unhealthy(device, "another device has the same device number");
      device.clear_telemetry();
    }
  }
}

Inventory::Change Inventory::merge(pb::Discovery found, const std::set<std::string>& owned) {
  if (found.plugin_slow() && !stored_in_this_boot_.contains(found.plugin())) return Change::none;
  const pb::InventoryRecord record_before = record();
  const pb::NodeTelemetry telemetry_before = telemetry();
  const bool first_answer = unanswered_.erase(found.plugin()) > 0;
  pb::PluginRecord& entry = entry_for(found.plugin());
  if (found.error().empty()) {
    merge_success(std::move(found), entry, owned);
  } else {
    merge_failure(found, entry);
  }
  if (first_answer || !MessageDifferencer::Equals(record(), record_before)) return Change::record;
  return MessageDifferencer::Equals(telemetry(), telemetry_before) ? Change::none
                                                                   : Change::telemetry;
}

void Inventory::merge_failure(const pb::Discovery& found, pb::PluginRecord& entry) {
  entry.set_error(found.error());
  if (entry.exclusive_majors().empty()) {
    *entry.mutable_exclusive_majors() = found.exclusive_majors();
    *entry.mutable_shared_nodes() = found.shared_nodes();
  }
  keep_forbidden(found.forbidden_files(), {}, *entry.mutable_forbidden_files());
  // Numbers that this run has confirmed stay good while a plugin restarts.
  if (!unconfirmed_.contains(found.plugin()) && found.plugin_restarting()) return;
  telemetry_.erase(found.plugin());
  for (auto& device : *entry.mutable_devices()) {
    if (!device.gone()) mark_unhealthy(device, fmt::format("discovery failed: {}", found.error()));
  }
}

void Inventory::merge_success(pb::Discovery found, pb::PluginRecord& entry,
                              const std::set<std::string>& owned) {
  const bool first_success = unconfirmed_.erase(found.plugin()) > 0;
  if (unconfirmed_.empty()) record_.set_partial(false);
  if (is_guard(found.plugin())) {
    entry = plugin_record(found);
    return;
  }
  std::set<DeviceNumber> taken;
  for (auto& device : *found.mutable_devices()) {
    device.set_plugin(found.plugin());
    add_numbers(device, taken);
  }
  set_aside_duplicates(found);
  states_.note_faults(found);
  telemetry_[found.plugin()] = telemetry_in(found);

  pb::PluginRecord next = plugin_record(found);
  keep_forbidden(entry.forbidden_files(), taken, *next.mutable_forbidden_files());
  for (auto& other : *record_.mutable_plugins()) {
    if (is_guard(other.plugin())) continue;
    for (auto& device : *other.mutable_devices()) {
      if (&other == &entry || !device.healthy()) forget_numbers(device, taken);
    }
  }
  for (auto& old : *entry.mutable_devices()) {
    auto& devices = *next.mutable_devices();
    const auto current = std::ranges::find(devices, old.id(), &pb::KnownDevice::id);
    if (current != devices.end()) {
      keep_numbers(*current, old);
      continue;
    }
    states_.forget_bitstream(old.id());  // A card that vanishes has probably been reset.
    const bool is_owned = owned.contains(old.id());
    if (!is_owned && is_superseded(old)) continue;
    if (!old.gone()) {
      mark_missing(old);
      if (first_success && !is_owned) mark_gone(old, kNotFound);
    }
    *next.add_devices() = std::move(old);
  }
  entry = std::move(next);
  // A device that another plugin has taken over is not gone.
  forget_gone_if([&](const pb::KnownDevice& gone) {
    return std::ranges::count(found.devices(), gone.id(), &pb::FoundDevice::id) > 0;
  });
}

void Inventory::forget_gone(const std::string& id) {
  forget_gone_if([&](const pb::KnownDevice& gone) {
    return id.empty() || gone.id() == id || gone.parent() == id;
  });
}

void Inventory::forget_gone_if(const std::function<bool(const pb::KnownDevice&)>& test) {
  auto& entries = *record_.mutable_plugins();
  for (auto& entry : entries)
    erase_devices(entry, [&](const auto& device) { return device.gone() && test(device); });
  const auto is_spent = [&](const pb::PluginRecord& entry) {
    return entry.devices().empty() && entry.awaits_success() && !is_configured(entry.plugin());
  };
  entries.erase(std::ranges::remove_if(entries, is_spent).begin(), entries.end());
}

std::vector<const pb::KnownDevice*> Inventory::devices() const {
  std::vector<const pb::KnownDevice*> all;
  for (const auto& entry : record_.plugins()) {
    if (is_guard(entry.plugin())) continue;
    for (const auto& device : entry.devices()) all.push_back(&device);
  }
  return all;
}

const pb::KnownDevice* Inventory::find(const std::string& id) const {
  const pb::KnownDevice* best = nullptr;
  for (const auto* device : devices()) {
    if (device->id() == id && (best == nullptr || best->excluded())) best = device;
  }
  return best;
}

const pb::KnownDevice* Inventory::guarded_card_of(const pb::KnownDevice& device) const {
  std::set<DeviceNumber> own;
  add_numbers(device, own);
  for (const auto& entry : record_.plugins()) {
    if (!is_guard(entry.plugin())) continue;
    for (const auto& card : entry.devices()) {
      if (has_one_of(card, own)) return &card;
    }
  }
  return nullptr;
}

std::set<DeviceNumber> Inventory::numbers_of(const pb::Assignment& assignment) const {
  std::set<DeviceNumber> numbers;
  for (const auto* share : openable_devices(assignment)) {
    if (const auto* device = find(share->id())) add_all_numbers(device->files(), numbers);
  }
  return numbers;
}

std::vector<std::string> Inventory::aliases_of(const pb::Assignment& assignment) const {
  std::set<DeviceNumber> held;
  std::vector<const pb::KnownDevice*> others;
  for (const auto* device : devices()) {
    if (!may_open(assignment, device->id())) {
      others.push_back(device);
      continue;
    }
    if (device == find(device->id())) add_numbers(*device, held);
    for (const auto& file : device->files()) {
      if (file.has_former_number() && !file.shared()) held.insert(number_of(file.former_number()));
    }
  }
  std::vector<std::string> aliases;
  const auto is_held = [&](const pb::DeviceFile& file) {
    return file.has_number() && held.contains(number_of(file.number()));
  };
  for (const auto* device : others) {
    if (std::ranges::any_of(device->files(), is_held)) aliases.push_back(device->id());
  }
  return aliases;
}

/// `rules` already has the plugins' rules. `own` has the unshared numbers of the assigned devices.
void Inventory::add_guards_rules(const std::set<DeviceNumber>& own, DeviceRules& rules) const {
  std::set<DeviceNumber> reserved;  // These belong to some plugin's device, or are forbidden.
  for (const auto* device : devices()) add_numbers(*device, reserved);
  DeviceRules guards;
  std::set<DeviceNumber> with_own;
  for (const auto& entry : record_.plugins()) {
    if (!is_guard(entry.plugin())) {
      add_all_numbers(entry.forbidden_files(), reserved);
      continue;
    }
    add_rules_of(entry, guards);
    for (const auto& card : entry.devices()) {
      if (has_one_of(card, own)) add_all_numbers(card.files(), with_own);
    }
  }
  for (const auto& number : guards.allowed) {
    if (!rules.denied.contains(number) && !rules.denied_majors.contains(number.major_number))
      rules.allowed.insert(number);
  }
  std::ranges::set_difference(with_own, reserved,
                              std::inserter(rules.allowed, rules.allowed.end()));
  rules.denied.merge(guards.denied);
  rules.denied_majors.merge(guards.denied_majors);
}

DeviceRules Inventory::rules_for(const pb::Assignment& assignment) const {
  DeviceRules rules;
  for (const auto& entry : record_.plugins()) {
    if (!is_guard(entry.plugin())) add_rules_of(entry, rules);
  }
  std::set<DeviceNumber> own;
  for (const auto* share : openable_devices(assignment)) {
    if (const auto* device = find(share->id())) add_numbers(*device, own);
  }
  add_guards_rules(own, rules);
  rules.allowed.merge(numbers_of(assignment));
  std::erase_if(rules.denied, [&](const DeviceNumber& number) {
    return rules.allowed.contains(number) ||
           (!number.block && rules.denied_majors.contains(number.major_number));
  });
  return rules;
}

}  // namespace berth::core
