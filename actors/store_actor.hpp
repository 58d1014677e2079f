#pragma once

#include <functional>
#include <memory>

#include "actors/daemon.hpp"
#include "core/model/disk.hpp"
#include "state/store.hpp"

namespace berth::actors {

struct Commit {
  state::Batch writes;
};

/// Answers a Commit once it is on disk.
struct Synced {};

/// A store's owner sends it to itself, this long after it has deferred a step.
struct Flush {};
inline constexpr std::chrono::milliseconds kDeferTime(10);

/// Comes every second, unless the store is open only for reading.
struct DiskState {
  core::Disk disk = core::Disk::ok;
};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Commit)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Synced)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Flush)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::DiskState)

namespace berth::actors {

using StoreActor = caf::typed_actor<caf::reacts_to<Commit>, caf::reacts_to<Tick>>;
using StoreOwner = caf::typed_actor<caf::reacts_to<Synced>, caf::reacts_to<DiskState>>;

/// Housekeeping that runs on the store's thread after a batch has been answered.
using AfterCommit = std::function<Expected<>(const state::Batch&)>;

/// Whether there is so little room that new work is refused.
bool is_nearly_full(const std::string& state_dir);

/// A store, and how it could be opened.
struct StoreOnDisk {
  std::string state_dir;
  core::Disk disk = core::Disk::ok;
  std::shared_ptr<state::Store> store;

  /// Looks at the disk. The caller opens the store with `access()`.
  explicit StoreOnDisk(std::string folder);

  [[nodiscard]] state::Access access() const {
    return disk == core::Disk::unwritable ? state::Access::read_only : state::Access::read_write;
  }
};

/// After a write that fails, memory is ahead of the disk, and only a new start brings them together
/// again. So the process ends or, if the disk is full, starts again and opens the store only for
/// reading. It starts once more when there is room.
StoreActor spawn_store_actor(caf::actor_system& system, StoreOnDisk store, StoreOwner owner,
                             AfterCommit after_commit = {});

}  // namespace berth::actors
