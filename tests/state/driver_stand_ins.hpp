#pragma once

#include <map>
#include <optional>

#include "state/driver.hpp"
#include "tests/core/fixtures.hpp"

namespace berth::test {

/// Stands in for a disk whose syncs end only when the test says so.
class StandInLog final : public state::CommitLog {
 public:
  void append(state::Batch batch, std::function<void()> on_durable) override {
    EXPECT_FALSE(is_writing()) << "two batches are being written at once";
    EXPECT_FALSE(batch.empty());
    batch_ = std::move(batch);
    on_durable_ = std::move(on_durable);
    ++appends;
  }

  [[nodiscard]] bool is_writing() const { return on_durable_ != nullptr; }

  void sync() {
    store.commit(batch_);
    std::exchange(on_durable_, nullptr)();
  }

  MemoryStore store;
  int appends = 0;

 private:
  state::Batch batch_;
  std::function<void()> on_durable_;
};

/// Stands in for an actor, with a clock that moves only when the test says so.
template <class Action>
class StandInHost final : public state::DriverHost<Action> {
 public:
  core::Now now() override { return {1 + uptime_.count(), uptime_}; }

  void perform(std::vector<Action> actions) override {
    EXPECT_FALSE(actions.empty());
    std::ranges::move(actions, std::back_inserter(performed_));
  }

  void call_after(Duration delay, std::function<void()> callback) override {
    callbacks_.emplace(uptime_ + delay, std::move(callback));
  }

  /// Runs the next callback if it is due, and returns whether it was.
  bool run_one() {
    if (callbacks_.empty() || callbacks_.begin()->first > uptime_) return false;
    callbacks_.extract(callbacks_.begin()).mapped()();
    return true;
  }

  void pass(Duration time) {
    uptime_ += time;
    while (run_one()) {
    }
  }

  /// The actions since the last call.
  std::vector<Action> take_performed() { return std::exchange(performed_, {}); }

 private:
  Duration uptime_{0};
  std::multimap<Duration, std::function<void()>> callbacks_;
  std::vector<Action> performed_;
};

}  // namespace berth::test
