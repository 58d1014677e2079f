#include "devices/intel_fpga/aocl_report.hpp"

#include <algorithm>
#include <charconv>
#include <optional>
#include <set>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "devices/vendor_tool.hpp"

namespace berth::devices {
namespace {

using Cards = std::vector<pb::FoundDevice>;

constexpr auto kNowhere = std::string_view::npos;
constexpr std::string_view kDigits = "0123456789";
constexpr std::string_view kLowerCase = "abcdefghijklmnopqrstuvwxyz";
constexpr std::size_t kMaxTextBytes = 240;
constexpr std::uint64_t kMaxMajor = 4095;
constexpr std::uint64_t kMaxMinor = (1U << 20) - 1;
constexpr double kMaxFigure = 10'000;
constexpr double kAbsoluteZero = -273;
constexpr std::string_view kNoRow = "aocl names it and cannot open it";

/// Without a byte-order mark and colours, and with spaces for tabs and other control characters.
std::string plain_text(std::string_view text) {
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    if (text.substr(at).starts_with("\x1B[")) {
      at = std::min(text.find_first_not_of("0123456789;?", at + 2), text.size());
    } else if (byte == '\n' || byte == '\r') {
      plain += '\n';
    } else {
      plain += byte < ' ' ? ' ' : text[at];
    }
  }
  return plain;
}

std::string_view take_word(std::string_view& text) {
  const auto word = text.substr(0, text.find(' '));
  text = trim(text.substr(word.size()));
  return word;
}

/// What follows `label`, which is in lower case, and an equals sign or a colon if there is one.
std::optional<std::string_view> after(std::string_view line, std::string_view label) {
  const auto at = to_lower(line).find(label);
  if (at == kNowhere) return std::nullopt;
  line = trim(line.substr(at + label.size()));
  return line.starts_with('=') || line.starts_with(':') ? trim(line.substr(1)) : line;
}

/// A missing sensor reads "NA" or -999.
std::optional<double> figure_after(std::string_view line, std::string_view label) {
  const auto text = after(line, label).value_or("");
  double value = 0;
  const auto read = std::from_chars(text.data(), text.data() + text.size(), value);
  if (read.ec == std::errc() && value > kAbsoluteZero && value < kMaxFigure) return value;
  return std::nullopt;
}

std::optional<std::uint32_t> alias_number(std::string_view word) {
  if (!word.starts_with("acl") || !is_plain_name(word)) return std::nullopt;
  const auto number = parse_count(word.substr(3), UINT32_MAX);
  return number ? std::optional<std::uint32_t>(*number) : std::nullopt;
}

pb::FoundDevice card_named(std::string_view alias) {
  pb::FoundDevice card;
  card.set_kind("fpga");
  card.set_id(std::string(alias));
  card.set_address(card.id());
  if (const auto number = alias_number(alias)) card.set_index(*number);
  return card;
}

struct Row {
  std::string_view name;
  std::string_view status;
  std::string_view information;
};

/// A long name runs into its status. Indentation says nothing, since pasted text loses it.
std::optional<Row> parse_row(std::string_view line) {
  Row row{.name = take_word(line)};
  const auto capital = row.name.find_last_not_of(kLowerCase);
  if (capital != kNowhere && capital > 0 && capital + 3 < row.name.size() &&
      std::isupper(static_cast<unsigned char>(row.name[capital])) != 0) {
    row.status = row.name.substr(capital);
    row.name = row.name.substr(0, capital);
  } else {
    row.status = take_word(line);
  }
  row.information = line;
  if (!is_plain_name(row.name) || row.name.find_first_of(kDigits) == kNowhere ||
      row.name.ends_with(':') || row.status.empty())
    return std::nullopt;
  const std::string status = to_lower(row.status);
  const bool is_usual = status == "passed" || status == "failed" || status == "uninitialized";
  const bool is_a_cards = row.name.starts_with("acl") || row.name.find('_') != kNowhere;
  const bool is_a_word = status.find_first_not_of(kLowerCase) == kNowhere && status != row.status;
  return is_usual || (is_a_cards && is_a_word) ? std::optional(row) : std::nullopt;
}

/// The alias in "----- acl0 -----".
std::string_view alias_between_dashes(std::string_view line) {
  const auto begin = line.find("-- acl");
  if (begin == kNowhere) return {};
  line.remove_prefix(begin + 3);
  const auto word = take_word(line);
  return alias_number(word) && line.starts_with("--") ? word : std::string_view();
}

/// Takes the report a line at a time. A section is about one alias, or in the oldest layout all.
class Reader {
 public:
  void take(std::string_view line) {
    if (std::exchange(alias_follows_, false) && alias_number(line)) {
      begin_section(line);
      return;
    }
    if (line.find("DIAGNOSTIC_PASSED") != kNowhere) end_section("");
    if (line.find("DIAGNOSTIC_FAILED") != kNowhere) end_section("aocl says DIAGNOSTIC_FAILED");
    if (const auto alias = alias_between_dashes(line); !alias.empty()) {
      begin_section(alias);
    } else if (line.starts_with("Device Name:")) {
      const auto name = after(line, "name").value_or("");
      alias_follows_ = name.empty();
      if (alias_number(name)) begin_section(name);
    } else if (after(line, "no devices attached") || after(line, "no active device")) {
      end_section(kNoVerdict);
      says_none_ = true;
    } else if (const auto vendor = after(line, "vendor:")) {
      vendor_ = vendor->substr(0, kMaxTextBytes);
    } else if (line.ends_with("Information") && line.find("Status") != kNowhere) {
      in_table_ = true;
    } else if (const auto row = expects_row() ? parse_row(line) : std::nullopt) {
      add_row(*row);
    } else if (!section_.empty()) {
      add_detail(line, section_.back());
    }
  }

