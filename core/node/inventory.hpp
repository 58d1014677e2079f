#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "proto/records.pb.h"

namespace berth::core {

struct DeviceNumber {
  bool block = false;
  std::uint32_t major_number = 0;
  std::uint32_t minor_number = 0;

  auto operator<=>(const DeviceNumber&) const = default;
};

inline DeviceNumber number_of(const pb::DeviceNumber& number) {
  return {number.block(), number.major_number(), number.minor_number()};
}

/// What one container may open. `allowed` wins over both kinds of denial, and a device that is
/// not named at all, such as /dev/null, stays open.
struct DeviceRules {
  std::set<DeviceNumber> allowed;
  std::set<DeviceNumber> denied;
  std::set<std::uint32_t> denied_majors;

  bool operator==(const DeviceRules&) const = default;
};

/// The plugins whose cards a guard denies without their help.
inline constexpr std::array<std::string_view, 4> kVendorPlugins{"amd", "intel-fpga", "nvidia",
                                                                "xrt"};

/// A guard, named so or "guard:PLUGIN", answers like a plugin but offers nothing. It denies the
/// known vendors' cards, whichever plugins run. Each of its devices is one card's files, all of
/// which go to whoever is assigned one of them. Where it and a plugin disagree on a file, the
/// plugin wins.
inline constexpr std::string_view kGuard = "guard";

inline bool is_guard(std::string_view plugin) {
  return plugin.substr(0, plugin.find(':')) == kGuard;
}

/// Every device that the node knows, by stable id, with the numbers last seen in this boot.
class Inventory {
 public:
  /// Numbers stored in another boot are dropped. Devices of a plugin that is no longer in
  /// `plugins` are kept, as unhealthy, only while they are in `owned`.
  Inventory(pb::InventoryRecord stored, const std::string& boot_id,
            std::span<const std::string> plugins, const std::set<std::string>& owned);

  /// Takes in a plugin's answer and returns whether anything changed. A failed discovery forgets
  /// nothing. A device that is no longer reported stays, as unhealthy, unless it was already gone
  /// when the node started and is not in `owned`. An error that is `unsettled` only says that the
  /// plugin is slow, and counts as its answer only if its numbers are known.
  bool merge(pb::Discovery found, const std::set<std::string>& owned);

  /// The record without usage, which is not worth a write.
  [[nodiscard]] pb::InventoryRecord lasting_record() const;

  // ---- What is remembered of a device until a reboot ----

  /// The device as it is shown and offered: with its fault and its image.
  [[nodiscard]] pb::Device view_of(const pb::Device& device) const;

  /// The SHA-256 of what the card holds. Empty if that is unknown.
  [[nodiscard]] const std::string& image_of(const std::string& id) const {
    return state_of(id).image_sha256();
  }
  void set_image(const std::string& id, const std::string& sha256, const std::string& name);

  /// Notes whose job has the card now. A job can load any image by itself, so what the card holds
  /// is forgotten when it passes to another user. Returns whether it has.
  bool pass_to(const std::string& id, const pb::User& user);
  /// A fault that no check clears.
  void set_lasting_fault(const std::string& id, const std::string& fault);

  /// With an empty id, those of all devices.
  void clear_faults(const std::string& id);

  [[nodiscard]] const pb::InventoryRecord& record() const { return record_; }

  /// Whether some plugin has neither succeeded nor failed since the node started.
  [[nodiscard]] bool awaits_answers() const { return !unanswered_.empty(); }

  /// A plugin that has only failed in this boot, and whose devices no guard knows. Empty if none.
  [[nodiscard]] std::string unguarded_plugin() const;

  /// Whether it does not know all that has to be denied, so that nothing may start.
  [[nodiscard]] bool discovering() const { return awaits_answers() || !unguarded_plugin().empty(); }

  /// Whether it knows all that the rules in force were made from. That is untrue after the store
  /// was lost, until every plugin has succeeded.
  [[nodiscard]] bool covers_running_containers() const { return !record_.partial(); }

  [[nodiscard]] std::vector<const pb::Device*> devices() const;
  [[nodiscard]] const pb::Device* find(const std::string& id) const;
  [[nodiscard]] std::set<DeviceNumber> numbers_of(const pb::Assignment& assignment) const;

  /// The other devices that have a number which one of the assigned ones has or had. Each may be
  /// the same card under a new id, which the container could still have open.
  [[nodiscard]] std::vector<std::string> aliases_of(const pb::Assignment& assignment) const;

  [[nodiscard]] DeviceRules rules_for(const pb::Assignment& assignment) const;

 private:
  pb::Discovery& entry_for(const std::string& plugin);
  [[nodiscard]] const pb::DeviceState& state_of(const std::string& id) const;
  pb::DeviceState& edit_state(const std::string& id);
  void update_faults(pb::Discovery& found);
  void merge_failure(const pb::Discovery& found, pb::Discovery& entry);
  void set_aside_duplicates(pb::Discovery& found) const;
  void merge_success(pb::Discovery found, pb::Discovery& entry, const std::set<std::string>& owned);
  void add_guards_rules(const std::set<DeviceNumber>& own, DeviceRules& rules) const;

  /// A plugin's entry is `unsettled` until it has succeeded in this boot.
  pb::InventoryRecord record_;
  std::set<std::string> unanswered_;
  std::set<std::string> stored_in_this_boot_;  // Plugins whose numbers are known without them.
  std::set<std::string> unconfirmed_;          // Plugins with no success since the node started.
};

}  // namespace berth::core
