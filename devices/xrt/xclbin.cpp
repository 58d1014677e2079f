#include "devices/xrt/xclbin.hpp"

#include <fmt/format.h>

#include <array>
#include <string_view>

#include "native/sys/files.hpp"

namespace berth::devices {
namespace {

constexpr std::string_view kMagic = "xclbin2";
constexpr std::size_t kUuidOffset = 416;
constexpr std::size_t kUuidBytes = 16;

}  // namespace

std::optional<std::string> xclbin_uuid(const std::string& file) {
  std::array<char, kUuidOffset + kUuidBytes> start{};
  const auto opened = native::open_file(file, O_RDONLY);
  if (!opened || ::read(opened->get(), start.data(), start.size()) != std::ssize(start))
    return std::nullopt;
  const std::string_view header(start.data(), start.size());
  const std::string_view bytes = header.substr(kUuidOffset);
  if (!header.starts_with(kMagic) || bytes.find_first_not_of('\0') == bytes.npos)
    return std::nullopt;
  std::string uuid;
  for (const char byte : bytes) uuid += fmt::format("{:02x}", static_cast<unsigned char>(byte));
  for (const std::size_t dash : {8U, 13U, 18U, 23U}) uuid.insert(dash, 1, '-');
  return uuid;
}

}  // namespace berth::devices
