#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/device_rules.hpp"
#include "core/node/device_states.hpp"
#include "proto/plugin.pb.h"
#include "proto/wire.pb.h"

namespace berth::core {

inline DeviceNumber number_of(const pb::DeviceNumber& number) {
  return {number.block(), number.major_number(), number.minor_number()};
}

/// The plugins whose cards a guard denies without their help.
inline constexpr std::array<std::string_view, 4> kVendorPlugins{"amd", "intel-fpga", "nvidia",
                                                                "xrt"};

/// A guard denies the known vendors' cards, whichever plugins run. It is named "guard" or
/// "guard:PLUGIN", and answers like a plugin but offers nothing. Each of its devices lists the
/// files of one card, and a container that is assigned one of those files gets them all. Where a
/// guard and a plugin disagree on a file, the plugin wins.
inline constexpr std::string_view kGuard = "guard";

inline bool is_guard(std::string_view plugin) {
  return plugin.substr(0, plugin.find(':')) == kGuard;
}

/// Whether the scheduler is told of the device. Either form of it will do.
bool is_offered(const auto& device) {
  return !device.excluded() && !device.divided();
}

/// Every device that the node knows, by stable id, with the numbers last seen in this boot.
///
/// Invariant: no device number is offered under two ids, and a plugin's failure or a card's absence
/// never lifts the denial of a number.
class Inventory {
 public:
  enum class Change : std::uint8_t {
    none,
    telemetry,  ///< Only the readings differ.
    record,     ///< There is something to store, or this was the plugin's first answer.
  };

  /// Numbers stored in another boot are dropped. Devices of a plugin that is no longer in
  /// `plugins` stay as unhealthy while one of them is in `owned`, and are otherwise marked gone.
  Inventory(pb::InventoryRecord stored, const std::string& boot_id,
            std::span<const std::string> plugins, const std::set<std::string>& owned);

  /// Takes in a plugin's answer. A failed discovery forgets nothing. A device that is no longer
  /// reported stays, as unhealthy. If it was already gone when the node started and is not in
  /// `owned`, it is marked gone, and so kept only to be named. A report that the plugin is slow
  /// counts as its answer only if its numbers are known.
  Change merge(pb::Discovery found, const std::set<std::string>& owned);

  /// Forgets the gone device with this id, or the gone parts of that card. An empty id means all.
  void forget_gone(const std::string& id);

  /// All that is stored of the inventory and of the devices' states.
  [[nodiscard]] pb::InventoryRecord record() const;

  [[nodiscard]] const auto& plugins() const { return record_.plugins(); }
  [[nodiscard]] const DeviceStates& states() const { return states_; }
  DeviceStates& states() { return states_; }

  /// The latest readings of the offered devices. They are never stored.
  [[nodiscard]] pb::NodeTelemetry telemetry() const;

  [[nodiscard]] bool is_configured(const std::string& plugin) const {
    return configured_.contains(plugin);
  }

  /// Whether some plugin has neither succeeded nor failed since the node started.
  [[nodiscard]] bool awaits_answers() const { return !unanswered_.empty(); }

  /// Names a plugin that has only failed in this boot and whose devices no guard knows, if any.
  [[nodiscard]] std::string unguarded_plugin() const;

  /// Whether some devices that have to be denied may be unknown. Nothing may start meanwhile.
  [[nodiscard]] bool discovering() const { return awaits_answers() || !unguarded_plugin().empty(); }

  /// Whether it knows all that the rules in force were made from. That is untrue after the store
  /// was lost, until every plugin has succeeded.
  [[nodiscard]] bool covers_running_containers() const { return !record_.partial(); }

  [[nodiscard]] std::vector<const pb::KnownDevice*> devices() const;
  [[nodiscard]] const pb::KnownDevice* find(const std::string& id) const;

  /// The card of a known vendor that has one of the device's files, or null.
  [[nodiscard]] const pb::KnownDevice* guarded_card_of(const pb::KnownDevice& device) const;

  // These three treat the devices of a container's peers like its own.

  [[nodiscard]] std::set<DeviceNumber> numbers_of(const pb::Assignment& assignment) const;

  /// The other devices that have a number which one of the assigned ones has or had. Each may be
  /// the same card under a new id, which the container could still have open.
  [[nodiscard]] std::vector<std::string> aliases_of(const pb::Assignment& assignment) const;

  [[nodiscard]] DeviceRules rules_for(const pb::Assignment& assignment) const;

 private:
  pb::PluginRecord& entry_for(const std::string& plugin);
  void merge_failure(const pb::Discovery& found, pb::PluginRecord& entry);
  void merge_success(pb::Discovery found, pb::PluginRecord& entry,
                     const std::set<std::string>& owned);
  void forget_gone_if(const std::function<bool(const pb::KnownDevice&)>& test);
  void set_aside_duplicates(pb::Discovery& found) const;
  void add_guards_rules(const std::set<DeviceNumber>& own, DeviceRules& rules) const;

  pb::InventoryRecord record_;  // Its `states` are empty, since `states_` has them.
  DeviceStates states_;
  std::map<std::string, pb::NodeTelemetry> telemetry_;  // By plugin.

  // These are names of plugins.
  std::set<std::string> configured_;
  std::set<std::string> unanswered_;           // No answer has come since the node started.
  std::set<std::string> unconfirmed_;          // No success has come since the node started.
  std::set<std::string> stored_in_this_boot_;  // Their numbers are known without an answer.
};

}  // namespace berth::core
