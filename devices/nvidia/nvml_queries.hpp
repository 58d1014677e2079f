#pragma once

// Questions to an initialised NVML. Whatever it does not support is left unset.

#include "base/failure.hpp"
#include "devices/nvidia/nvml_api.hpp"
#include "devices/nvidia/survey.hpp"

namespace berth::devices::nvml {

std::string describe(Status status);

struct Listing {
  nvidia::Survey survey;
  std::vector<Handle> handles;  ///< For each card. Null for one that does not answer.
};

Expected<Listing> list_cards(const Api& api);

nvidia::Wiring read_wiring(const Api& api, const Listing& listing);

}  // namespace berth::devices::nvml
