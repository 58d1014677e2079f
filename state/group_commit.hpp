#pragma once

#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "core/model/step.hpp"
#include "state/batch.hpp"

namespace berth::state {

/// Holds back a state machine's actions until the writes before them are synced. Whatever arrives
/// during one sync goes into the next, so batches grow with the load. A daemon holds the writes as
/// a `Batch`.
template <class Action, class Held = core::Writes>
class GroupCommit {
 public:
  /// What the owner does next: carry out `actions`, and commit `writes` unless there are none.
  using Work = core::Step<Action, Held>;

  Work add(core::Step<Action> step) {
    const bool is_empty = step.writes.empty() && step.actions.empty();
    defer(std::move(step));
    return is_empty ? Work{} : flush();
  }

  /// For a step that is not worth a sync of its own. It goes with the next one that is added, or
  /// at `flush`.
  void defer(core::Step<Action> step) {
    append(waiting_.writes, std::move(step.writes));
    append(waiting_.actions, std::move(step.actions));
  }

  Work flush() {
    due_ = true;
    return syncing_ ? Work{} : advance({});
  }

  /// The writes last handed out are synced.
  Work on_synced() {
    Actions released = std::exchange(syncing_, std::nullopt).value_or(Actions());
    return due_ ? advance(std::move(released)) : Work{{}, std::move(released)};
  }

 private:
  using Actions = std::vector<Action>;

  template <class T>
  static void append(std::vector<T>& to, std::vector<T> from) {
    to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
  }

  static void append(Batch& to, const core::Writes& from) { to.add(from); }

  Work advance(Actions released) {
    due_ = false;
    auto next = std::exchange(waiting_, {});
    if (next.writes.empty()) {
      append(released, std::move(next.actions));
    } else {
      syncing_ = std::move(next.actions);
    }
    return {std::move(next.writes), std::move(released)};
  }

  std::optional<Actions> syncing_;  // The actions behind the commit that is under way.
  Work waiting_;
  bool due_ = false;  // Some of that was not deferred.
};

}  // namespace berth::state
