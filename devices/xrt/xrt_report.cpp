#include "devices/xrt/xrt_report.hpp"

#include <charconv>
#include <nlohmann/json.hpp>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kMaxTextBytes = 200;

/// Null if `object` is none or lacks the key.
const Json& member(const Json& object, const char* key) {
  static const Json nothing;
  const auto found = object.find(key);
  return found == object.end() ? nothing : *found;
}

/// XRT writes every scalar as a string; a file that was edited may not.
std::string text_at(const Json& object, const char* key) {
  const Json& value = member(object, key);
  if (value.is_boolean()) return value.get<bool>() ? "true" : "false";
  if (value.is_number_unsigned()) return std::to_string(value.get<std::uint64_t>());
  if (!value.is_string()) return {};
  return std::string(trim(value.get_ref<const std::string&>()).substr(0, kMaxTextBytes));
}

void add_known(pb::FoundDevice& card, const char* key, const std::string& value) {
  if (!value.empty() && to_lower(value) != "n/a") add_attribute(card, key, value);
}

/// The entry's `id` is the shell's, which all cards of a kind have.
pb::FoundDevice read_card(const Json& entry, const std::string& address, bool is_management) {
  pb::FoundDevice card;
  card.set_id(address);
  card.set_bus_id(address);
  const Json& shell = entry.contains("current_shell") ? member(entry, "current_shell") : entry;
  const bool is_npu = to_lower(text_at(entry, "device_class")) == "ryzen" ||
                      (entry.contains("name") && !shell.contains("vbnv"));
  card.set_kind(is_npu ? "npu" : "fpga");
  card.set_model(text_at(shell, shell.contains("vbnv") ? "vbnv" : "name"));
  add_known(card, "shell_id", text_at(shell, "id"));
  add_known(card, "firmware_version", text_at(entry, "firmware_version"));

  constexpr std::string_view kUser = "user(inst=";
  const std::string instance = text_at(entry, "instance");
  if (instance.starts_with(kUser) && instance.ends_with(')')) {
    const auto digits = instance.substr(kUser.size(), instance.size() - kUser.size() - 1);
    if (const auto number = parse_count(digits, UINT32_MAX)) card.set_minor_number(*number);
  }
  const std::string ready = to_lower(text_at(entry, "is_ready"));
  if (is_management || instance.starts_with("mgmt")) {
    card.set_reason("it is a card's management function, which no job is given");
  } else if (entry.contains("is_ready") && ready != "true" && ready != "1") {
    card.set_reason("XRT says that it is not ready");
  }
  card.set_healthy(card.reason().empty());
  return card;
}

}  // namespace

Expected<XrtReport> parse_xrt_report(std::string_view text) {
  const Json whole = Json::parse(text.begin(), text.end(), nullptr, false);
  if (whole.is_discarded()) return fail("not the JSON of 'xrt-smi examine': it is no JSON");
  const Json& host = member(member(whole, "system"), "host");
  const Json& entries = member(host.is_object() ? host : whole, "devices");
  // An empty list is left out, or written as an empty string.
  const bool is_empty =
      entries.is_string() ? entries.get_ref<const std::string&>().empty() : entries.empty();
  if (is_empty ? !host.is_object() : !entries.is_array())
    return fail("not the JSON of 'xrt-smi examine': it has no list system.host.devices");

  XrtReport report;
  std::set<std::string> seen;
  for (std::size_t index = 0; !is_empty && index < entries.size(); ++index) {
    const Json& entry = host.is_object() ? entries[index] : member(entries[index], "platform");
    const std::string address = to_lower(text_at(entry, "bdf"));
    if (!xrt_instance_of(address) || !seen.insert(address).second) {
      if (report.warnings.empty())
        report.warnings.push_back(fmt::format("device {} has no PCI address of its own", index));
      continue;
    }
    report.cards.push_back(read_card(entry, address, !host.is_object()));
    report.cards.back().set_index(index);
    add_known(report.cards.back(), "xrt_version", text_at(member(host, "xrt"), "version"));
  }
  if (report.cards.empty() && !is_empty)
    return fail("not the JSON of 'xrt-smi examine': no device has a PCI address");
  return report;
}

std::optional<std::uint32_t> xrt_instance_of(std::string_view address) {
  struct Part {
    std::string_view end;
    std::uint32_t max;
    unsigned shift;
  };
  if (!is_plain_name(address)) return std::nullopt;
  std::uint32_t instance = 0;
  for (const auto& [end, max, shift] :
       {Part{":", UINT32_MAX, 16}, Part{":", 255, 8}, Part{".", 31, 3}, Part{"", 7, 0}}) {
    std::uint32_t value = 0;
    const auto read = std::from_chars(address.data(), address.data() + address.size(), value, 16);
    address.remove_prefix(read.ptr - address.data());
    if (read.ec != std::errc() || value > max || address.substr(0, 1) != end) return std::nullopt;
    address.remove_prefix(end.size());
    instance += value << shift;
  }
  return instance;
}

}  // namespace berth::devices
