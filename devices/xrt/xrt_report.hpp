#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/failure.hpp"
#include "proto/plugin.pb.h"

namespace berth::devices {

struct XrtReport {
  std::vector<pb::FoundDevice> cards;  ///< Known by their PCI addresses, with no files.
  std::vector<std::string> warnings;
};

/// The JSON of `xrt-smi examine` or `xbutil examine`. That of `xbmgmt` is read too, and its cards
/// are unhealthy, since they are management functions.
Expected<XrtReport> parse_xrt_report(std::string_view text);

/// The number in the names of a PCI function's files in /dev/xfpga; nothing unless `address` is
/// written as "0000:b3:00.1".
std::optional<std::uint32_t> xrt_instance_of(std::string_view address);

}  // namespace berth::devices
