// A stand-in for libnvidia-ml.so.1, with no hardware behind it. It answers from two files beside
// it.
//
// `nvml.state` is read at every call. Each line is a thing, as words of the form KEY=VALUE, in
// which '_' stands for a space. The first is the driver; then come the cards, and then their MIG
// instances. A key that is absent is "not supported". `fail=N` makes every call on the thing return
// N, and `hang=KEY` or `hang=all` makes calls block for as long as the word is there.
//
// An attached card's file in dev/ is held open. All cards are attached at the start, unless that
// is turned off by its flag and the driver has no `eager=1`; a card is then attached with its
// handle.
//
// `nvml.limits` gets a line for each memory limit that is set.
//
// `nvml.events` grows by a line for each event. As with NVML, an event set gets only later events
// of the registered cards and types, and cards are counted only when the library is initialised.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <sstream>
#include <thread>
#include <utility>
#include <vector>

#include "devices/nvidia/nvml_api.hpp"

namespace {

using namespace berth::devices::nvml;
using Thing = std::map<std::string, std::string>;

constexpr Status kUninitialized = 1;
constexpr Status kWrongVersion = 25;
constexpr std::uint64_t kMiB = 1U << 20U;
constexpr std::chrono::milliseconds kStep(10);

/// A handle points at the element whose index is its thing's line.
std::array<char, 64> handles;
std::atomic<unsigned> counted_cards = 0;
std::atomic<bool> initialized = false;

std::mutex books;                // Guards what follows.
std::set<std::string> spikes;    // Those that have been listed.
std::map<Handle, int> attached;  // Descriptors.
std::map<std::pair<Handle, std::string>, MemoryLimits> limits;

struct Events {
  std::mutex mutex;
  std::size_t next = 0;
  std::map<Handle, std::uint64_t> registered;
};

std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

std::filesystem::path beside(const std::string& name) {
  Dl_info self{};
  ::dladdr(handles.data(), &self);
  return std::filesystem::path(self.dli_fname).replace_filename(name);
}

std::vector<Thing> things_in(const char* name) {
  std::ifstream file(beside(name));
  std::vector<Thing> things;
  for (std::string line; std::getline(file, line);) {
    Thing& thing = things.emplace_back();
    for (auto& word : split(line, ' ')) {
      std::ranges::replace(word, '_', ' ');
      thing[word.substr(0, word.find('='))] = word.substr(word.find('=') + 1);
    }
  }
  return things;
}

std::size_t line_of(Handle handle) {
  return static_cast<std::size_t>(static_cast<char*>(handle) - handles.data());
}

/// Calls `use` with the key's value, if there is one to be had.
template <class Use>
Status with_value(Handle handle, const std::string& key, Use use) {
  if (!initialized) return kUninitialized;
  Thing thing;
  while (true) {
    const auto things = things_in("nvml.state");
    if (line_of(handle) >= things.size()) return kGpuIsLost;
    thing = things[line_of(handle)];
    if (thing["hang"] != key && thing["hang"] != "all") break;
    std::this_thread::sleep_for(kStep);
  }
  if (thing.contains("fail")) return std::stoi(thing.at("fail"));
  if (!thing.contains(key)) return kNotSupported;
  use(thing.at(key));
  return kSuccess;
}

template <class Number>
Status get(Handle handle, const std::string& key, Number* number) {
  return with_value(handle, key, [&](const std::string& value) {
    *number = static_cast<Number>(std::stoull(value, nullptr, 0));
  });
}

Status get_text(Handle handle, const std::string& key, char* text, std::size_t size) {
  return with_value(handle, key,
                    [&](const std::string& value) { text[value.copy(text, size - 1)] = '\0'; });
}

std::vector<std::string> list_at(Handle handle, const std::string& key) {
  std::vector<std::string> items;
  with_value(handle, key, [&](const std::string& value) { items = split(value, ','); });
  return items;
}

void attach(std::size_t line) {
  const std::string number = things_in("nvml.state").at(line)["minor"];
  const std::scoped_lock guard(books);
  // A file with no driver behind it can be opened only in this way.
  if (!attached.contains(&handles.at(line)))
    attached[&handles.at(line)] = ::open(beside("dev/nvidia" + number).c_str(), O_PATH | O_CLOEXEC);
}

/// Each is PID:MIB, or with no figure PID. One under `spike` computes in a single listing.
Status get_processes(Handle handle, const char* key, unsigned* count, Process* processes) {
  auto pids = list_at(handle, key);
  if (std::string_view(key) == "computing") {
    for (const auto& spike : list_at(handle, "spike")) {
      const std::scoped_lock guard(books);
      if (spikes.insert(spike).second) pids.push_back(spike);
    }
  }
  if (std::exchange(*count, pids.size()) < pids.size()) return kInsufficientSize;
  for (const auto& pid : pids) {
    const auto parts = split(pid, ':');
    *processes++ = {static_cast<unsigned>(std::stoul(pid)),
                    parts.size() > 1 ? std::stoull(parts[1]) * kMiB : UINT64_MAX};
  }
  return kSuccess;
}

/// Whether the event is one that the set is to have.
bool deliver(Events& set, const Thing& raised, Event* event) {
  const auto number = [&](const char* key) {
    return raised.contains(key) ? static_cast<unsigned>(std::stoul(raised.at(key))) : UINT32_MAX;
  };
  *event = {&handles.at(1 + number("card")), number("type"), number("data"), number("gi"),
            number("ci")};
  const std::scoped_lock guard(set.mutex);
  return (set.registered[event->device] & event->type) != 0;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the names are NVML's.
extern "C" {

Status nvmlInitWithFlags(unsigned flags) {
  const auto things = things_in("nvml.state");
  if (things.at(0).contains("crash")) std::raise(SIGKILL);
  if (things[0].contains("fail")) return std::stoi(things[0].at("fail"));
  counted_cards = std::ranges::count_if(things, [](const Thing& t) { return t.contains("bus"); });
  initialized = true;
  if (flags == kAttachNoCard && !things[0].contains("eager")) return kSuccess;
  for (unsigned index = 0; index < counted_cards; ++index) attach(1 + index);
  return kSuccess;
}

Status nvmlInit_v2() {
  return nvmlInitWithFlags(0);
}

Status nvmlShutdown() {
  const std::scoped_lock guard(books);
  for (const auto& [handle, file] : std::exchange(attached, {})) ::close(file);
  return initialized.exchange(false) ? kSuccess : kUninitialized;
}

Status nvmlDeviceGetCount_v2(unsigned* count) {
  return with_value(handles.data(), "driver", [&](const std::string&) { *count = counted_cards; });
}

Status nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle* handle) {
  if (index >= counted_cards) return kInvalidArgument;
  return with_value(&handles.at(1 + index), "bus", [&](const std::string&) {
    attach(1 + index);
    *handle = &handles.at(1 + index);
  });
}

/// The domain may have four digits or eight.
Status nvmlDeviceGetHandleByPciBusId_v2(const char* bus_id, Handle* handle) {
  auto things = things_in("nvml.state");
  for (unsigned index = 0; index < counted_cards; ++index) {
    if (things.at(1 + index)["bus"].ends_with(bus_id))
      return nvmlDeviceGetHandleByIndex_v2(index, handle);
  }
  return kNotFound;
}

Status nvmlDeviceGetUUID(Handle handle, char* text, unsigned size) {
  return get_text(handle, "uuid", text, size);
}

Status nvmlDeviceGetName(Handle handle, char* text, unsigned size) {
  return get_text(handle, "name", text, size);
}

Status nvmlDeviceGetMinorNumber(Handle handle, unsigned* number) {
  return get(handle, "minor", number);
}

Status nvmlDeviceGetPciInfo_v3(Handle handle, PciInfo* pci) {
  return get_text(handle, "bus", pci->bus_id.data(), pci->bus_id.size());
}

/// `mib` is the total and what is used.
Status nvmlDeviceGetMemoryInfo(Handle handle, Memory* memory) {
  return with_value(handle, "mib", [&](const std::string& value) {
    memory->total = std::stoull(value) * kMiB;
    memory->used = std::stoull(split(value, ',').at(1)) * kMiB;
    memory->free = memory->total - memory->used;
  });
}

/// Only where `reserved` is given, as with a newer driver.
Status nvmlDeviceGetMemoryInfo_v2(Handle handle, MemoryV2* memory) {
  if (memory->version != 0x02000028) return kInvalidArgument;
  Memory older{};
  Status status = get(handle, "reserved", &memory->reserved);
  if (status == kSuccess) status = nvmlDeviceGetMemoryInfo(handle, &older);
  memory->reserved *= kMiB;
  memory->total = older.total;
  memory->free = older.free;
  memory->used = older.used - memory->reserved;
  return status;
}

Status nvmlDeviceGetUtilizationRates(Handle handle, Utilization* busy) {
  return get(handle, "busy", &busy->gpu);
}

Status nvmlDeviceGetTemperature(Handle handle, int, unsigned* celsius) {
  return get(handle, "celsius", celsius);
}

/// `celsius-v` is for a driver that has only this newer call.
Status nvmlDeviceGetTemperatureV(Handle handle, Temperature* temperature) {
  if (temperature->version != 0x0100000c) return kWrongVersion;
  return get(handle, "celsius-v", &temperature->celsius);
}

Status nvmlDeviceGetPowerUsage(Handle handle, unsigned* milliwatts) {
  return get(handle, "milliwatts", milliwatts);
}

Status nvmlDeviceGetComputeRunningProcesses_v3(Handle handle, unsigned* count, Process* list) {
  return get_processes(handle, "computing", count, list);
}

Status nvmlDeviceGetGraphicsRunningProcesses_v2(Handle handle, unsigned* count, Process* list) {
  return get_processes(handle, "drawing", count, list);
}

Status nvmlDeviceGetTotalEccErrors(Handle handle, int type, int counter, std::uint64_t* count) {
  return get(handle, type == 1 && counter == 0 ? "uncorrected" : "other-errors", count);
}

Status nvmlDeviceGetRetiredPagesPendingStatus(Handle handle, int* pending) {
  return get(handle, "retiring", pending);
}

Status nvmlDeviceGetRemappedRows(Handle handle, unsigned*, unsigned*, unsigned* pending,
                                 unsigned* failed) {
  return get(handle, "remapping", pending) == kSuccess ? kSuccess
                                                       : get(handle, "unmappable", failed);
}

Status nvmlDeviceGetFieldValues(Handle handle, int count, FieldValue* values) {
  for (auto& one : std::span(values, static_cast<std::size_t>(count)))
    one.status = one.field == 230 ? get(handle, "recovery", &one.value) : kNotSupported;
  return kSuccess;
}

/// `fabric` is the state and the status; from version 2 on also the mask, and from 3 the summary.
Status nvmlDeviceGetGpuFabricInfo(Handle handle, FabricState* fabric) {
  return with_value(handle, "fabric", [&](const std::string& value) {
    fabric->state = static_cast<std::uint8_t>(std::stoi(value));
    fabric->status = std::stoi(split(value, ',').at(1));
  });
}

Status nvmlDeviceGetGpuFabricInfoV(Handle handle, FabricHealth* health) {
  const auto values = list_at(handle, "fabric");
  if (values.size() < 3) return kFunctionNotFound;
  const bool has_summary = values.size() > 3 && health->version == 0x03000028;
  if (!has_summary && health->version != 0x02000024) return kWrongVersion;
  health->mask = std::stoul(values[2], nullptr, 0);
  if (has_summary) health->summary = static_cast<std::uint8_t>(std::stoi(values[3]));
  return nvmlDeviceGetGpuFabricInfo(handle, &health->fabric);
}

Status nvmlDeviceGetComputeMode(Handle handle, int* mode) {
  return get(handle, "compute-mode", mode);
}

/// `limits` is what setting one returns. With `forgetful`, none is kept.
Status nvmlDeviceSetMemoryLimits_v1(Handle handle, MemoryLimits* wanted) {
  Status refusal = kSuccess;
  if (const Status status = get(handle, "limits", &refusal); status != kSuccess) return status;
  if (refusal != kSuccess || !list_at(handle, "forgetful").empty()) return refusal;
  const std::string uuid = list_at(handle, "uuid").at(0);
  const std::scoped_lock guard(books);
  limits[{handle, wanted->cgroup}] = {nullptr, wanted->soft, wanted->hard};
  std::ofstream(beside("nvml.limits"), std::ios::app)
      << uuid << ' ' << wanted->cgroup << ' ' << wanted->soft << ' ' << wanted->hard << '\n';
  return kSuccess;
}

Status nvmlDeviceGetMemoryLimits_v1(Handle handle, MemoryLimits* kept) {
  return with_value(handle, "limits", [&](const std::string&) {
    const std::scoped_lock guard(books);
    const auto set = limits.find({handle, kept->cgroup});
    kept->soft = set == limits.end() ? 0 : set->second.soft;
    kept->hard = set == limits.end() ? UINT64_MAX : set->second.hard;
  });
}

Status nvmlDeviceGetMigMode(Handle handle, unsigned* current, unsigned*) {
  return get(handle, "mig", current);
}

Status nvmlDeviceGetMaxMigDeviceCount(Handle handle, unsigned* count) {
  return with_value(handle, "mig", [&](const std::string&) { *count = 7; });
}

/// An instance's `place` is its card's index, a colon, and its own.
Status nvmlDeviceGetMigDeviceHandleByIndex(Handle card, unsigned index, Handle* handle) {
  auto things = things_in("nvml.state");
  for (std::size_t line = 0; line < things.size(); ++line) {
    if (things[line]["place"] != std::to_string(line_of(card) - 1) + ':' + std::to_string(index))
      continue;
    *handle = &handles.at(line);
    return kSuccess;
  }
  return kNotFound;
}

Status nvmlDeviceGetGpuInstanceId(Handle handle, unsigned* id) {
  return get(handle, "gi", id);
}

Status nvmlDeviceGetComputeInstanceId(Handle handle, unsigned* id) {
  return get(handle, "ci", id);
}

/// `cpus` is the words of the mask.
Status nvmlDeviceGetCpuAffinity(Handle handle, unsigned, unsigned long* mask) {
  return with_value(handle, "cpus", [&](const std::string& value) {
    for (const auto& word : split(value, ',')) *mask++ = std::stoul(word, nullptr, 0);
  });
}

Status nvmlDeviceGetMemoryAffinity(Handle handle, unsigned, unsigned long* mask, unsigned) {
  return get(handle, "nodes", mask);
}

/// `levels` has one for each card before it.
Status nvmlDeviceGetTopologyCommonAncestor(Handle one, Handle other, int* level) {
  const auto [first, second] = std::minmax(one, other);
  return with_value(second, "levels", [&, index = line_of(first) - 1](const std::string& value) {
    *level = std::stoi(split(value, ',').at(index));
  });
}

/// `links` has for each link the address at its other end, "switch" or "down".
Status nvmlDeviceGetNvLinkState(Handle handle, unsigned link, int* active) {
  const auto ends = list_at(handle, "links");
  if (link >= ends.size()) return kInvalidArgument;
  *active = ends[link] == "down" ? 0 : 1;
  return kSuccess;
}

Status nvmlDeviceGetNvLinkRemotePciInfo_v2(Handle handle, unsigned link, PciInfo* pci) {
  *pci = {};
  list_at(handle, "links").at(link).copy(pci->bus_id.data(), pci->bus_id.size() - 1);
  return kSuccess;
}

/// Only where `typed` is given, as with a newer driver.
Status nvmlDeviceGetNvLinkRemoteDeviceType(Handle handle, unsigned link, int* type) {
  return with_value(handle, "typed", [&](const std::string&) {
    *type = list_at(handle, "links").at(link) == "switch" ? kSwitchDevice : 0;
  });
}

Status nvmlEventSetCreate(EventSet* set) {
  *set = new Events{.next = things_in("nvml.events").size()};
  return kSuccess;
}

Status nvmlEventSetFree(EventSet set) {
  delete static_cast<Events*>(set);
  return kSuccess;
}

Status nvmlDeviceGetSupportedEventTypes(Handle handle, std::uint64_t* types) {
  return get(handle, "events", types);
}

Status nvmlDeviceRegisterEvents(Handle handle, std::uint64_t types, EventSet set) {
  std::uint64_t supported = 0;
  if (const Status status = get(handle, "events", &supported); status != kSuccess) return status;
  if ((types & ~supported) != 0) return kNotSupported;
  auto& events = *static_cast<Events*>(set);
  const std::scoped_lock guard(events.mutex);
  events.registered[handle] |= types;
  return kSuccess;
}

Status nvmlEventSetWait_v2(EventSet set, Event* event, unsigned patience_ms) {
  auto& events = *static_cast<Events*>(set);
  for (unsigned waited_ms = 0;; waited_ms += kStep.count()) {
    const auto raised = things_in("nvml.events");
    while (events.next < raised.size()) {
      if (deliver(events, raised[events.next++], event)) return kSuccess;
    }
    if (waited_ms >= patience_ms) return kTimeout;
    std::this_thread::sleep_for(kStep);
  }
}

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