  Expected<Cards> finish() {
    end_section(kNoVerdict);
    if (cards_.empty() && !says_none_)
      return fail("not the output of 'aocl diagnose': it names no card");
    std::set<std::string> names;
    std::set<std::string> aliases;
    for (const auto& card : cards_) {
      if (!names.insert(card.id()).second) return fail("aocl lists {} twice", card.id());
      if (!aliases.insert(card.address()).second)
        return fail("aocl lists {} twice", card.address());
    }
    return std::move(cards_);
  }

 private:
  static constexpr std::string_view kNoVerdict = "aocl's report on it ends without a verdict";

  void begin_section(std::string_view alias) {
    end_section(kNoVerdict);
    alias_ = alias;
  }

  [[nodiscard]] bool expects_row() const { return alias_.empty() ? in_table_ : section_.empty(); }

  /// A bad verdict that no row accounts for counts against every row.
  void end_section(std::string_view complaint) {
    if (section_.empty() && !alias_.empty())
      section_.emplace_back(card_named(alias_)).set_reason(std::string(kNoRow));
    const bool all_passed = std::ranges::all_of(section_, &pb::FoundDevice::healthy);
    for (auto& card : section_) {
      if (all_passed) card.set_reason(std::string(complaint));
      card.set_healthy(card.reason().empty());
      cards_.push_back(std::move(card));
    }
    section_.clear();
    alias_.clear();
    vendor_.clear();
    in_table_ = false;
  }

  void add_row(Row row) {
    std::string alias = alias_;
    if (alias.empty()) {
      alias = alias_number(row.name) ? std::string(row.name)
                                     : fmt::format("acl{}", cards_.size() + section_.size());
    }
    if (const auto open = row.information.rfind('(');
        open != kNowhere && row.information.ends_with(')')) {
      const auto inside = row.information.substr(open + 1, row.information.size() - open - 2);
      if (inside == row.name ||
          (alias_number(row.name) && inside.starts_with("acl") && is_plain_name(inside))) {
        row.name = inside;
        row.information = trim(row.information.substr(0, open));
      }
    }
    auto& card = section_.emplace_back(card_named(alias));
    card.set_id(std::string(row.name));
    card.set_healthy(to_lower(row.status) == "passed");
    const std::string information(row.information.substr(0, kMaxTextBytes));
    if (card.healthy()) {
      card.set_model(information);
    } else {
      card.set_reason(fmt::format("aocl says {}{}{}", row.status.substr(0, kMaxTextBytes),
                                  information.empty() ? "" : ": ", information));
    }
    if (!vendor_.empty()) add_attribute(card, "vendor", vendor_);
  }

