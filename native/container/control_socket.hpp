#pragma once

// The socket in a container's folder, on which its shim listens.

#include "native/sys/files.hpp"

namespace berth::native {

/// Replaces an old one.
Expected<Fd> listen_in(int folder);

/// None if no shim listens.
Fd connect_in(int folder);

}  // namespace berth::native
