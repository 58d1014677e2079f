#pragma once

// While the scheduler refuses a node, the file `refusal` in the node's state folder holds the
// reason. `berth up` reads it, so that it need not wait for a node that cannot join.

#include <string>

#include "native/sys/files.hpp"

namespace berth::native {

inline constexpr const char* kRefusalFile = "refusal";

/// An empty `reason` removes the file. Failures are ignored, since the log has the reason too.
inline void write_refusal(const std::string& state_dir, const std::string& reason) {
  if (reason.empty()) {
    ::unlink(join(state_dir, kRefusalFile).c_str());
  } else if (const auto folder = open_file(state_dir, O_DIRECTORY)) {
    std::ignore = replace_file(folder->get(), kRefusalFile, reason, Sync::no);
  }
}

/// Returns an empty string unless the node is refused.
inline std::string read_refusal(const std::string& state_dir) {
  return read_file(join(state_dir, kRefusalFile)).value_or("");
}

}  // namespace berth::native
