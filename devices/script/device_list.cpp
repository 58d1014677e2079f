#include "devices/script/device_list.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "devices/script/json_place.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices {
namespace {

using Devices = std::vector<pb::FoundDevice>;

constexpr std::size_t kMaxTextBytes = 1024;
constexpr std::size_t kMaxKindBytes = 63;
constexpr std::int64_t kMaxMib = kMaxBytes / kMiB;

// ---- Values ----

/// For what goes into a job's environment or a table.
std::string one_line(const JsonPlace& place, std::string text) {
  if (text.size() > kMaxTextBytes || printable(text) != text)
    place.refuse(fmt::format("it must be one line of up to {} bytes", kMaxTextBytes));
  return text;
}

std::string plain_name(const JsonPlace& place, std::string name) {
  if (!is_plain_name(name)) {
    place.refuse(place.is_present()
                     ? fmt::format("{} is not a valid name; {}", quote_start(name), kPlainNameRule)
                     : "it is missing");
  }
  return name;
}

/// `expected`, unless empty, is also the default.
std::string read_kind(const JsonPlace& place, const std::string& expected) {
  if (!place.is_present() && !expected.empty()) return expected;
  std::string kind = to_lower(plain_name(place, place.text()));
  if (kind == "cpu" || kind == "memory") place.refuse(kind + " is not a kind of device");
  if (!expected.empty() && kind != expected)
    place.refuse(fmt::format("it is {}, but the configured kind is {}", kind, expected));
  return kind;
}

std::string read_variable(const JsonPlace& place) {
  std::string name = place.text();
  if (!name.empty() && (!is_plain_name(name) || name.find_first_of("-.:") != name.npos))
    place.refuse(quote_start(name) + " is not the name of an environment variable");
  return name;
}

// ---- Spark's forms ----

/// "gpu-0" for the address "0". An address that had to be respelled gets its hash added.
std::string derived_id(const pb::FoundDevice& device) {
  const std::string prefix = device.kind().substr(0, kMaxKindBytes) + '-';
  if (is_plain_name(prefix + device.address())) return prefix + device.address();
  constexpr std::size_t kMaxKeptBytes = 48;
  std::string kept;
  std::uint32_t hash = 2166136261U;  // FNV-1a. Ids are stored, so this may never change.
  for (const char c : device.address()) {
    hash = (hash ^ static_cast<unsigned char>(c)) * 16777619U;
    if (std::isalnum(static_cast<unsigned char>(c)) != 0) {
      kept += c;
    } else if (!kept.empty() && !kept.ends_with('-')) {
      kept += '-';
    }
  }
  return fmt::format("{}{}-{:08x}", prefix, kept.substr(0, kMaxKeptBytes), hash);
}

void add_addresses(const JsonPlace& list, const std::string& kind, Devices& devices) {
  for (const auto& item : list.items()) {
    if (devices.size() == JsonPlace::kMaxItems) {
      item.refuse(fmt::format("there are more than {} addresses", JsonPlace::kMaxItems));
      return;
    }
    pb::FoundDevice device;
    device.set_kind(kind);
    device.set_healthy(true);
    device.set_address(one_line(item, item.as_text()));
    const std::string& address = device.address();
    if (trim(address).empty()) item.refuse("the address is empty");
    const bool is_number = address.find_first_not_of("0123456789") == std::string::npos;
    device.set_id(is_plain_name(address) && !is_number ? address : derived_id(device));
    devices.push_back(std::move(device));
  }
}

/// An address counts once, and one that two kinds have is no id.
Devices with_distinct_ids(Devices listed) {
  Devices devices;
  std::set<std::pair<std::string, std::string>> seen;
  std::map<std::string, int> uses;
  for (auto& device : listed) {
    if (!seen.emplace(device.kind(), device.address()).second) continue;
    ++uses[device.id()];
    devices.push_back(std::move(device));
  }
  for (auto& device : devices) {
    if (uses[device.id()] > 1) device.set_id(derived_id(device));
  }
  return devices;
}

Devices read_spark_output(const JsonPlace& root, const std::string& kind) {
  // Spark ignores other keys, but a misspelt list must not pass for an empty one.
  if (!root["addresses"].is_present()) root.allow_only({"name", "addresses", "devices"});
  if (!root["name"].is_present()) root.refuse("it has neither 'devices' nor Spark's 'name'");
  Devices devices;
  add_addresses(root["addresses"], read_kind(root["name"], kind), devices);
  return with_distinct_ids(std::move(devices));
}

/// Components may list the same hardware, so only one counts. A node is most like a worker.
std::string chosen_component(const std::vector<JsonPlace>& entries) {
  std::set<std::string> components;
  for (const auto& entry : entries) components.insert(entry["id"]["componentName"].text());
  for (const char* component : {"spark.worker", "spark.executor", "spark.driver"}) {
    if (components.contains(component)) return component;
  }
  return components.empty() ? "" : *components.begin();
}

Devices read_resources_file(const JsonPlace& root, const std::string& kind) {
  const auto kind_of = [](const JsonPlace& entry) {
    return read_kind(entry["id"]["resourceName"], "");
  };
  std::vector<JsonPlace> entries;
  std::set<std::string> kinds;
  for (const auto& entry : root.items()) {
    if (!entry["addresses"].is_present()) entry.allow_only({"id", "addresses"});
    kinds.insert(kind_of(entry));
    if (kind.empty() || kind_of(entry) == kind) entries.push_back(entry);
  }
  if (entries.empty() && !kinds.empty())
    root.refuse(fmt::format("it has no resource {}, only {}", kind, fmt::join(kinds, ", ")));
  const std::string component = chosen_component(entries);
  Devices devices;
  for (const auto& entry : entries) {
    if (entry["id"]["componentName"].text() == component)
      add_addresses(entry["addresses"], kind_of(entry), devices);
  }
  return with_distinct_ids(std::move(devices));
}

// ---- Berth's form ----

/// Whether each path so far is shared.
using Paths = std::map<std::string, bool>;

void read_paths(const JsonPlace& list, bool shared, Paths& seen, pb::FoundDevice& device) {
  for (const auto& item : list.items()) {
    const std::string path = one_line(item, item.text());
    if (!path.starts_with('/') || path.find(',') != std::string::npos)
      item.refuse(quote_start(path) + " is not an absolute path without commas");
    if (const auto [known, is_new] = seen.emplace(path, shared);
        !is_new && !(shared && known->second))
      item.refuse(quote_start(path) + " is listed twice; what devices share goes in shared_paths");
    auto& file = *device.add_files();
    file.set_path(path);
    file.set_shared(shared);
  }
}

void read_attributes(const JsonPlace& attributes, pb::FoundDevice& device) {
  for (const auto& key : attributes.keys()) {
    const JsonPlace value = attributes[key];
    if (key == "image" || key == "image_name") value.refuse("the node sets this attribute");
    if (value.is_present())
      add_attribute(device, plain_name(value, key), one_line(value, value.as_text()));
  }
}

void read_figures(const JsonPlace& entry, pb::FoundDevice& device) {
  if (const auto mib = entry["memory_mib"].count(kMaxMib)) device.set_memory_mib(*mib);
  if (const auto mib = entry["memory_used_mib"].count(kMaxMib))
    device.mutable_telemetry()->set_memory_used_mib(*mib);
  if (const auto node = entry["numa_node"].count(INT16_MAX))
    device.set_numa_node(static_cast<std::int32_t>(*node));
  if (const auto percent = entry["utilization"].number(0, 100))
    device.mutable_telemetry()->set_utilization_percent(*percent);
  if (const auto celsius = entry["temperature"].number(-274, 1000))
    device.mutable_telemetry()->set_temperature_celsius(*celsius);
  if (const auto watts = entry["power"].number(0, 1e6))
    device.mutable_telemetry()->set_power_watts(*watts);
}

void read_health(const JsonPlace& entry, pb::FoundDevice& device) {
  const std::string reason = entry["reason"].text().substr(0, kMaxTextBytes);
  device.set_healthy(entry["healthy"].flag().value_or(reason.empty()));
  if (!device.healthy()) device.set_reason(or_default(reason, "its script says so"));
  device.set_fault(entry["fault"].text().substr(0, kMaxTextBytes));
}

Devices read_own_form(const JsonPlace& root, const std::string& kind) {
  root.allow_only({"kind", "visible_variable", "devices"});
  const auto own_or_common = [&](const JsonPlace& entry, const char* key) {
    return entry[key].is_present() || !root[key].is_present() ? entry[key] : root[key];
  };
  Devices devices;
  Paths paths;
  for (const auto& entry : root["devices"].items()) {
    entry.allow_only({"id", "kind", "address", "paths", "shared_paths", "visible_variable", "model",
                      "memory_mib", "numa_node", "attributes", "healthy", "reason", "fault",
                      "utilization", "memory_used_mib", "temperature", "power", "stand_in"});
    pb::FoundDevice& device = devices.emplace_back();
    device.set_id(plain_name(entry["id"], entry["id"].text()));
    device.set_kind(read_kind(own_or_common(entry, "kind"), kind));
    device.set_visible_variable(read_variable(own_or_common(entry, "visible_variable")));
    device.set_address(one_line(entry["address"], entry["address"].as_text()));
    device.set_model(one_line(entry["model"], entry["model"].text()));
    device.set_stand_in(entry["stand_in"].flag().value_or(false));
    read_paths(entry["paths"], false, paths, device);
    read_paths(entry["shared_paths"], true, paths, device);
    read_attributes(entry["attributes"], device);
    read_figures(entry, device);
    read_health(entry, device);
  }
  return devices;
}

Devices read_any_form(const JsonPlace& root, const std::string& kind) {
  if (root.is_list()) return read_resources_file(root, kind);
  if (root["devices"].is_present() && !root["addresses"].is_present())
    return read_own_form(root, kind);
  return read_spark_output(root, kind);
}

}  // namespace

Expected<Devices> parse_device_list(std::string_view text, const std::string& kind) {
  if (text.size() > kMaxListBytes)
    return fail("it is above the limit of {}", format_size(kMaxListBytes));
  const auto root = JsonPlace::parse(text);
  if (!root) return tl::unexpected(root.error());
  Devices devices = read_any_form(*root, kind);
  std::set<std::string_view> ids;
  for (const auto& device : devices) {
    if (!ids.insert(device.id()).second) root->refuse("two devices have the id " + device.id());
  }
  if (!root->error().empty()) return tl::unexpected(root->error());
  return devices;
}

}  // namespace berth::devices
