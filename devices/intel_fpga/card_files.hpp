#pragma once

#include <set>

#include "devices/plugin.hpp"

namespace berth::devices {

/// Adds the files through which the card of that physical name is reached, and its PCI address if
/// sysfs tells that. A card that passed is unhealthy if one of them is missing.
void add_card_files(const std::string& name, const pb::Discover& request, pb::FoundDevice& card);

/// The files of the card whose own file or port has that name in /dev. None for any other name.
std::vector<std::string> files_of_card_at(const std::string& name, const pb::Discover& request);

/// Gives a listed card's number its path: the file that has it, or else the link that udev makes.
void find_listed_file(const pb::Discover& request, pb::DeviceFile& file);

/// A board package's driver has a major to itself, so a card that `aocl` leaves out is denied too.
std::set<std::uint32_t> board_driver_majors(const pb::Discover& request);

}  // namespace berth::devices
