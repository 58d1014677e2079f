#pragma once

// The oldest kernel and the oldest crun that Berth works with.

#include <string>

#include "native/sys/files.hpp"

namespace berth::native {

/// Whether a node can start jobs on this kernel.
Expected<> check_kernel();

/// Whether the kernel can also mount a folder read-only with all that is mounted within it.
Expected<> check_kernel_for_images();

/// Whether that crun does so when it is asked to. An older one leaves the folder writable.
Expected<> check_crun(const std::string& program);

}  // namespace berth::native
