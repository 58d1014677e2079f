#pragma once

#include "native/container/container_files.hpp"

namespace berth::native {

/// Makes the shim's folder, its manifest and its socket again if someone has deleted them, so that
/// the node can still reach the job and learn how it ends. Returns false if the node's whole state
/// folder has gone, so that there is nowhere to record anything.
bool keep_own_folder(const Manifest& manifest);

}  // namespace berth::native
