#pragma once

#include <deque>

#include "core/model/disk.hpp"
#include "state/group_commit.hpp"
#include "state/memory_store.hpp"
#include "tools/berth-sim/faults/world.hpp"

namespace berth::sim {

inline constexpr std::string_view kDroppedWrite = "unsynced write dropped";

/// A process around a state machine: its disk, its group commit and its timers. A crash leaves
/// only the store.
template <class Action>
class Daemon {
 public:
  Daemon(World& world, std::string name) : world_(world), name_(std::move(name)) {}
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  virtual ~Daemon() = default;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const state::MemoryStore& store() const { return store_; }
  [[nodiscard]] bool is_up() const { return up_; }

  /// Kills it, and starts it again later. A write under way may or may not have landed.
  void crash(Duration downtime) {
    world_.trace(name_, "is down");
    if (!life_.syncing.empty() && disk_ != core::Disk::unwritable && world_.one_in(2)) {
      store_.commit(life_.syncing);
    } else if (!life_.syncing.empty()) {
      ++world_.outcome.tally.faults[kDroppedWrite];
    }
    if (std::exchange(up_, false)) on_death();
    life_ = {};
    ++lives_;
    later(downtime, [this] {
      world_.trace(name_, "starts");
      up_ = true;
      life_.began = world_.now();
      life_.read_only = disk_ == core::Disk::unwritable;
      on_start();
      if (disk_ != core::Disk::ok) on_disk(disk_);
    });
  }

  /// Crashes it within its next few writes and actions, where a timer would seldom hit.
  void crash_at_work() { life_.fuse = 1 + world_.below(12); }

  /// A write to an unwritable disk ends the process, and the next one only reads the store.
  void fill_disk(core::Disk disk, Duration time) {
    disk_ = disk;
    if (up_) on_disk(core::Disk::low);
    world_.after(time, [this] {
      disk_ = core::Disk::ok;
      if (life_.read_only) crash(world_.latency());
      if (up_) on_disk(disk_);
    });
  }

  [[nodiscard]] bool has_room() const { return disk_ == core::Disk::ok; }

 protected:
  virtual void on_start() = 0;
  virtual void on_death() = 0;
  virtual void on_disk(core::Disk disk) = 0;
  virtual void perform(Action& action) = 0;
  /// Whether a planted bug carries out this action without waiting for the sync.
  [[nodiscard]] virtual bool jumps_the_sync(const Action& action) const = 0;

  [[nodiscard]] World& world() const { return world_; }
  [[nodiscard]] core::Now now() const {
    return {world_.now(), Duration(world_.now() - life_.began)};
  }

  /// Only while it is down.
  void replace_store(state::MemoryStore store) { store_ = std::move(store); }

  /// An event that a crash cancels.
  template <class Event>
  void later(Duration delay, Event event) {
    world_.after(delay, [this, life = lives_, event = std::move(event)] {
      if (life == lives_) event();
    });
  }

  template <class Event>
  void every(Duration interval, Event event) {
    later(interval, [this, interval, event] {
      every(interval, event);
      event();
    });
  }

  void apply(core::Step<Action> step) {
    if (life_.read_only) step.writes.clear();
    core::Step<Action> early;
    std::erase_if(step.actions, [&](const Action& action) {
      if (jumps_the_sync(action)) early.actions.push_back(action);
      return jumps_the_sync(action);
    });
    carry_out(std::move(early));
    carry_out(life_.commits.add(std::move(step)));
  }

 private:
  struct Life {
    std::int64_t began = 0;
    state::GroupCommit<Action> commits;
    core::Writes syncing;
    std::deque<Action> released;
    bool draining = false;
    bool read_only = false;
    std::uint32_t fuse = 0;
  };

  void carry_out(core::Step<Action> work) {
    if (!work.writes.empty()) {
      life_.syncing = std::move(work.writes);
      later(world_.latency(), [this] { sync(); });
    }
    std::ranges::move(work.actions, std::back_inserter(life_.released));
    if (life_.released.empty() || std::exchange(life_.draining, true)) return;
    later(world_.up_to(3ms), [this] { drain(); });
  }

  void sync() {
    if (fuse_blows()) return;
    if (disk_ == core::Disk::unwritable) {
      crash(world_.latency());
      return;
    }
    store_.commit(std::exchange(life_.syncing, {}));
    carry_out(life_.commits.on_synced());
  }

  void drain() {
    while (!life_.released.empty() && !fuse_blows()) {
      Action action = std::move(life_.released.front());
      life_.released.pop_front();
      perform(action);
    }
    life_.draining = false;
  }

  bool fuse_blows() {
    if (life_.fuse == 0) return false;
    if (--life_.fuse > 0) return false;
    crash(world_.up_to(1s));
    return true;
  }

  World& world_;
  std::string name_;
  state::MemoryStore store_;
  core::Disk disk_ = core::Disk::ok;
  Life life_;
  std::uint64_t lives_ = 0;
  bool up_ = false;
};

}  // namespace berth::sim
