#pragma once

#include <cstdint>

namespace berth::native {

/// Whether a server could not have this TCP port on all addresses of the host. It sends nothing.
bool is_port_taken(std::uint16_t port);

}  // namespace berth::native
