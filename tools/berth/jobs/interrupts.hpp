#pragma once

#include <future>
#include <optional>

#include "client/include/berth/client.hpp"

namespace berth::tools {

/// Passes this process's signals on to the job of `berth run`, from a thread of its own.
/// Ctrl-C is sent as SIGINT, a second one kills the job, and a third leaves without it.
/// SIGTERM and SIGHUP cancel it. Call this before starting any other thread.
void forward_interrupts(const Client& client, std::shared_future<JobId> job);

/// If such a signal has come, returns the exit code of a process that it had killed.
std::optional<int> interrupted_exit_code();

}  // namespace berth::tools
