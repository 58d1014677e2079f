#pragma once

#include <memory>

#include "actors/daemon.hpp"
#include "state/store.hpp"

namespace berth::actors {

/// Verifies the store on a thread of its own, soon after the start and then now and again, and logs
/// the damage that this or any read meets. Call it before other threads use the store.
void spawn_store_verifier(caf::actor_system& system, const std::shared_ptr<state::Store>& store);

}  // namespace berth::actors
