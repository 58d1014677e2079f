#pragma once

#include <cstdint>
#include <functional>
#include <iterator>
#include <utility>
#include <vector>

#include "core/model/step.hpp"
#include "state/batch.hpp"
#include "state/commit_log.hpp"

namespace berth::state {

/// A deferred step is committed at most this long after the first of those that wait.
inline constexpr Duration kMaxDeferral{10};

/// What a driver needs of the actor or the simulated process that it runs in. None of these methods
/// may call the driver before it returns.
template <class Action>
class DriverHost {
 public:
  virtual ~DriverHost() = default;

  /// The time to give to the state machine.
  virtual core::Now now() = 0;

  /// Carries out the actions in their order. There is at least one.
  virtual void perform(std::vector<Action> actions) = 0;

  /// Runs `callback` on the driver's thread after `delay`. With a delay of zero, the messages that
  /// have already arrived come first.
  virtual void call_after(Duration delay, std::function<void()> callback) = 0;

  /// Sees the step of every event before the driver does. The simulator checks the state machine
  /// and plants its bugs here.
  virtual void on_step(core::Step<Action>& /*step*/) {}
};

/// Turns a state machine's steps into appends to a log, and releases their actions. It commits in
/// groups: all that arrives while one batch is being made durable goes into the next, so batches
/// grow with the load.
///
/// Invariant: writes reach the log in the order of their steps, and actions are performed in that
/// order too, each only after the writes of its own step and of all earlier ones are durable.
///
/// The log and the host must not call back once the driver is gone.
template <class Action>
class Driver {
 public:
  using Step = core::Step<Action>;

  Driver(CommitLog& log, DriverHost<Action>& host) : log_(log), host_(host) {}
  Driver(const Driver&) = delete;
  Driver& operator=(const Driver&) = delete;

  /// Commits the step, and all deferred ones before it, as soon as the log is free.
  void commit(Step step) {
    if (enqueue(std::move(step))) flush();
  }

  /// For a step that nobody waits for, and that is therefore not worth a sync of its own. It goes
  /// with the next one that is committed, or after `kMaxDeferral`.
  void defer(Step step) {
    if (!enqueue(std::move(step)) || std::exchange(timer_is_set_, true)) return;
    host_.call_after(kMaxDeferral, [this] {
      timer_is_set_ = false;
      flush();
    });
  }

  /// Batches are numbered from 1. The writes of the next step go into this one.
  [[nodiscard]] std::uint64_t open_batch() const { return appended_ + 1; }

  /// This batch and all earlier ones are durable.
  [[nodiscard]] std::uint64_t durable_batch() const { return durable_; }

 private:
  using Actions = std::vector<Action>;

  static void move_to_end(Actions& to, Actions from) {
    if (to.empty()) {
      to = std::move(from);
    } else {
      to.insert(to.end(), std::make_move_iterator(from.begin()),
                std::make_move_iterator(from.end()));
    }
  }

  /// Returns false for a step that has nothing in it.
  bool enqueue(Step step) {
    if (step.writes.empty() && step.actions.empty()) return false;
    open_writes_.add(step.writes);
    move_to_end(open_actions_, std::move(step.actions));
    return true;
  }

  void flush() {
    flush_is_due_ = true;
    if (durable_ == appended_) advance();
  }

  /// Called while the log is free. The next batch is appended first, so that it is being written
  /// while the actions of the last one are performed.
  void advance() {
    Actions released = std::exchange(appended_actions_, {});
    if (std::exchange(flush_is_due_, false)) {
      if (open_writes_.empty()) {
        move_to_end(released, std::exchange(open_actions_, {}));
      } else {
        append_open_batch();
      }
    }
    if (!released.empty()) host_.perform(std::move(released));
  }

  void append_open_batch() {
    ++appended_;
    appended_actions_ = std::exchange(open_actions_, {});
    log_.append(std::exchange(open_writes_, {}), [this] {
      ++durable_;
      advance();
    });
  }

  CommitLog& log_;
  DriverHost<Action>& host_;
  Batch open_writes_;
  Actions open_actions_;
  Actions appended_actions_;  // They wait for the batch that the log is writing.
  std::uint64_t appended_ = 0;
  std::uint64_t durable_ = 0;
  bool flush_is_due_ = false;  // The open batch is to be appended as soon as the log is free.
  bool timer_is_set_ = false;
};

}  // namespace berth::state
