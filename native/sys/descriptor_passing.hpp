#pragma once

// Messages that carry descriptors, on a socket that keeps their bounds.

#include <optional>
#include <string>
#include <vector>

#include "native/sys/files.hpp"

namespace berth::native {

/// Both ends can read and write.
Expected<Pipe> make_message_sockets();

/// `text` has at most PATH_MAX bytes, and there are at most kMaxInheritedFds descriptors.
bool send_descriptors(int socket, std::string text, const std::vector<int>& descriptors,
                      int flags = 0);

struct PassedDescriptors {
  std::string text;
  std::vector<int> descriptors;  ///< They have the lowest free numbers. The receiver closes them.
};

/// Returns nothing at the end of the connection, or on an error.
std::optional<PassedDescriptors> receive_descriptors(int socket, int flags = 0);

}  // namespace berth::native
