#pragma once

#include "config/daemon/daemon_config.hpp"

namespace berth::actors {

/// Binds the configuration's `dns` address, for UDP.
Expected<int> open_dns_socket(const config::SchedulerConfig& config);

/// Answers A, AAAA and SRV queries for the registry's names, which it asks the scheduler for as any
/// client would. It needs a thread of its own.
[[noreturn]] void serve_dns(int socket, const config::SchedulerConfig& config);

}  // namespace berth::actors
