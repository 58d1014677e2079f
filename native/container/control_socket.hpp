#pragma once

// The socket in a container's folder, on which its shim listens.

#include "native/sys/files.hpp"

namespace berth::native {

/// Creates the socket in `folder`, in place of any earlier one.
Expected<Fd> listen_in(int folder);

/// Returns a connection to the socket in `folder`, or none if no shim listens.
Fd connect_in(int folder);

}  // namespace berth::native
