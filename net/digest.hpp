#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace berth::net {

/// The largest FPGA image that a node reads.
inline constexpr std::int64_t kMaxBitstreamBytes = std::int64_t{4} << 30;

/// In hexadecimal, as sha256sum prints it. Nothing if the file cannot be read.
std::optional<std::string> sha256_of_file(const std::string& path);

std::string sha256_of(std::string_view bytes);

}  // namespace berth::net
