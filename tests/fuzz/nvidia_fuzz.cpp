// The input goes to every parser of nvidia-smi's and the driver's text.

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "devices/nvidia/smi_tool.hpp"
#include "devices/nvidia/tables.hpp"
#include "tests/fuzz/target.hpp"

namespace berth::fuzz {
namespace {

namespace nvidia = devices::nvidia;

void check_card(const pb::FoundDevice& card) {
  require(is_plain_name(card.id()), "an id is a plain name");
  require(card.healthy() == card.reason().empty(), "just the unhealthy have a reason");
  require(!card.healthy() || card.has_minor_number(), "a healthy card has a minor number");
  require(card.memory_mib() >= 0 && card.memory_mib() <= kMaxBytes / kMiB,
          "a size is one that can be counted in bytes");
}

/// A '|' parts the report from the listing of instances.
void check_report(std::string_view text) {
  auto survey = nvidia::survey_report(text.substr(0, text.find('|')));
  if (!survey) return;
  nvidia::name_instances(text.substr(text.find('|') + 1), *survey);
  nvidia::recall_identities(*survey, nvidia::Survey(*survey));
  for (const auto& card : survey->cards) check_card(card);
  for (const auto& instance : survey->instances) {
    const pb::FoundDevice& card = survey->cards.at(instance.card);
    require(card.healthy() || !nvidia::as_device(instance, card).healthy(),
            "an instance is no healthier than its card");
    require(card.divided(), "a card is not offered beside its instances");
  }
}

void check_topology(std::string_view text) {
  const auto wiring = nvidia::parse_topology(text);
  if (!wiring) return;
  for (std::size_t card = 0; card < wiring->cards.size(); ++card)
    require(wiring->cards[card].links.size() == card, "every pair has a link");
}

}  // namespace

void try_input(std::string_view input) {
  check_report(input);
  check_topology(input);
  for (const auto& [pid, bytes] :
       nvidia::parse_compute_apps(input).value_or(devices::MemoryByProcess()))
    require(pid >= 0 && bytes.value_or(0) >= 0, "neither a pid nor a size is negative");
  check_card(nvidia::parse_card_information(input, "0000:01:00.0", 0));
  for (const auto& [name, minor_number] : nvidia::parse_mig_minors(input))
    require(input.find(name) != std::string_view::npos, "a capability comes from the text");
  require(!nvidia::parse_major(input, "nvidia-caps") ||
              input.find("nvidia-caps") != std::string_view::npos,
          "a major is that of the named driver");
}

}  // namespace berth::fuzz
