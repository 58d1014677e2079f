#include "devices/nvidia/nvml_queries.hpp"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "base/amounts.hpp"

namespace berth::devices::nvml {
namespace {

/// Bounds on what a library is believed.
constexpr unsigned kMaxCards = 1024;
constexpr unsigned kMaxInstances = 64;
constexpr unsigned kMaxLinks = 64;
constexpr unsigned kMaxProcesses = 1024;

constexpr std::uint64_t kLargestPage = 2 * kMiB;

/// Room for 8192 CPUs.
using Mask = std::array<unsigned long, 128>;
constexpr std::size_t kWordBits = sizeof(unsigned long) * 8;

std::string text_of(const Function<Handle, char*, unsigned>& query, Handle handle) {
  std::array<char, kTextBytes + 1> text{};
  return query(handle, text.data(), kTextBytes) == kSuccess ? text.data() : "";
}

std::string bus_id_of(const PciInfo& pci) {
  return {pci.bus_id.begin(), std::ranges::find(pci.bus_id, '\0')};
}

Status read_memory(const Api& api, Handle handle, pb::FoundDevice& device) {
  MemoryV2 newer;
  Status status = api.memory_v2(handle, &newer);
  Memory memory{newer.total, newer.free, newer.used};
  if (status != kSuccess) status = api.memory(handle, &memory);
  if (status != kSuccess) return status;
  device.set_memory_mib(static_cast<std::int64_t>(memory.total / kMiB));
  device.mutable_telemetry()->set_memory_used_mib(static_cast<std::int64_t>(memory.used / kMiB));
  return status;
}

Status read_temperature(const Api& api, Handle handle, int& celsius) {
  if (Temperature newer; api.temperature_v(handle, &newer) == kSuccess) {
    celsius = newer.celsius;
    return kSuccess;
  }
  unsigned older = 0;
  const Status status = api.temperature(handle, kCoreSensor, &older);
  celsius = static_cast<int>(older);
  return status;
}

/// Fails only where the card is beyond use: a sensor that has an error condemns none.
Status read_usage(const Api& api, Handle handle, pb::FoundDevice& card) {
  Utilization busy{};
  int heat = 0;
  unsigned milliwatts = 0;
  const std::array statuses{read_memory(api, handle, card), api.utilization(handle, &busy),
                            read_temperature(api, handle, heat),
                            api.milliwatts(handle, &milliwatts)};
  if (statuses[1] == kSuccess) card.mutable_telemetry()->set_utilization_percent(busy.gpu);
  if (statuses[2] == kSuccess) card.mutable_telemetry()->set_temperature_celsius(heat);
  if (statuses[3] == kSuccess) card.mutable_telemetry()->set_power_watts(milliwatts / 1000.0);
  if (statuses[0] == kNotSupported && !card.divided()) nvidia::mark_unified(card);
  for (const Status status : statuses) {
    if (status == kGpuIsLost || status == kResetRequired || status == kGpuNotFound) return status;
  }
  return statuses[0] == kUnknownError ? kUnknownError : kSuccess;
}

nvidia::MemoryState memory_state(const Api& api, Handle handle) {
  nvidia::MemoryState state;
  if (std::uint64_t errors = 0;
      api.ecc_errors(handle, kUncorrectedErrors, kVolatileCounter, &errors) == kSuccess) {
    state.uncorrected_errors = errors;
  }
  int retiring = 0;
  state.retirement_pending = api.retirement_pending(handle, &retiring) == kSuccess && retiring != 0;
  unsigned rows = 0;
  unsigned pending = 0;
  unsigned failed = 0;
  if (api.remapped_rows(handle, &rows, &rows, &pending, &failed) == kSuccess) {
    state.remapping_pending = pending != 0;
    state.remapping_failed = failed != 0;
  }
  return state;
}

nvidia::Recovery recovery_action(const Api& api, Handle handle) {
  using enum nvidia::Recovery;
  // The last is to drain the card and then reset it.
  constexpr std::array kActions{none, reset, reboot, drain_peers, reset};
  FieldValue action{.field = kRecoveryActionField, .status = kNotSupported};
  if (api.fields(handle, 1, &action) != kSuccess || action.status != kSuccess) return none;
  return action.value < kActions.size() ? kActions[action.value] : other;
}

nvidia::Fabric fabric_state(const Api& api, Handle handle) {
  using enum nvidia::Fabric;
  FabricHealth health;
  Status status = api.fabric_health(handle, &health);
  if (status != kSuccess) {
    health = {.version = versioned(offsetof(FabricHealth, summary), 2)};
    status = api.fabric_health(handle, &health);
  }
  if (status != kSuccess) status = api.fabric(handle, &health.fabric);
  if (status != kSuccess || health.fabric.state == kFabricNotSupported) return well;
  if (health.fabric.state != kFabricCompleted) return not_ready;
  if (health.fabric.status != kSuccess) return failed;
  return health.summary == kFabricUnhealthy || (health.mask & kRouteHealthBits) == kRouteUnhealthy
             ? unhealthy
             : well;
}

void read_condition(const Api& api, Handle handle, pb::FoundDevice& card) {
  int mode = kDefaultCompute;
  if (api.compute_mode(handle, &mode) != kSuccess) mode = kDefaultCompute;
  card.set_whole_only(mode != kDefaultCompute && mode != kProhibitedCompute);
  card.set_reason(nvidia::describe({memory_state(api, handle), recovery_action(api, handle),
                                    fabric_state(api, handle), mode == kProhibitedCompute}));
}

struct User {
  bool draws = false;
  std::optional<std::int64_t> bytes;
};

/// A process can be in several of the driver's lists, each of which has all its memory.
Expected<std::map<pid_t, User>> list_users(const Api& api, Handle handle) {
  std::vector<Process> processes(kMaxProcesses);
  std::map<pid_t, User> users;
  const auto add = [&](const ProcessList& list, bool draws) {
    unsigned count = kMaxProcesses;
    const Status status = list(handle, &count, processes.data());
    if (status != kSuccess) return status;
    if (count > kMaxProcesses) return kInsufficientSize;
    for (const auto& process : std::span(processes).first(count)) {
      User& user = users[static_cast<pid_t>(process.pid)];
      user.draws = draws;
      // The largest number stands for "not available".
      if (std::cmp_less_equal(process.used_memory, kMaxBytes))
        user.bytes =
            std::max(user.bytes.value_or(0), static_cast<std::int64_t>(process.used_memory));
    }
    return kSuccess;
  };
  if (const Status status = add(api.computing, false); status != kSuccess)
    return fail("NVML does not list its processes: {}", describe(status));
  add(api.mps_clients, false);
  add(api.drawing, true);
  return users;
}

void read_holders(const Api& api, Handle handle, pb::FoundDevice& device) {
  const auto users = list_users(api, handle);
  if (!users) return;
  device.set_holders_listed(true);
  device.set_memory_limit(pb::MEMORY_LIMIT_WATCHED);
  for (const auto& [pid, user] : *users) {
    auto& holder = *device.add_holders();
    holder.set_pid(pid);
    holder.set_harmless(user.draws);
  }
}

/// The root cgroup need not have limits, so any other answer than these two counts.
bool takes_limits(const Api& api, Handle handle) {
  MemoryLimits limits{"/sys/fs/cgroup"};
  const Status status = api.limits(handle, &limits);
  return status != kFunctionNotFound && status != kNotSupported;
}

void read_instances(const Api& api, Handle card, std::uint32_t index, Listing& listing) {
  nvidia::Survey& survey = listing.survey;
  unsigned places = 0;
  api.mig_places(card, &places);
  for (unsigned position = 0; position < std::min(places, kMaxInstances); ++position) {
    nvidia::MigInstance instance{index, position};
    Handle handle = nullptr;
    Status status = api.mig_handle(card, position, &handle);
    if (status == kNotFound) continue;
    if (status == kSuccess) status = api.gpu_instance(handle, &instance.gpu_instance);
    if (status == kSuccess) status = api.compute_instance(handle, &instance.compute_instance);
    if (status != kSuccess) {
      survey.warnings.push_back(fmt::format("MIG device {} of card {} cannot be read: {}", position,
                                            index, describe(status)));
      continue;
    }
    if (auto uuid = text_of(api.uuid, handle); nvidia::is_usable_uuid(uuid))
      instance.uuid = std::move(uuid);
    constexpr std::string_view kMark = "MIG ";
    if (const std::string name = text_of(api.name, handle); name.find(kMark) != std::string::npos)
      instance.profile = name.substr(name.find(kMark) + kMark.size());
    read_memory(api, handle, instance.own);
    read_holders(api, handle, instance.own);
    listing.handles[nvidia::as_device(instance, survey.cards[0]).id()] = handle;
    survey.instances.push_back(std::move(instance));
  }
}

/// Such as "0-23,48-71".
std::string ranges_in(const Mask& mask) {
  const auto has = [&](std::size_t bit) {
    return bit < mask.size() * kWordBits &&
           ((mask[bit / kWordBits] >> (bit % kWordBits)) & 1U) != 0;
  };
  std::vector<std::string> ranges;
  for (std::size_t bit = 0; bit < mask.size() * kWordBits; ++bit) {
    if (!has(bit)) continue;
    const std::size_t first = bit;
    while (has(bit + 1)) ++bit;
    ranges.push_back(first == bit ? std::to_string(bit) : fmt::format("{}-{}", first, bit));
  }
  return fmt::to_string(fmt::join(ranges, ","));
}

void read_affinity(const Api& api, Handle handle, nvidia::Wiring::Card& card) {
  constexpr auto kWords = static_cast<unsigned>(Mask().size());
  if (Mask cpus{}; api.cpus(handle, kWords, cpus.data()) == kSuccess) card.cpus = ranges_in(cpus);
  Mask nodes{};
  if (api.numa_nodes(handle, kWords, nodes.data(), kNodeScope) != kSuccess) return;
  if (const auto node = parse_count(ranges_in(nodes), INT32_MAX))
    card.numa_node = static_cast<std::int32_t>(*node);
}

struct NvLinks {
  unsigned to_switches = 0;
  std::map<std::string, unsigned> to_address;
  bool ends_have_types = false;
};

NvLinks read_nvlinks(const Api& api, Handle handle) {
  NvLinks links;
  for (unsigned link = 0; link < kMaxLinks; ++link) {
    int active = 0;
    const Status status = api.link_active(handle, link, &active);
    if (status == kInvalidArgument) break;
    if (status != kSuccess || active == 0) continue;
    int type = 0;
    links.ends_have_types = api.link_end_type(handle, link, &type) == kSuccess;
    if (links.ends_have_types && type == kSwitchDevice) {
      ++links.to_switches;
    } else if (PciInfo end{}; api.link_end(handle, link, &end) == kSuccess) {
      ++links.to_address[nvidia::pci_address(bus_id_of(end))];
    }
  }
  return links;
}

/// Where the driver does not say what a link leads to, an end that two cards have in common and
/// that is no card is a switch.
unsigned count_nvlinks(const NvLinks& from, const NvLinks& to, const std::string& address,
                       const std::vector<std::string>& card_addresses) {
  unsigned count = std::min(from.to_switches, to.to_switches);
  for (const auto& [end, links] : from.to_address) {
    if (end == address) {
      count += links;
    } else if (!from.ends_have_types && to.to_address.contains(end) &&
               std::ranges::count(card_addresses, end) == 0) {
      count += std::min(links, to.to_address.at(end));
    }
  }
  return count;
}

std::string pci_link(const Api& api, Handle from, Handle to) {
  // The levels are 0, 10, 20 and so on. The first is two chips on one board.
  constexpr std::array kLabels{"PIX", "PIX", "PXB", "PHB", "NODE", "SYS"};
  int level = -1;
  if (api.common_ancestor(from, to, &level) != kSuccess || level < 0) return {};
  return kLabels[std::min(static_cast<std::size_t>(level) / 10, kLabels.size() - 1)];
}

}  // namespace

std::string describe(Status status) {
  static const std::map<Status, const char*> meanings{
      {kNotSupported, "not supported"},
      {kNoPermission, "no permission"},
      {kNotFound, "not found"},
      {8, "a power cable is not attached"},
      {9, "the driver is not loaded"},
      {kFunctionNotFound, "the library lacks a function"},
      {kGpuIsLost, "it has fallen off the bus"},
      {kResetRequired, "it needs a reset"},
      {17, "the system denies access"},
      {18, "the driver and the library differ in version"},
      {kGpuNotFound, "no such card"}};
  const auto meaning = meanings.find(status);
  return fmt::format("{} (NVML error {})",
                     meaning == meanings.end() ? "unknown cause" : meaning->second, status);
}

Expected<unsigned> count_cards(const Api& api) {
  unsigned count = 0;
  if (const Status status = api.count(&count); status != kSuccess)
    return tl::unexpected(describe(status));
  if (count == 0 || count > kMaxCards) return fail("it counts {} cards", count);
  return count;
}

Listing read_card(const Api& api, std::uint32_t index, const std::string& bus_id) {
  Handle handle = nullptr;
  Status status =
      bus_id.empty() ? api.handle(index, &handle) : api.handle_at(bus_id.c_str(), &handle);
  if (status != kSuccess) return {nvidia::silent_card(index, bus_id, describe(status))};

  Listing listing;
  pb::FoundDevice& card = listing.survey.cards.emplace_back(nvidia::new_card(index));
  card.set_model(text_of(api.name, handle));
  PciInfo pci{};
  card.set_bus_id(api.pci(handle, &pci) == kSuccess ? bus_id_of(pci) : bus_id);
  if (unsigned number = 0; api.minor_number(handle, &number) == kSuccess)
    card.set_minor_number(number);
  unsigned mode = 0;
  unsigned next_mode = 0;
  card.set_divided(api.mig_mode(handle, &mode, &next_mode) == kSuccess && mode != 0);
  status = read_usage(api, handle, card);
  if (status == kSuccess) {
    read_condition(api, handle, card);
  } else {
    card.set_reason("the card does not answer: " + describe(status));
  }
  nvidia::finish_card(card, text_of(api.uuid, handle), "NVML");
  if (status != kSuccess) return listing;

  listing.handles[card.id()] = handle;
  if (card.divided()) {
    card.set_holders_listed(true);  // Its instances have them.
    read_instances(api, handle, index, listing);
  } else {
    read_holders(api, handle, card);
    if (takes_limits(api, handle)) card.set_memory_limit(pb::MEMORY_LIMIT_DRIVER);
  }
  return listing;
}

Expected<MemoryByProcess> read_memory_by_process(const Api& api, Handle handle) {
  return list_users(api, handle).map([](const std::map<pid_t, User>& users) {
    MemoryByProcess memory;
    for (const auto& [pid, user] : users) memory[pid] = user.bytes;
    return memory;
  });
}

Expected<> set_memory_limit(const Api& api, Handle handle, const std::string& cgroup,
                            std::uint64_t bytes) {
  MemoryLimits wanted{cgroup.c_str(), 0, bytes};
  if (const Status status = api.set_limits(handle, &wanted); status != kSuccess)
    return fail("the driver refused the limit: {}", describe(status));
  MemoryLimits kept{cgroup.c_str()};
  if (const Status status = api.limits(handle, &kept); status != kSuccess)
    return fail("the driver does not confirm the limit: {}", describe(status));
  // The driver may round to its pages.
  if (std::max(kept.hard, bytes) - std::min(kept.hard, bytes) > kLargestPage)
    return fail("the driver keeps a limit of {} bytes, and not of {}", kept.hard, bytes);
  return {};
}

nvidia::Wiring read_wiring(const Api& api, const Listing& listing) {
  std::vector<Handle> handles;
  std::vector<std::string> addresses;
  for (const auto& card : listing.survey.cards) {
    const auto handle = listing.handles.find(card.id());
    handles.push_back(handle == listing.handles.end() ? nullptr : handle->second);
    addresses.push_back(nvidia::pci_address(card.bus_id()));
  }
  nvidia::Wiring wiring;
  std::vector<NvLinks> nvlinks(handles.size());
  for (std::size_t card = 0; card < handles.size(); ++card) {
    auto& wired = wiring.cards.emplace_back();
    wired.links.resize(card);
    if (handles[card] == nullptr) continue;
    read_affinity(api, handles[card], wired);
    if (handles.size() > 1) nvlinks[card] = read_nvlinks(api, handles[card]);
    for (std::size_t other = 0; other < card; ++other) {
      if (handles[other] == nullptr) continue;
      const auto count = count_nvlinks(nvlinks[card], nvlinks[other], addresses[other], addresses);
      wired.links[other] =
          count > 0 ? fmt::format("NV{}", count) : pci_link(api, handles[card], handles[other]);
    }
  }
  return wiring;
}

}  // namespace berth::devices::nvml
