// The input goes to every parser of the intel-fpga and xrt plugins.

#include <cmath>
#include <set>

#include "base/text.hpp"
#include "devices/intel_fpga/aocl_report.hpp"
#include "devices/xrt/xrt_report.hpp"
#include "tests/fuzz/target.hpp"

namespace berth::fuzz {
namespace {

void check(const Expected<std::vector<pb::FoundDevice>>& cards) {
  if (!cards) {
    require(!cards.error().message.empty(), "a refusal has a reason");
    return;
  }
  std::set<std::string> ids;
  for (const auto& card : *cards) {
    require(is_plain_name(card.id()), "an id is safe in a path");
    require(card.address().empty() || is_plain_name(card.address()),
            "an alias is safe as an argument");
    require(ids.insert(card.id()).second, "no two cards have one id");
    require(card.healthy() == card.reason().empty(), "exactly the unhealthy have a reason");
    require(std::isfinite(card.telemetry().temperature_celsius() + card.telemetry().power_watts()),
            "figures are finite");
  }
}

}  // namespace

void try_input(std::string_view input) {
  check(devices::parse_aocl_report(input));
  check(devices::parse_card_list(input));
  check(devices::parse_xrt_report(input).map([](const auto& report) { return report.cards; }));
  if (const std::string address = devices::full_pci_address(input); !address.empty()) {
    require(devices::full_pci_address(address) == address, "a full PCI address stays as it is");
    require(devices::xrt_instance_of(address).has_value(), "both parsers take a full PCI address");
  }
}

}  // namespace berth::fuzz
