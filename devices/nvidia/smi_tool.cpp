#include "devices/nvidia/smi_tool.hpp"

#include <algorithm>
#include <filesystem>

#include "devices/nvidia/smi_report.hpp"
#include "devices/nvidia/tables.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices::nvidia {
namespace {

Expected<native::CommandOutput> run_smi(Command arguments, const pb::Discover& request) {
  const std::string tool = find_smi(request.nvidia().tool());
  if (tool.empty())
    return fail("nvidia-smi is not on PATH; install the driver, or set plugins.nvidia.tool");
  arguments.insert(arguments.begin(), tool);
  return run_tool(std::move(arguments), request);
}

bool tells_of_lost_card(const native::CommandOutput& output) {
  return (output.out + output.err).find("Unable to determine the device handle") !=
         std::string::npos;
}

/// Fails only if the tool cannot be run, or hangs.
Expected<Survey> survey_each(const pb::Discover& request, const Survey& known) {
  Survey all;
  for (const auto& former : known.cards) {
    const auto ran = run_smi({"-x", "-q", "-i", former.bus_id()}, request);
    if (!ran) return tl::unexpected(ran.error());
    auto one = survey_report(ran->out);
    if (!one || one->cards.size() != 1) {
      one = Survey{{new_card(former.index())}};
      one->cards[0].set_bus_id(former.bus_id());
      one->cards[0].set_reason("the card does not answer: " + last_words(*ran));
      finish_card(one->cards[0], "", "nvidia-smi");
    }
    all.cards.push_back(std::move(one->cards[0]));
    all.cards.back().set_index(former.index());
    for (auto& instance : one->instances) {
      instance.card = former.index();
      all.instances.push_back(std::move(instance));
    }
  }
  return all;
}

}  // namespace

std::string find_smi(const std::string& configured) {
  if (configured.empty()) return find_tool("nvidia-smi", "/usr/local/nvidia/bin");
  std::error_code ignored;
  return std::filesystem::is_directory(configured, ignored) ? native::join(configured, "nvidia-smi")
                                                            : configured;
}

Expected<Survey> survey_report(std::string_view xml) {
  auto cards = parse_smi_report(xml);
  if (!cards) return tl::unexpected(cards.error());
  Survey survey{std::move(*cards)};
  if (std::ranges::any_of(survey.cards, &pb::FoundDevice::divided))
    survey.instances = parse_smi_instances(xml);
  return survey;
}

Expected<Survey> survey_with_smi(const pb::Discover& request, const Survey& known) {
  const auto ran = run_smi({"-x", "-q"}, request);
  if (!ran) return tl::unexpected(ran.error());
  // One card in trouble makes the tool fail although it may report on the others.
  auto survey = survey_report(ran->out);
  if (tells_of_lost_card(*ran) && (survey ? survey->cards.size() : 0) < known.cards.size())
    survey = survey_each(request, known);
  if (!survey && ran->exit_code != 0)
    return tl::unexpected(describe_exit(find_smi(request.nvidia().tool()), *ran));
  if (survey && !survey->instances.empty()) {
    if (const auto listing = run_smi({"-L"}, request)) name_instances(listing->out, *survey);
  }
  return survey;
}

Wiring wiring_with_smi(const pb::Discover& request) {
  const auto ran = run_smi({"topo", "-m"}, request);
  return ran ? parse_topology(ran->out).value_or(Wiring()) : Wiring();
}

}  // namespace berth::devices::nvidia
