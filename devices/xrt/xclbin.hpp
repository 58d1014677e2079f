#pragma once

#include <optional>
#include <string>

namespace berth::devices {

/// The UUID in an xclbin's header, written as the driver shows that of the loaded bitstream.
/// Nothing if the file is no xclbin, or has none.
std::optional<std::string> xclbin_uuid(const std::string& file);

}  // namespace berth::devices
