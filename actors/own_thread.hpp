#pragma once

#include <utility>

#include "actors/daemon.hpp"

namespace berth::actors {

/// Spawns a detached actor that begins with `function(self)`.
template <class Self = caf::event_based_actor*, class Function>
auto spawn_on_own_thread(caf::actor_system& system, Function function) {
  // As an argument, because CAF dereferences a null pointer when it spawns a function without any.
  return system.spawn<caf::detached>([](Self self, const Function& body) { return body(self); },
                                     std::move(function));
}

}  // namespace berth::actors
