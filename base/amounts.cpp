#include "base/amounts.hpp"

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>
#include <optional>

#include "base/text.hpp"

namespace berth {
namespace {

constexpr std::string_view kDigits = "0123456789";

struct Decimal {
  std::string_view whole;
  std::string_view fraction;
};

std::string_view take_while(std::string_view& text, std::string_view allowed) {
  const auto taken = text.substr(0, text.find_first_not_of(allowed));
  text.remove_prefix(taken.size());
  return taken;
}

/// Consumes digits with an optional point from the front of `text`.
std::optional<Decimal> take_decimal(std::string_view& text) {
  Decimal decimal{take_while(text, kDigits), {}};
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    decimal.fraction = take_while(text, kDigits);
  }
  if (decimal.whole.empty() && decimal.fraction.empty()) return std::nullopt;
  return decimal;
}

/// `decimal` times `unit`, rounded down. Nothing if that is above `max`.
std::optional<Amount> scale(Decimal decimal, std::int64_t unit, std::int64_t max) {
  Amount amount;
  for (const char digit : decimal.whole) {
    amount.value = (amount.value * 10) + ((digit - '0') * unit);
    if (amount.value > max) return std::nullopt;
  }
  std::int64_t part = 0;
  for (auto i = decimal.fraction.size(); i-- > 0;) {
    part += (decimal.fraction[i] - '0') * unit;
    amount.rounded = amount.rounded || part % 10 != 0;
    part /= 10;
  }
  amount.value += part;
  if (amount.value > max) return std::nullopt;
  return amount;
}

std::optional<std::int64_t> quantity_unit(std::string_view unit) {
  if (unit.ends_with('B')) unit.remove_suffix(1);
  if (unit.empty()) return 1;
  const bool binary = unit.size() == 2 && unit.back() == 'i';
  const auto power = std::string_view("KMGTP").find(unit.front() == 'k' ? 'K' : unit.front());
  if (power == unit.npos || (unit.size() > 1 && !binary)) return std::nullopt;
  std::int64_t factor = 1;
  for (std::size_t i = 0; i <= power; ++i) factor *= binary ? 1024 : 1000;
  return factor;
}

std::optional<std::int64_t> size_unit(std::string_view unit) {
  if (unit == "b") return 1;
  const auto power = unit.empty() ? unit.npos : std::string_view("kmgtp").find(unit.front());
  if (power == unit.npos) return std::nullopt;
  unit.remove_prefix(1);
  if (!unit.empty() && unit != "i" && unit != "b" && unit != "ib") return std::nullopt;
  return std::int64_t{1} << (10 * (power + 1));
}

struct TimeUnit {
  Duration length;
  std::array<std::string_view, 5> names;
};

constexpr std::array<TimeUnit, 5> kTimeUnits{{
    {std::chrono::days(1), {"d", "day", "days"}},
    {std::chrono::hours(1), {"h", "hr", "hrs", "hour", "hours"}},
    {std::chrono::minutes(1), {"m", "min", "mins", "minute", "minutes"}},
    {std::chrono::seconds(1), {"s", "sec", "secs", "second", "seconds"}},
    {Duration(1), {"ms"}},
}};

std::optional<Duration> time_unit(std::string_view name) {
  for (const auto& unit : kTimeUnits) {
    if (!name.empty() && std::ranges::find(unit.names, name) != unit.names.end())
      return unit.length;
  }
  return std::nullopt;
}

/// Rewrites "H:M:S" with units. Two fields could be hours or minutes, so they are left to fail.
std::string spell_out_clock(std::string text) {
  if (std::ranges::count(text, ':') != 2) return text;
  text[text.find(':')] = 'h';
  text[text.find(':')] = 'm';
  return text + 's';
}

}  // namespace

Expected<Amount> parse_amount(std::string_view text) {
  std::string_view rest = trim(text);
  const auto decimal = take_decimal(rest);
  if (decimal && rest.starts_with(',')) {
    return fail("'{}' has a comma; write decimals with a point, such as 0.5", printable(text));
  }
  if (!decimal || !rest.empty()) {
    return fail("'{}' is not an amount; write a plain number, such as 2 or 0.25", printable(text));
  }
  const auto amount = scale(*decimal, kWhole, kMaxAmount);
  if (!amount) return fail("{} is above the limit of {}", text, format_amount(kMaxAmount));
  return *amount;
}

Expected<std::int64_t> parse_quantity(std::string_view text, std::string_view unit) {
  std::string_view rest = trim(text);
  const auto decimal = take_decimal(rest);
  const auto factor = quantity_unit(rest.empty() ? unit : trim(rest));
  if (!decimal || !factor) {
    return fail("'{}' is not a quantity; write a number, and perhaps k, M, G, T, P or Ki to Pi",
                printable(text));
  }
  const auto amount = scale(*decimal, *factor, kMaxBytes);
  if (!amount) return fail("{} is above the limit of 4Pi", trim(text));
  if (amount->rounded && *factor == 1) return fail("{} is not a whole number", trim(text));
  return amount->value;
}

Expected<Amount> parse_device_amount(std::string_view text) {
  auto amount = parse_amount(text);
  if (!amount) return amount;
  if (amount->value == 0 && amount->rounded) {
    return fail("{} is below the smallest share, {}", trim(text), format_amount(1));
  }
  if (amount->value >= kWhole && (amount->value % kWhole != 0 || amount->rounded)) {
    return fail(
        "{} is not valid: a share lies within one device, so above 1 only whole numbers "
        "are; ask for {} or {}",
        trim(text), amount->value / kWhole, (amount->value / kWhole) + 1);
  }
  return amount;
}

