#pragma once

#include <deque>
#include <optional>

#include "core/model/disk.hpp"
#include "state/driver.hpp"
#include "state/memory_store.hpp"
#include "tools/berth-sim/faults/world.hpp"

namespace berth::sim {

inline constexpr std::string_view kDroppedWrite = "unsynced write dropped";

/// A simulated process, which is both the host and the log of a real driver. It models the disk,
/// the timers and crashes. A crash leaves only the store.
template <class Action>
class Daemon : protected state::DriverHost<Action>, protected state::CommitLog {
 public:
  Daemon(World& world, std::string name) : world_(world), name_(std::move(name)) {}
  Daemon(const Daemon&) = delete;
  Daemon& operator=(const Daemon&) = delete;
  ~Daemon() override = default;

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const state::MemoryStore& store() const { return store_; }
  [[nodiscard]] bool is_up() const { return is_up_; }

  /// Kills the process, and starts it again after `downtime`. A batch that was being written may or
  /// may not have reached the store.
  void crash(Duration downtime) {
    world_.trace(name_, "is down");
    if (process_.syncing && disk_ != core::Disk::unwritable && world_.one_in(2)) {
      store_.commit(*process_.syncing);
    } else if (process_.syncing) {
      ++world_.outcome.tally.faults[kDroppedWrite];
    }
    if (std::exchange(is_up_, false)) on_crash();
    process_ = {};
    ++crashes_;
    later(downtime, [this] {
      world_.trace(name_, "starts");
      is_up_ = true;
      process_.started_at = world_.now();
      process_.is_read_only = disk_ == core::Disk::unwritable;
      on_start();
      if (disk_ != core::Disk::ok) on_disk(disk_);
    });
  }

  /// Crashes the process within its next few syncs and actions, which a random time seldom hits.
  void crash_while_busy() { process_.operations_until_crash = 1 + world_.below(12); }

  /// A write to an unwritable disk ends the process, and the next process only reads the store.
  void fill_disk(core::Disk disk, Duration time) {
    disk_ = disk;
    if (is_up_) on_disk(core::Disk::low);
    world_.after(time, [this] {
      disk_ = core::Disk::ok;
      if (process_.is_read_only) crash(world_.latency());
      if (is_up_) on_disk(disk_);
    });
  }

  [[nodiscard]] bool has_room() const { return disk_ == core::Disk::ok; }

 protected:
  virtual void on_start() = 0;
  virtual void on_crash() = 0;
  virtual void on_disk(core::Disk disk) = 0;
  virtual void carry_out(Action& action) = 0;
  /// Whether a planted bug releases this action without waiting for the sync.
  [[nodiscard]] virtual bool skips_sync(const Action& action) const = 0;

  [[nodiscard]] World& world() const { return world_; }
  state::DriverHost<Action>& host() { return *this; }
  state::CommitLog& commit_log() { return *this; }
  [[nodiscard]] core::Disk disk() const { return disk_; }
  [[nodiscard]] bool is_syncing() const { return process_.syncing.has_value(); }
  [[nodiscard]] Duration uptime() const { return Duration(world_.now() - process_.started_at); }

  /// May be called only while the process is down.
  void replace_store(state::MemoryStore store) { store_ = std::move(store); }

  /// Plans an event that a crash cancels.
  template <class Event>
  void later(Duration delay, Event event) {
    world_.after(delay, [this, crashes = crashes_, event = std::move(event)] {
      if (crashes == crashes_) event();
    });
  }

  template <class Event>
  void every(Duration interval, Event event) {
    later(interval, [this, interval, event] {
      every(interval, event);
      event();
    });
  }

  // ---- What the driver calls ----

  core::Now now() override { return {world_.now(), uptime()}; }

  /// The actions take effect a little later, so that a crash can come in between.
  void perform(std::vector<Action> actions) override {
    std::ranges::move(actions, std::back_inserter(process_.released));
    if (!std::exchange(process_.is_draining, true)) later(world_.up_to(3ms), [this] { drain(); });
  }

  void call_after(Duration delay, std::function<void()> callback) override {
    later(delay, std::move(callback));
  }

  void on_step(core::Step<Action>& step) override {
    std::vector<Action> early;
    std::erase_if(step.actions, [&](const Action& action) {
      if (skips_sync(action)) early.push_back(action);
      return skips_sync(action);
    });
    if (!early.empty()) Daemon::perform(std::move(early));
  }

  void append(state::Batch batch, std::function<void()> on_durable) override {
    process_.syncing = std::move(batch);
    later(world_.latency(), [this, on_durable = std::move(on_durable)] {
      if (sync()) on_durable();
    });
  }

 private:
  /// What is lost in a crash.
  struct Process {
    std::int64_t started_at = 0;
    std::optional<state::Batch> syncing;
    std::deque<Action> released;
    bool is_draining = false;
    bool is_read_only = false;
    std::uint32_t operations_until_crash = 0;  // With 0, no such crash is planned.
  };

  /// Returns false if the process has crashed instead.
  bool sync() {
    if (crashes_now()) return false;
    if (disk_ == core::Disk::unwritable) {
      crash(world_.latency());
      return false;
    }
    if (const auto batch = std::exchange(process_.syncing, std::nullopt)) store_.commit(*batch);
    return true;
  }

  void drain() {
    while (!process_.released.empty() && !crashes_now()) {
      Action action = std::move(process_.released.front());
      process_.released.pop_front();
      carry_out(action);
    }
    process_.is_draining = false;
  }

  /// Counts one operation toward `crash_while_busy`.
  bool crashes_now() {
    if (process_.operations_until_crash == 0) return false;
    if (--process_.operations_until_crash > 0) return false;
    crash(world_.up_to(1s));
    return true;
  }

  World& world_;
  std::string name_;
  state::MemoryStore store_;
  core::Disk disk_ = core::Disk::ok;
  Process process_;
  std::uint64_t crashes_ = 0;
  bool is_up_ = false;
};

}  // namespace berth::sim
