#pragma once

// Parsers of the plain text that nvidia-smi and the driver give.

#include <map>

#include "devices/nvidia/survey.hpp"
#include "devices/plugin.hpp"

namespace berth::devices::nvidia {

/// `nvidia-smi topo -m`, without its network cards.
Expected<Wiring> parse_topology(std::string_view text);

/// Gives the survey's instances the UUIDs and profiles in the output of `nvidia-smi -L`.
void name_instances(std::string_view listing, Survey& survey);

/// `nvidia-smi --query-compute-apps=pid,used_memory --format=csv,noheader,nounits`.
Expected<MemoryByProcess> parse_compute_apps(std::string_view text);

/// /proc/driver/nvidia-caps/mig-minors: the minor number of each capability, such as
/// "gpu0/gi1/access".
std::map<std::string, std::uint32_t> parse_mig_minors(std::string_view text);

/// The character major of a driver in /proc/devices.
std::optional<std::uint32_t> parse_major(std::string_view devices, std::string_view driver);

/// /proc/driver/nvidia/gpus/ADDRESS/information, which the driver keeps also for a lost card.
pb::FoundDevice parse_card_information(std::string_view text, const std::string& address,
                                       std::uint32_t index);

}  // namespace berth::devices::nvidia
