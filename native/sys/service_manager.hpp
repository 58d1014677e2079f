#pragma once

// What systemd and a service say to each other. libsystemd would add five libraries to each start.

#include <string_view>

namespace berth::native {

/// Sends lines such as "READY=1" to NOTIFY_SOCKET, if that is set. It never blocks, and returns
/// false only if the message should be sent again.
bool notify_service_manager(std::string_view message);

bool leads_to_journal(int fd);

}  // namespace berth::native
