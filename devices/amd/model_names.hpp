#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace berth::devices {

/// The name of an Instinct accelerator by its PCI device id. Empty for any other id.
std::string instinct_name(std::uint64_t device_id);

/// Looks a card up in the text of libdrm's amdgpu.ids. `revision` is as sysfs has it: "0xc8".
std::string listed_name(std::string_view list, std::uint64_t device_id, std::string_view revision);

/// "gfx90a" for a `gfx_target_version` of 90010. Empty for 0.
std::string gfx_target(std::uint64_t version);

}  // namespace berth::devices
