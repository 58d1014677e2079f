#pragma once

#include <string_view>
#include <vector>

#include "base/failure.hpp"
#include "proto/plugin.pb.h"

namespace berth::devices {

/// The cards in the output of `aocl diagnose` or `aocl list-devices`, with no files. The id of each
/// is its physical name, or its alias if the text has none; `bus_id` is as the text has it.
Expected<std::vector<pb::FoundDevice>> parse_aocl_report(std::string_view text);

/// Cards such as "acl0/243:0,acl1/244:0". The id of each is its alias, and its one file has a
/// number and no path.
Expected<std::vector<pb::FoundDevice>> parse_card_list(std::string_view text);

/// "02:00.00" as sysfs writes it, "0000:02:00.0". Empty if it is no PCI address. A bus of three
/// digits is decimal, as the packages for Programmable Acceleration Cards print it.
std::string full_pci_address(std::string_view text);

/// Whether the report has a row for the card, and not only its alias.
bool has_row(const pb::FoundDevice& card);

}  // namespace berth::devices
