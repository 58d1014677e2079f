#pragma once

#include <chrono>
#include <functional>
#include <memory>

#include "actors/daemon.hpp"
#include "core/model/disk.hpp"
#include "state/commit_log.hpp"
#include "state/store.hpp"

namespace berth::actors {

/// Runs a callback of a `state::Driver` in the actor that hosts the driver.
struct DriverCallback {
  std::function<void()> run;
};

/// The store's actor sends `on_durable` back to its owner once the batch is synced.
struct Commit {
  state::Batch batch;
  DriverCallback on_durable;
};

/// It comes every second, unless the store is open only for reading.
struct DiskState {
  core::Disk disk = core::Disk::ok;
};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::DriverCallback)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Commit)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::DiskState)

namespace berth::actors {

using StoreActor = caf::typed_actor<caf::reacts_to<Commit>, caf::reacts_to<Tick>>;
using StoreOwner = caf::typed_actor<caf::reacts_to<DriverCallback>, caf::reacts_to<DiskState>>;

/// Does `state::DriverHost::call_after` for an actor.
template <class Actor>
void send_callback(Actor* self, Duration delay, std::function<void()> callback) {
  if (delay == Duration(0)) {
    self->send(self, DriverCallback{std::move(callback)});
  } else {
    self->delayed_send(self, delay, DriverCallback{std::move(callback)});
  }
}

/// Whether there is so little room that new work is refused.
bool is_nearly_full(const std::string& state_dir);

/// A store, and how it could be opened.
struct StoreOnDisk {
  std::string state_dir;
  core::Disk disk = core::Disk::ok;
  std::shared_ptr<state::Store> store;

  /// Checks the free space. The caller then opens the store with `access()`.
  explicit StoreOnDisk(std::string folder);

  [[nodiscard]] state::Access access() const {
    return disk == core::Disk::unwritable ? state::Access::read_only : state::Access::read_write;
  }
};

/// The log of a single daemon: its own store, written by an actor with a thread of its own.
///
/// After a write that fails, memory is ahead of the disk, and only a new start brings them together
/// again. So the process ends or, if the disk is full, starts again and opens the store only for
/// reading. It starts once more when there is room.
class StoreLog final : public state::CommitLog {
 public:
  /// Housekeeping that runs on the store's thread after a batch has been reported durable.
  using AfterCommit = std::function<Expected<>(const state::Batch&)>;
  /// Gets each batch's time until it was durable, and its size. It runs in the owner.
  using SyncObserver = std::function<void(std::chrono::steady_clock::duration, std::size_t)>;

  /// Spawns the store's actor. It has to be called before the first append.
  void start(caf::actor_system& system, StoreOnDisk store, StoreOwner owner,
             AfterCommit after_commit = {}, SyncObserver observer = {});

  void append(state::Batch batch, std::function<void()> on_durable) override;

 private:
  StoreActor writer_;
  SyncObserver observer_;
};

}  // namespace berth::actors
