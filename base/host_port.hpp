#pragma once

#include <string_view>

namespace berth {

/// The parts of HOST:PORT, which are views of the text and are not checked.
struct HostPort {
  std::string_view host;  ///< An IPv6 address keeps its brackets.
  std::string_view port;  ///< It is empty if there is none.

  /// The host as a resolver takes it.
  [[nodiscard]] constexpr std::string_view bare_host() const {
    return host.starts_with('[') && host.ends_with(']') ? host.substr(1, host.size() - 2) : host;
  }
};

constexpr HostPort split_host_port(std::string_view address) {
  const auto colon = address.rfind(':');
  if (colon == std::string_view::npos || address.ends_with(']')) return {address, {}};
  return {address.substr(0, colon), address.substr(colon + 1)};
}

}  // namespace berth
