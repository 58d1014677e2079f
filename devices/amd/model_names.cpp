#include "devices/amd/model_names.hpp"

#include <fmt/format.h>

#include <array>

#include "base/text.hpp"
#include "native/sys/files.hpp"

namespace berth::devices {
namespace {

constexpr auto kInstincts =
    std::to_array<std::pair<std::uint64_t, std::string_view>>({{0x6860, "MI25"},
                                                               {0x66a1, "MI50 / MI60"},
                                                               {0x738c, "MI100"},
                                                               {0x7408, "MI250X"},
                                                               {0x740c, "MI250X / MI250"},
                                                               {0x740f, "MI210"},
                                                               {0x74a0, "MI300A"},
                                                               {0x74a1, "MI300X"},
                                                               {0x74a2, "MI308X"},
                                                               {0x74a5, "MI325X"},
                                                               {0x74a8, "MI308X HF"},
                                                               {0x74a9, "MI300X HF"},
                                                               {0x74b5, "MI300X VF"},
                                                               {0x74b6, "MI308X VF"},
                                                               {0x74b9, "MI325X VF"},
                                                               {0x75a0, "MI350X"},
                                                               {0x75a3, "MI355X"},
                                                               {0x75b0, "MI350X VF"},
                                                               {0x75b3, "MI355X VF"}});

}  // namespace

std::string instinct_name(std::uint64_t device_id) {
  for (const auto& [id, name] : kInstincts) {
    if (id == device_id) return fmt::format("AMD Instinct {}", name);
  }
  return {};
}

std::string listed_name(std::string_view list, std::uint64_t device_id, std::string_view revision) {
  const auto device = fmt::format("{:04x}", device_id);
  for (const auto line : native::split(list, '\n')) {
    const auto fields = native::split(line, ',');
    if (fields.size() >= 3 && to_lower(fields[0]) == device &&
        "0x" + to_lower(trim(fields[1])) == revision)
      return std::string(trim(fields[2]));
  }
  return {};
}

std::string gfx_target(std::uint64_t version) {
  if (version == 0) return {};
  return fmt::format("gfx{}{:x}{:x}", version / 10'000, version / 100 % 100, version % 100);
}

}  // namespace berth::devices
