#include "devices/nvidia/nvidia_plugin.hpp"

#include <algorithm>

#include "devices/nvidia/driver_files.hpp"
#include "devices/nvidia/smi_tool.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices {
namespace {

using nvidia::Survey;

// These count discoveries.
/// Reopening NVML may bring a card back, but misses the other cards' events meanwhile.
constexpr int kTroubledRoundsToReopen = 6;
constexpr int kRoundsToShunNvml = 30;
/// Links are slow to ask for, and seldom change.
constexpr int kRoundsToKeepWiring = 30;

bool wants_nvml(const pb::Discover& request) {
  return request.nvidia().library() != "off" &&
         (!request.nvidia().library().empty() || request.nvidia().tool().empty());
}

/// A file that exists while a plugin first calls NVML, so the next one knows if that was its end.
std::string trial_file(const pb::Discover& request) {
  return request.work_dir().empty() ? "" : native::join(request.work_dir(), "nvml.trial");
}

bool is_identified(const pb::FoundDevice& card) {
  return nvidia::has_uuid(card) && card.has_minor_number();
}

}  // namespace

bool NvidiaPlugin::is_present() {
  return native::exists("/dev/nvidiactl") || !nvidia::find_smi("").empty();
}

Expected<Survey> NvidiaPlugin::survey_with_nvml(const pb::Discover& request,
                                                const Survey& in_proc) {
  std::vector<std::string> addresses;
  addresses.reserve(in_proc.cards.size());
  for (const auto& card : in_proc.cards) addresses.push_back(card.bus_id());
  const bool cards_changed = std::exchange(addresses_in_proc_, addresses) != addresses;
  troubled_rounds_ = nvml_.is_troubled() ? troubled_rounds_ + 1 : 0;
  if (cards_changed || troubled_rounds_ >= kTroubledRoundsToReopen) {
    troubled_rounds_ = 0;
    nvml_.close();
  }
  const bool on_trial = !std::exchange(nvml_tried_, true) && !request.work_dir().empty();
  if (on_trial) native::open_file(trial_file(request), O_WRONLY | O_CREAT, 0600);
  auto listed =
      nvml_.load(or_default(request.nvidia().library(), "libnvidia-ml.so.1")).and_then([&] {
        return nvml_.survey();
      });
  if (listed) refresh_wiring(*listed, "NVML", [&] { return nvml_.wiring(); });
  if (on_trial) ::unlink(trial_file(request).c_str());
  return listed;
}

Expected<Survey> NvidiaPlugin::survey(const pb::Discover& request, const Survey& in_proc) {
  const auto with_smi = [&](const std::string& why) {
    auto found = nvidia::survey_with_smi(request, last_.cards.empty() ? in_proc : last_);
    if (!found) return found;
    refresh_wiring(*found, "nvidia-smi", [&] { return nvidia::wiring_with_smi(request); });
    if (!why.empty())
      found->warnings.push_back("nvidia-smi stands in for NVML, which failed: " + why);
    return found;
  };
  if (!wants_nvml(request)) return with_smi("");
  if (!nvml_tried_ && native::exists(trial_file(request)) &&
      ++rounds_without_nvml_ <= kRoundsToShunNvml) {
    if (auto found = with_smi("it crashed or hung")) return found;
  }

  auto listed = survey_with_nvml(request, in_proc);
  if (!listed || std::ranges::none_of(listed->cards, is_identified)) {
    auto found = with_smi(listed ? listed->cards[0].reason() : listed.error().message);
    if (found) return found;
    if (!listed) return fail("NVML: {}; {}", listed.error().message, found.error().message);
  }
  return listed;
}

void NvidiaPlugin::refresh_wiring(const Survey& survey, std::string source,
                                  const std::function<nvidia::Wiring()>& read) {
  for (const auto& card : survey.cards) source += fmt::format(" {} {}", card.id(), card.healthy());
  if (source == wiring_source_ && ++wiring_age_ < kRoundsToKeepWiring) return;
  wiring_ = read();
  wiring_source_ = std::move(source);
  wiring_age_ = 0;
}

pb::Discovery NvidiaPlugin::discover(const pb::Discover& request) {
  pb::Discovery found;
  const bool live = request.captured_report().empty();
  const Survey in_proc = live ? nvidia::cards_in_proc(request) : Survey();
  auto surveyed =
      live ? survey(request, in_proc)
           : native::read_file(request.captured_report()).and_then(nvidia::survey_report);
  if (surveyed && live) {
    nvidia::recall_identities(*surveyed, last_);
    nvidia::recall_identities(*surveyed, in_proc);
    last_ = *surveyed;
    if (auto topology = nvidia::apply_wiring(wiring_, surveyed->cards); topology.links_size() > 0)
      *found.mutable_topology() = std::move(topology);
    for (auto& card : surveyed->cards) nvidia::complete_affinity(request, card);
    nvml_.report_faults(*surveyed);
  }
  if (surveyed) {
    nvidia::add_devices(request, *surveyed, found);
    for (const auto& warning : surveyed->warnings) found.add_warnings(warning);
  } else {
    found.set_error(surveyed.error().message);
  }
  if (live) nvidia::add_driver_nodes(request, found);
  return found;
}

}  // namespace berth::devices
