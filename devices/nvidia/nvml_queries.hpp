#pragma once

// Questions to an initialised NVML. Whatever it does not support is left unset. Each may hang.

#include <map>

#include "devices/nvidia/nvml_api.hpp"
#include "devices/nvidia/survey.hpp"
#include "devices/plugin.hpp"

namespace berth::devices::nvml {

std::string describe(Status status);

Expected<unsigned> count_cards(const Api& api);

struct Listing {
  nvidia::Survey survey;
  std::map<std::string, Handle> handles;  ///< Of the cards and instances that answer, by id.
};

/// Lists one card with its instances. It is found by its address, or with none by its index.
Listing read_card(const Api& api, std::uint32_t index, const std::string& bus_id);

nvidia::Wiring read_wiring(const Api& api, const Listing& listing);

Expected<MemoryByProcess> read_memory_by_process(const Api& api, Handle handle);

/// Sets the hard limit and reads it back. The soft one is 0, since the driver would add any other
/// to the cgroup's ancestors, where it stays when the cgroup is removed.
Expected<> set_memory_limit(const Api& api, Handle handle, const std::string& cgroup,
                            std::uint64_t bytes);

}  // namespace berth::devices::nvml
