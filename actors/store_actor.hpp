#pragma once

#include <functional>
#include <memory>

#include "actors/daemon.hpp"
#include "state/store.hpp"

namespace berth::actors {

struct Commit {
  core::Writes writes;
};

/// Answers a Commit once it is on disk.
struct Synced {};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Commit)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Synced)

namespace berth::actors {

using StoreActor = caf::typed_actor<caf::reacts_to<Commit>>;
using StoreOwner = caf::typed_actor<caf::reacts_to<Synced>>;

/// Housekeeping that runs on the store's thread after a batch has been answered.
using AfterCommit = std::function<state::StoreResult<>(const core::Writes&)>;

/// A write that fails ends the process: memory is then ahead of the disk, and a restart is the one
/// way to bring them together again.
StoreActor spawn_store_actor(caf::actor_system& system, std::shared_ptr<state::Store> store,
                             StoreOwner owner, AfterCommit after_commit = {});

}  // namespace berth::actors
