#include "devices/nvidia/tables.hpp"

#include <algorithm>
#include <array>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "native/sys/files.hpp"

namespace berth::devices::nvidia {
namespace {

using Words = std::vector<std::string>;

constexpr std::array<std::string_view, 6> kPciLinks{"PIX", "PXB", "PHB", "NODE", "SYS", "SOC"};

/// Blanks out colours, also those that have lost their escape character in a paste, and whatever
/// else is not printable ASCII.
std::string plain_text(std::string_view raw) {
  std::string text(raw);
  for (auto at = text.find('['); at != std::string::npos; at = text.find('[', at + 1)) {
    const auto end = text.find_first_not_of("0123456789;", at + 1);
    if (end != std::string::npos && text[end] == 'm') std::fill(&text[at], &text[end] + 1, ' ');
  }
  std::ranges::replace_if(
      text, [](char letter) { return letter != '\n' && (letter < ' ' || letter > '~'); }, ' ');
  return text;
}

/// The words of each line that has any.
std::vector<Words> rows_of(std::string_view raw) {
  const std::string text = plain_text(raw);
  std::vector<Words> rows;
  for (const auto line : native::split(text, '\n')) {
    const auto words = native::split(line, ' ');
    if (!words.empty()) rows.emplace_back(words.begin(), words.end());
  }
  return rows;
}

std::optional<std::uint32_t> number_after(std::string_view prefix, std::string_view word) {
  if (!word.starts_with(prefix)) return std::nullopt;
  const auto number = parse_count(word.substr(prefix.size()), INT32_MAX);
  return number ? std::optional(static_cast<std::uint32_t>(*number)) : std::nullopt;
}

/// `row` has a name, `columns` links, and then perhaps the CPUs and the NUMA node.
Wiring::Card read_row(const Words& row, std::size_t card, std::size_t columns) {
  Wiring::Card wired;
  for (const auto& link : std::span(row).subspan(1, card)) {
    const bool known = number_after("NV", link) || std::ranges::count(kPciLinks, link) > 0;
    wired.links.push_back(known ? link : "");
  }
  const auto rest = std::span(row).subspan(1 + columns);
  if (!rest.empty() && rest[0].find_first_not_of("0123456789,-") == std::string::npos)
    wired.cpus = rest[0];
  if (rest.size() > 1) wired.numa_node = number_after("", rest[1]);
  return wired;
}

/// The last words of a line are "(UUID:" and "VALUE)".
std::string uuid_in(const Words& row) {
  if (row.size() < 3 || row[row.size() - 2] != "(UUID:" || !row.back().ends_with(')')) return {};
  std::string uuid = row.back().substr(0, row.back().size() - 1);
  return is_usable_uuid(uuid) ? uuid : "";
}

}  // namespace

Expected<Wiring> parse_topology(std::string_view text) {
  const auto rows = rows_of(text);
  const auto header = std::ranges::find_if(rows, [](const Words& row) { return row[0] == "GPU0"; });
  if (header == rows.end()) return fail("not the output of 'nvidia-smi topo -m'");
  const auto columns =
      static_cast<std::size_t>(std::ranges::find(*header, "CPU") - header->begin());
  Wiring wiring;
  auto row = header + 1;
  for (std::size_t card = 0; card < columns && number_after("GPU", (*header)[card]);
       ++card, ++row) {
    const std::string name = fmt::format("GPU{}", card);
    if (row == rows.end() || row->front() != name || row->size() <= columns ||
        (*row)[1 + card] != "X") {
      return fail("not the output of 'nvidia-smi topo -m': it has no whole row for {}", name);
    }
    wiring.cards.push_back(read_row(*row, card, columns));
  }
  return wiring;
}

void name_instances(std::string_view listing, Survey& survey) {
  std::string card;
  // An instance's line is: MIG 1g.10gb Device 0: (UUID: MIG-...)
  for (const auto& row : rows_of(listing)) {
    if (row[0] == "GPU") card = uuid_in(row);
    if (row[0] != "MIG" || row.size() != 6) continue;
    for (auto& instance : survey.instances) {
      if (survey.cards[instance.card].id() != card ||
          row[3] != fmt::format("{}:", instance.position)) {
        continue;
      }
      instance.uuid = uuid_in(row);
      instance.profile = row[1];
    }
  }
}

Expected<MemoryByProcess> parse_compute_apps(std::string_view text) {
  MemoryByProcess processes;
  for (const auto line : native::split(text, '\n')) {
    if (trim(line).empty()) continue;
    const auto comma = line.find(',');
    const auto pid = number_after("", trim(line.substr(0, comma)));
    if (!pid || comma == std::string_view::npos)
      return fail("not the output of 'nvidia-smi --query-compute-apps'");
    auto& bytes = processes[static_cast<pid_t>(*pid)];
    if (const auto mib = number_after("", trim(line.substr(comma + 1)))) bytes = *mib * kMiB;
  }
  return processes;
}

std::map<std::string, std::uint32_t> parse_mig_minors(std::string_view text) {
  std::map<std::string, std::uint32_t> minors;
  for (const auto& row : rows_of(text)) {
    if (const auto minor_number = number_after("", row.back()); minor_number && row.size() == 2)
      minors[row[0]] = *minor_number;
  }
  return minors;
}

std::optional<std::uint32_t> parse_major(std::string_view devices, std::string_view driver) {
  for (const auto& row : rows_of(devices.substr(0, devices.find("Block devices")))) {
    if (row.size() == 2 && row[1] == driver) return number_after("", row[0]);
  }
  return std::nullopt;
}

pb::FoundDevice parse_card_information(std::string_view text, const std::string& address,
                                       std::uint32_t index) {
  pb::FoundDevice card = new_card(index);
  card.set_bus_id(address);
  std::string uuid;
  for (const auto& row : rows_of(text)) {
    if (row[0] == "Model:")
      card.set_model(fmt::to_string(fmt::join(std::span(row).subspan(1), " ")));
    if (row.size() != 3) continue;
    if (row[1] == "UUID:") uuid = row[2];
    if (const auto minor_number = number_after("", row[2]); minor_number && row[1] == "Minor:")
      card.set_minor_number(*minor_number);
  }
  finish_card(card, uuid, "the driver");
  return card;
}

}  // namespace berth::devices::nvidia
