#pragma once

// What every process with actors needs.

#include <caf/all.hpp>
#include <caf/io/all.hpp>
#include <string>

#include "core/model/step.hpp"

namespace berth::actors {

/// Sets up the log on standard error, the signals and the limits of a daemon.
void prepare_process(const std::string& name, const std::string& log_level);

/// Starts the process's actor system, which opens no port and lasts until the process ends.
caf::actor_system& start_actor_system();

[[noreturn]] void sleep_forever();

/// Ends the process at once, as a crash would.
[[noreturn]] void die(std::string_view why);

/// Starts the program anew in this process, as if it had crashed and been restarted.
[[noreturn]] void restart(std::string_view why);

core::Now current_time();
void write_log(const core::Log& entry);

/// The process ends if this actor ever does, rather than limp on without it.
template <class Handle>
Handle vital(Handle actor) {
  caf::actor_cast<caf::abstract_actor*>(actor)->attach_functor(
      [](const caf::error& reason) { die("an actor ended: " + to_string(reason)); });
  return actor;
}

/// Brokers run on the one I/O thread.
template <class Broker, class... Args>
auto spawn_broker(caf::actor_system& system, Args&&... args) {
  caf::actor_config config{&system.middleman().backend()};
  return system.spawn_class<Broker, caf::no_spawn_options>(config, std::forward<Args>(args)...);
}

/// The message of a periodic timer.
struct Tick {};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Tick)
