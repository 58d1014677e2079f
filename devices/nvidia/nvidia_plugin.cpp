#include "devices/nvidia/nvidia_plugin.hpp"

#include <algorithm>

#include "base/amounts.hpp"
#include "devices/device_file.hpp"
#include "devices/nvidia/driver_files.hpp"
#include "devices/vendor_tool.hpp"
#include "native/sys/process.hpp"

namespace berth::devices {
namespace {

using nvidia::Survey;
using Attach = nvml::Session::Attach;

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

bool answers(const pb::FoundDevice& card) {
  return !card.let_go() && nvidia::has_uuid(card) && card.has_minor_number();
}

/// Lowers what NVML or nvidia-smi offers to what this machine allows, and says why it is no more.
void settle_memory_limit(const pb::Discover& request, pb::FoundDevice& device) {
  const auto settle = [&](pb::MemoryLimit limit, const char* why) {
    device.set_memory_limit(limit);
    device.set_memory_limit_reason(why);
  };
  const std::string sys = or_default(request.folders().sys(), "/sys");
  if (!device.has_memory_mib()) {
    settle(pb::MEMORY_LIMIT_NONE, "the size of its memory is unknown");
  } else if (device.memory_limit() == pb::MEMORY_LIMIT_NONE) {
    settle(pb::MEMORY_LIMIT_NONE, "the driver does not list its processes");
  } else if (!device.parent().empty()) {
    settle(pb::MEMORY_LIMIT_WATCHED, "the driver sets no limits within a MIG instance");
  } else if (device.memory_limit() == pb::MEMORY_LIMIT_WATCHED) {
    settle(pb::MEMORY_LIMIT_WATCHED, "the driver's limit needs NVML 615 or later, kept open");
  } else if (!native::exists(sys + "/fs/cgroup/cgroup.controllers")) {
    settle(pb::MEMORY_LIMIT_WATCHED, "the driver's limit needs cgroup v2 at /sys/fs/cgroup");
  }
}

}  // namespace

bool NvidiaPlugin::is_present() {
  return native::exists("/dev/nvidiactl") || !nvidia::find_smi("").empty();
}

void NvidiaPlugin::close_nvml_if_due(const pb::Discover& request, const Survey& in_proc) {
  std::set<std::string> let_go;
  for (const auto& device : request.let_go()) {
    if (device.parent().empty()) let_go.insert(device.id());
  }
  std::vector<std::string> addresses;
  addresses.reserve(in_proc.cards.size());
  for (const auto& card : in_proc.cards) addresses.push_back(card.bus_id());
  const bool changed = let_go != let_go_ || addresses != addresses_in_proc_;
  if (changed) nvml_opens_all_ = false;  // A failure that made it seem so may have passed.
  let_go_ = std::move(let_go);
  addresses_in_proc_ = std::move(addresses);
  troubled_rounds_ = nvml_.is_troubled() ? troubled_rounds_ + 1 : 0;
  if (changed || troubled_rounds_ >= kTroubledRoundsToReopen) {
    troubled_rounds_ = 0;
    if (!nvml_.close() && changed) needs_restart_ = true;
  }
  if (nvml_.is_outdated()) needs_restart_ = true;
}

Expected<Survey> NvidiaPlugin::open_and_survey(Attach attach, const pb::Discover& request,
                                               Roster roster) {
  auto listed = nvml_.open(attach).and_then([&] { return nvml_.survey(request, roster); });
  if (listed) refresh_wiring(*listed, "NVML", [&] { return nvml_.wiring(); });
  return listed;
}

/// NVML promises nothing about which cards it opens, so the open files are checked.
Expected<Survey> NvidiaPlugin::survey_beside_drained(const pb::Discover& request, Roster roster) {
  if (!nvml_opens_all_) {
    auto listed = open_and_survey(Attach::on_demand, request, roster);
    const auto is_open = [&](const pb::KnownDevice& device) {
      return let_go_.contains(device.id()) && has_open(::getpid(), device);
    };
    if (needs_restart_ || (listed && std::ranges::any_of(listed->cards, answers) &&
                           std::ranges::none_of(request.let_go(), is_open))) {
      return listed;
    }
    nvml_opens_all_ = true;
    if (!nvml_.close()) {
      needs_restart_ = true;
      return listed;
    }
  }
  auto listed = open_and_survey(Attach::all_cards, request, roster);
  if (!nvml_.close()) needs_restart_ = true;
  if (!listed) return listed;
  for (auto& card : listed->cards)
    card.set_memory_limit(std::min(card.memory_limit(), pb::MEMORY_LIMIT_WATCHED));
  listed->warnings.emplace_back(
      "NVML cannot leave a drained card alone, so it is opened only for each look at the cards; "
      "XIDs are missed until that card is resumed");
  return listed;
}

Expected<Survey> NvidiaPlugin::survey_with_nvml(const pb::Discover& request, Roster roster) {
  const bool on_trial = !std::exchange(nvml_tried_, true) && !request.work_dir().empty();
  if (on_trial) native::open_file(trial_file(request), O_WRONLY | O_CREAT, 0600);
  auto listed =
      nvml_.load(or_default(request.nvidia().library(), "libnvidia-ml.so.1")).and_then([&] {
        return let_go_.empty() ? open_and_survey(Attach::all_cards, request, {})
                               : survey_beside_drained(request, roster);
      });
  if (on_trial) ::unlink(trial_file(request).c_str());
  return listed;
}

/// `why` is what is wrong with NVML, if it is wanted.
Expected<Survey> NvidiaPlugin::survey_with_smi(const pb::Discover& request, Roster roster,
                                               const std::string& why) {
  auto found = smi_.survey(request, roster);
  if (!found) return found;
  if (smi_.reaches_all_cards())
    refresh_wiring(*found, "nvidia-smi", [&] { return nvidia::Smi::wiring(request); });
  if (!why.empty())
    found->warnings.push_back("nvidia-smi stands in for NVML, which failed: " + why);
  return found;
}

Expected<Survey> NvidiaPlugin::survey(const pb::Discover& request, Roster roster) {
  if (!roster.empty() && std::ranges::all_of(roster, &pb::FoundDevice::let_go))
    return Survey{{roster.begin(), roster.end()}};
  if (!wants_nvml(request)) return survey_with_smi(request, roster, "");
  if (!nvml_tried_ && native::exists(trial_file(request)) &&
      ++rounds_without_nvml_ <= kRoundsToShunNvml) {
    if (auto found = survey_with_smi(request, roster, "it crashed or hung")) return found;
  }

  auto listed = survey_with_nvml(request, roster);
  if (listed && std::ranges::any_of(listed->cards, answers)) return listed;
  // One card can hold a lock of the library's for which all the others wait.
  if (listed && nvml_.has_hung()) smi_.expect_hang();
  auto found = survey_with_smi(
      request, roster,
      listed ? std::ranges::min(listed->cards, {}, &pb::FoundDevice::let_go).reason()
             : listed.error().message);
  if (found) return found;
  if (!listed) return fail("NVML: {}; {}", listed.error().message, found.error().message);
  return listed;
}

void NvidiaPlugin::refresh_wiring(const Survey& survey, std::string source,
                                  const std::function<nvidia::Wiring()>& read) {
  for (const auto& card : survey.cards)
    source += fmt::format(" {} {}", card.id(), card.healthy() && !card.let_go());
  if (source == wiring_source_ && ++wiring_age_ < kRoundsToKeepWiring) return;
  wiring_ = read();
  wiring_source_ = std::move(source);
  wiring_age_ = 0;
}

pb::Discovery NvidiaPlugin::discover(const pb::Discover& request) {
  pb::Discovery found;
  const bool live = request.captured_report().empty();
  const Survey in_proc = live ? nvidia::cards_in_proc(request) : Survey();
  if (live) close_nvml_if_due(request, in_proc);
  auto surveyed =
      live ? survey(request, nvidia::roster_of(last_.cards.empty() ? in_proc : last_, request))
           : native::read_file(request.captured_report()).and_then(nvidia::survey_report);
  if (surveyed && live) {
    nvidia::recall_identities(*surveyed, last_);
    nvidia::recall_identities(*surveyed, in_proc);
    for (auto& card : surveyed->cards) {
      if (nvidia::is_unified(card)) card.set_memory_mib(native::physical_memory() / kMiB);
    }
    last_ = *surveyed;
    if (auto topology = nvidia::apply_wiring(wiring_, surveyed->cards); topology.links_size() > 0)
      *found.mutable_topology() = std::move(topology);
    for (auto& card : surveyed->cards) nvidia::complete_affinity(request, card);
    nvml_.events().report_faults(*surveyed);
  }
  if (surveyed) {
    nvidia::add_devices(request, *surveyed, found);
    for (auto& device : *found.mutable_devices()) settle_memory_limit(request, device);
    for (const auto& warning : surveyed->warnings) found.add_warnings(warning);
  } else {
    found.set_error(surveyed.error().message);
  }
  if (live) nvidia::add_driver_nodes(request, found);
  found.set_needs_restart(needs_restart_);
  return found;
}

Expected<MemoryByProcess> NvidiaPlugin::memory_by_process(const pb::DeviceWork& work) const {
  return nvml_.reaches(work) ? nvml_.memory_by_process(work) : smi_.memory_by_process(work);
}

}  // namespace berth::devices
