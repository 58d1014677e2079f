#include "devices/nvidia/smi_tool.hpp"

#include <algorithm>
#include <array>
#include <filesystem>

#include "devices/nvidia/smi_report.hpp"
#include "devices/nvidia/tables.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices::nvidia {
namespace {

constexpr const char* kNoTool =
    "nvidia-smi is not on PATH; install the driver, or set plugins.nvidia.tool";

Expected<native::CommandOutput> run_smi(Command arguments, const pb::Discover& request,
                                        int inherited = -1) {
  const std::string tool = find_smi(request.nvidia().tool());
  if (tool.empty()) return fail("{}", kNoTool);
  arguments.insert(arguments.begin(), tool);
  return native::run_command(std::move(arguments), time_limit_of(request), inherited);
}

/// A tool that is stuck in the driver outlives its kill. This returns only once it has gone, so
/// that such tools do not pile up.
Expected<native::CommandOutput> ask_about(const std::string& bus_id, Command arguments,
                                          const pb::Discover& request) {
  std::array<int, 2> ends{-1, -1};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) return native::cannot("make", "a pipe");
  const Fd life(ends[0]);
  Fd theirs(ends[1]);
  arguments.insert(arguments.end(), {"-i", bus_id});
  auto ran = run_smi(std::move(arguments), request, theirs.get());
  theirs = {};
  if (!ran) native::read_all(life.get(), 1);
  return ran;
}

bool tells_of_lost_card(const native::CommandOutput& output) {
  return (output.out + output.err).find("Unable to determine the device handle") !=
         std::string::npos;
}

/// Fails only if the tool cannot be run, or hangs.
Expected<Survey> survey_one(const std::string& bus_id, const pb::Discover& request) {
  return ask_about(bus_id, {"-x", "-q"}, request).map([&](const native::CommandOutput& ran) {
    auto one = survey_report(ran.out);
    if (!one || one->cards.size() != 1) return silent_card(0, bus_id, last_words(ran));
    if (!one->instances.empty()) {
      if (const auto listing = ask_about(bus_id, {"-L"}, request))
        name_instances(listing->out, *one);
    }
    return std::move(*one);
  });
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

Expected<Survey> Smi::survey_each(const pb::Discover& request,
                                  std::span<const pb::FoundDevice> roster) {
  std::vector<std::future<Expected<Survey>>> calls(roster.size());
  for (std::size_t i = 0; i < roster.size(); ++i) {
    if (roster[i].let_go()) continue;
    const std::string& bus_id = roster[i].bus_id();
    calls[i] = calls_.start("report " + pci_address(bus_id),
                            [bus_id, request] { return survey_one(bus_id, request); });
  }
  const auto limit = time_limit_of(request);
  const Deadline deadline = deadline_in(limit);
  Survey all;
  std::string failure;
  bool any_answer = false;
  for (std::size_t i = 0; i < roster.size(); ++i) {
    if (roster[i].let_go()) {
      append({{roster[i]}}, all);
      continue;
    }
    auto one = result_by(deadline, calls[i])
                   .value_or(fail("nvidia-smi did not finish in {} ms", limit.count()));
    any_answer = any_answer || one;
    if (!one) failure = one.error().message;
    append(one ? std::move(*one) : silent_card(0, roster[i].bus_id(), failure), all);
  }
  hang_expected_ = !failure.empty();
  if (hang_expected_ && !any_answer) return fail("{}", failure);
  return all;
}

Expected<Survey> Smi::survey(const pb::Discover& request, std::span<const pb::FoundDevice> roster) {
  reaches_all_cards_ = false;
  const bool addressable = !roster.empty() && std::ranges::none_of(roster, [](const auto& card) {
    return card.bus_id().empty();
  });
  if (addressable && (hang_expected_ || std::ranges::any_of(roster, &pb::FoundDevice::let_go)))
    return survey_each(request, roster);

  const auto ran = run_smi({"-x", "-q"}, request);
  if (!ran) return addressable ? survey_each(request, roster) : tl::unexpected(ran.error());
  // One card in trouble makes the tool fail although it may report on the others.
  auto survey = survey_report(ran->out);
  if (tells_of_lost_card(*ran) && (survey ? survey->cards.size() : 0) < roster.size())
    return survey_each(request, roster);
  if (!survey && ran->exit_code != 0)
    return tl::unexpected(describe_exit(find_smi(request.nvidia().tool()), *ran));
  if (survey && !survey->instances.empty()) {
    if (const auto listing = run_smi({"-L"}, request)) name_instances(listing->out, *survey);
  }
  reaches_all_cards_ = true;
  return survey;
}

Wiring Smi::wiring(const pb::Discover& request) {
  const auto ran = run_smi({"topo", "-m"}, request);
  return ran ? parse_topology(ran->out).value_or(Wiring()) : Wiring();
}

Expected<MemoryByProcess> Smi::memory_by_process(const pb::DeviceWork& work) const {
  auto call = calls_.start("processes " + work.device().id(), [work] {
    return ask_about(work.device().bus_id(),
                     {"--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"},
                     work.settings());
  });
  return result_by(deadline_in(kMemoryPatience), call)
      .value_or(fail("nvidia-smi does not answer"))
      .and_then([](const native::CommandOutput& ran) -> Expected<MemoryByProcess> {
        if (ran.exit_code != 0) return tl::unexpected(describe_exit("nvidia-smi", ran));
        return parse_compute_apps(ran.out);
      });
}

}  // namespace berth::devices::nvidia