Expected<Amount> parse_cpu(std::string_view text) {
  auto amount = parse_amount(text);
  if (amount && amount->value < kMinCpu) {
    return fail("{} is below the smallest amount of CPU, {}", trim(text), format_amount(kMinCpu));
  }
  return amount;
}

Expected<std::int64_t> parse_size(std::string_view text) {
  std::string_view rest = trim(text);
  const auto decimal = take_decimal(rest);
  if (decimal && rest.empty()) {
    const auto bare = scale(*decimal, 1, 0);
    if (bare && !bare->rounded) return 0;
    return fail("{0} has no unit; write it as {0}M, {0}G or the like", trim(text));
  }
  const auto unit = size_unit(to_lower(trim(rest)));
  if (!decimal || !unit) {
    return fail("'{}' is not a size; write a number and K, M, G or T, such as 4G or 1.5G",
                printable(text));
  }
  const auto bytes = scale(*decimal, *unit, kMaxBytes);
  if (!bytes) return fail("{} is above the limit of {}", trim(text), format_size(kMaxBytes));
  if (bytes->value == 0 && bytes->rounded) return fail("{} is less than a byte", trim(text));
  return bytes->value;
}

Expected<Duration> parse_duration(std::string_view text) {
  const std::string spelled = spell_out_clock(to_lower(trim(text)));
  if (spelled == "0") return Duration(0);
  if (!spelled.empty() && spelled.find_first_not_of("0123456789.") == std::string::npos) {
    return fail("{0} has no unit; write it as {0}s, {0}m or {0}h", spelled);
  }
  Duration total(0);
  bool rounded = false;
  std::string_view rest = spelled;
  do {
    const auto decimal = take_decimal(rest);
    take_while(rest, " ");
    const auto unit = time_unit(take_while(rest, "abcdefghijklmnopqrstuvwxyz"));
    take_while(rest, " ");
    if (!decimal || !unit) {
      return fail("'{}' is not a duration; write one such as 90s, 10m, 1h30m, 2d or 01:30:00",
                  printable(text));
    }
    const auto part = scale(*decimal, unit->count(), (kMaxDuration - total).count());
    if (!part) return fail("{} is above the limit of {}", spelled, format_duration(kMaxDuration));
    total += Duration(part->value);
    rounded = rounded || part->rounded;
  } while (!rest.empty());
  if (total == Duration(0) && rounded) return fail("{} is less than a millisecond", spelled);
  return total;
}

Expected<std::uint64_t> parse_count(std::string_view text, std::uint64_t max) {
  const auto digits = trim(text);
  if (digits.empty() || digits.find_first_not_of(kDigits) != std::string_view::npos) {
    return fail("'{}' is not a whole number", printable(text));
  }
  std::uint64_t count = 0;
  const auto error = std::from_chars(digits.data(), digits.data() + digits.size(), count).ec;
  if (error != std::errc() || count > max) return fail("{} is above the limit of {}", digits, max);
  return count;
}

Expected<IndexRange> parse_index_range(std::string_view text) {
  constexpr std::uint64_t kMaxIndex = std::numeric_limits<std::int32_t>::max();
  const auto dash = text.find('-');
  const auto first = parse_count(text.substr(0, dash), kMaxIndex);
  const auto last = parse_count(dash == text.npos ? "" : text.substr(dash + 1), kMaxIndex);
  if (!first || !last) {
    return fail("'{}' is not a range; write FIRST-LAST, such as 0-499, with indices up to {}",
                printable(text), kMaxIndex);
  }
  if (*last < *first) return fail("the range {} ends before it begins", trim(text));
  return IndexRange{static_cast<std::uint32_t>(*first),
                    static_cast<std::uint32_t>(*last - *first + 1)};
}

std::string format_amount(std::int64_t amount) {
  std::string text = fmt::format("{}.{:04}", amount / kWhole, amount % kWhole);
  text.erase(text.find_last_not_of('0') + 1);
  if (text.ends_with('.')) text.pop_back();
  return text;
}

std::string format_quantity(std::int64_t amount, std::string_view unit) {
  const auto factor = static_cast<double>(quantity_unit(unit).value_or(1));
  if (factor == 1) return fmt::format("{}{}", amount, unit);
  return fmt::format("{:.10g}{}", static_cast<double>(amount) / factor, unit);
}

std::string_view unit_of(std::string_view quantity) {
  return quantity.substr(quantity.find_last_of(kDigits) + 1);
}

std::string format_size(std::int64_t bytes) {
  constexpr std::string_view kUnits = "BKMGTP";
  std::size_t power = 0;
  while (power + 1 < kUnits.size() && bytes >> (10 * (power + 1)) != 0) ++power;
  // Rounded down, so that a size shown as fitting does fit.
  const std::int64_t hundredths = (bytes * 100) >> (10 * power);
  return format_amount(hundredths * (kWhole / 100)) + kUnits[power];
}

std::string format_duration(Duration duration) {
  std::string text;
  for (const auto& unit : kTimeUnits) {
    if (duration < unit.length) continue;
    text += fmt::format("{}{}", duration / unit.length, unit.names.front());
    duration %= unit.length;
  }
  return text.empty() ? "0s" : text;
}

}  // namespace berth
