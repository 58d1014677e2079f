#pragma once

// Amounts as people type them. Text goes straight to integers, never through a float.

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/failure.hpp"

namespace berth {

using Duration = std::chrono::milliseconds;

/// One device or one CPU, in the ten-thousandths that all shares are counted in.
inline constexpr std::int64_t kWhole = 10'000;
inline constexpr std::int64_t kMinCpu = kWhole / 100;
inline constexpr std::int64_t kMaxAmount = 1'000'000 * kWhole;
inline constexpr std::int64_t kMiB = std::int64_t{1} << 20;
inline constexpr std::int64_t kMaxBytes = std::int64_t{1} << 52;
inline constexpr Duration kMaxDuration = std::chrono::days(3650);

struct Amount {
  std::int64_t value = 0;
  bool rounded = false;  ///< The text had more than four decimals, which were dropped.
};

/// A share of one device such as "0.25", or a whole number of devices.
Expected<Amount> parse_device_amount(std::string_view text);
Expected<Amount> parse_cpu(std::string_view text);

/// Any amount of CPUs or devices together, from 0 on.
Expected<Amount> parse_amount(std::string_view text);

/// A whole number of a counted resource's smallest units, from "3", "1.5k" or "100Gi". k, M, G, T
/// and P are powers of 1000, and Ki to Pi of 1024. A bare number is in `unit`, one of those.
Expected<std::int64_t> parse_quantity(std::string_view text, std::string_view unit = {});

/// Bytes from "4G", "4 GiB" or "4096M". Every unit is binary; only zero may go without one.
Expected<std::int64_t> parse_size(std::string_view text);

/// "90s", "1.5h", "1h30m" or "01:30:00". Only zero may go without a unit.
Expected<Duration> parse_duration(std::string_view text);

Expected<std::uint64_t> parse_count(std::string_view text, std::uint64_t max);

struct IndexRange {
  std::uint32_t first = 0;
  std::uint32_t count = 1;
};

/// "FIRST-LAST", both included.
Expected<IndexRange> parse_index_range(std::string_view text);

std::string format_amount(std::int64_t amount);
std::string format_quantity(std::int64_t amount, std::string_view unit);
/// The unit that `format_quantity` was given.
std::string_view unit_of(std::string_view quantity);
std::string format_size(std::int64_t bytes);
std::string format_duration(Duration duration);

}  // namespace berth
