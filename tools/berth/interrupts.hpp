#pragma once

#include <cstdint>
#include <future>
#include <optional>
#include <string>

namespace berth::tools {

/// Passes this process's signals on to the job of `berth run`, from a thread of its own.
/// Ctrl-C is sent as SIGINT, a second one kills the job, and a third leaves without it.
/// SIGTERM and SIGHUP cancel it. Call this before starting any other thread.
void forward_interrupts(std::string address, std::shared_future<std::uint64_t> job);

/// What a shell would report had the last such signal ended this process, if one has come.
std::optional<int> interrupted_exit_code();

}  // namespace berth::tools
