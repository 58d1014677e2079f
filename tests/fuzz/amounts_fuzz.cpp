// The input is text as a user might type it, and goes to every parser of base/amounts.hpp.

#include <cstdlib>
#include <limits>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "tests/fuzz/target.hpp"

namespace berth::fuzz {
namespace {

template <class T>
bool accepted(const Expected<T>& result) {
  require(result || !result.error().message.empty(), "a refusal has a reason");
  return result.has_value();
}

void check_amount(std::string_view text, Expected<Amount> (*parse)(std::string_view),
                  std::int64_t min) {
  const auto amount = parse(text);
  if (!accepted(amount)) return;
  require(amount->value >= min && amount->value <= kMaxAmount, "an amount is within its bounds");
  const auto again = parse(format_amount(amount->value));
  require(again && again->value == amount->value && !again->rounded, "an amount reads back");

  constexpr double kFloatError = 1e-4;
  const double dropped = (std::strtod(std::string(text).c_str(), nullptr) * kWhole) -
                         static_cast<double>(amount->value);
  require(dropped > -kFloatError && dropped < (amount->rounded ? 1 : 0) + kFloatError,
          "an amount is what strtod reads, rounded down only with a notice");
}

void check_share(std::string_view text) {
  const auto amount = parse_device_amount(text);
  if (!amount) return;
  require(amount->value < kWhole || (amount->value % kWhole == 0 && !amount->rounded),
          "devices come whole from 1 on");
  require(amount->value > 0 || !amount->rounded, "a share is never rounded to no device");
}

void check_size(std::string_view text) {
  const auto bytes = parse_size(text);
  if (!accepted(bytes)) return;
  require(*bytes >= 0 && *bytes <= kMaxBytes, "a size is within its bounds");
  require(parse_size(std::to_string(*bytes) + "B") == *bytes, "a size in bytes reads back");
  const auto shown = parse_size(format_size(*bytes));
  require(shown && *shown <= *bytes && *bytes - *shown <= (*bytes / 100) + 1,
          "a size is shown rounded down, by at most a hundredth");
}

void check_duration(std::string_view text) {
  const auto duration = parse_duration(text);
  if (!accepted(duration)) return;
  require(*duration >= Duration(0) && *duration <= kMaxDuration, "a duration is within its bounds");
  require(parse_duration(format_duration(*duration)) == *duration, "a duration reads back");
}

void check_count(std::string_view text, std::uint64_t max) {
  const auto count = parse_count(text, max);
  if (!accepted(count)) return;
  require(*count <= max, "a count is within its bound");
  auto digits = trim(text);
  while (digits.size() > 1 && digits.starts_with('0')) digits.remove_prefix(1);
  require(digits == std::to_string(*count), "a count has the digits that were typed");
}

void check_range(std::string_view text) {
  const auto range = parse_index_range(text);
  if (!accepted(range)) return;
  const std::int64_t last = std::int64_t{range->first} + range->count - 1;
  require(range->count > 0 && last <= std::numeric_limits<std::int32_t>::max(),
          "a range is within its bounds");
  const auto again = parse_index_range(fmt::format("{}-{}", range->first, last));
  require(again && again->first == range->first && again->count == range->count,
          "a range reads back");
}

}  // namespace

void try_input(std::string_view input) {
  check_amount(input, parse_device_amount, 0);
  check_amount(input, parse_cpu, kMinCpu);
  check_share(input);
  check_size(input);
  check_duration(input);
  check_count(input, 100);
  check_count(input, std::numeric_limits<std::uint64_t>::max());
  check_range(input);
}

}  // namespace berth::fuzz