  static void add_detail(std::string_view line, pb::FoundDevice& card) {
    auto bus = after(line, "bus:slot.func");
    if (!bus && line.starts_with("PCIe")) bus = trim(line.substr(4));
    if (bus) {
      bus = bus->substr(0, bus->find_first_of(", "));
      if (!full_pci_address(*bus).empty()) card.set_bus_id(std::string(*bus));
    } else if (const auto degrees = figure_after(line, "fpga temperature")) {
      card.mutable_telemetry()->set_temperature_celsius(*degrees);
    } else if (const auto watts = figure_after(line, "total card power usage")) {
      card.mutable_telemetry()->set_power_watts(*watts);
    } else if (!card.healthy() && !line.starts_with("Found ") && !line.starts_with("--") &&
               card.reason().size() + line.size() < kMaxTextBytes) {
      card.mutable_reason()->append(" ").append(line);
    }
  }

  Cards cards_;
  Cards section_;
  std::string alias_;
  std::string vendor_;
  bool alias_follows_ = false;
  bool in_table_ = false;
  bool says_none_ = false;
};

Expected<pb::FoundDevice> parse_list_entry(std::string_view entry) {
  const auto slash = entry.find('/');
  const auto numbers = slash == kNowhere ? "" : entry.substr(slash + 1);
  const auto colon = numbers.find(':');
  const auto major_number = parse_count(numbers.substr(0, colon), kMaxMajor);
  const auto minor_number =
      parse_count(colon == kNowhere ? "" : numbers.substr(colon + 1), kMaxMinor);
  if (!is_plain_name(entry.substr(0, slash)) || !major_number || !minor_number) {
    return fail("'{}' is not ALIAS/MAJOR:MINOR in decimal, such as acl0/243:0",
                printable(entry.substr(0, kMaxTextBytes)));
  }
  pb::FoundDevice card = card_named(entry.substr(0, slash));
  card.set_healthy(true);
  card.set_minor_number(*minor_number);
  auto& number = *card.add_files()->mutable_number();
  number.set_major_number(*major_number);
  number.set_minor_number(*minor_number);
  return card;
}

}  // namespace

Expected<Cards> parse_aocl_report(std::string_view text) {
  const std::string plain = plain_text(text);
  Reader reader;
  for (const auto line : native::split(plain, '\n')) {
    if (!trim(line).empty()) reader.take(trim(line));
  }
  return reader.finish();
}

Expected<Cards> parse_card_list(std::string_view text) {
  std::string plain = plain_text(text);
  std::ranges::replace_if(
      plain, [](char c) { return c == '\n' || c == ' '; }, ',');
  Cards cards;
  std::set<std::string> seen;
  for (const auto entry : native::split(plain, ',')) {
    auto card = parse_list_entry(entry);
    if (!card) return tl::unexpected(card.error());
    const auto& number = card->files(0).number();
    if (!seen.insert(card->id()).second ||
        !seen.insert(fmt::format("/{}:{}", number.major_number(), number.minor_number())).second)
      return fail("{} repeats an alias or a device number", entry);
    cards.push_back(std::move(*card));
  }
  if (cards.empty()) return fail("the list names no card; write it as acl0/243:0,acl1/244:0");
  return cards;
}

std::string full_pci_address(std::string_view text) {
  const auto take_last = [&](char separator) {
    const auto at = text.rfind(separator);
    const auto part = text.substr(at + 1);
    text = text.substr(0, at == kNowhere ? 0 : at);
    return part;
  };
  const auto read = [](std::string_view digits, int base, unsigned max) {
    unsigned value = 0;
    const auto [end, error] =
        std::from_chars(digits.data(), digits.data() + digits.size(), value, base);
    const bool whole = error == std::errc() && end == digits.data() + digits.size();
    return whole && value <= max ? std::optional(value) : std::nullopt;
  };
  const auto function = read(take_last('.'), 16, 7);
  const auto slot = read(take_last(':'), 16, 31);
  const auto bus_digits = take_last(':');
  const auto bus = read(bus_digits, bus_digits.size() == 3 ? 10 : 16, 255);
  const auto domain = read(text.empty() ? "0" : text, 16, UINT32_MAX);
  if (!function || !slot || !bus || !domain) return {};
  return fmt::format("{:04x}:{:02x}:{:02x}.{}", *domain, *bus, *slot, *function);
}

bool has_row(const pb::FoundDevice& card) {
  return card.reason() != kNoRow;
}

}  // namespace berth::devices
