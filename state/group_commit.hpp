#pragma once

#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "core/step.hpp"

namespace berth::state {

/// Holds back a state machine's actions until the writes before them are synced. Whatever arrives
/// during one sync goes into the next, so batches grow with the load and nothing waits for a timer.
template <class Action>
class GroupCommit {
 public:
  /// What the owner does next: carry out `actions`, and commit `writes` unless there are none.
  using Work = core::Step<Action>;

  Work add(core::Step<Action> step) {
    append(waiting_.writes, std::move(step.writes));
    append(waiting_.actions, std::move(step.actions));
    return syncing_ ? Work{} : advance({});
  }

  /// The writes last handed out are synced.
  Work on_synced() { return advance(std::exchange(syncing_, std::nullopt).value_or(Actions())); }

 private:
  using Actions = std::vector<Action>;

  template <class T>
  static void append(std::vector<T>& to, std::vector<T> from) {
    to.insert(to.end(), std::make_move_iterator(from.begin()), std::make_move_iterator(from.end()));
  }

  Work advance(Actions released) {
    auto next = std::exchange(waiting_, {});
    if (next.writes.empty()) {
      append(released, std::move(next.actions));
    } else {
      syncing_ = std::move(next.actions);
    }
    return {std::move(next.writes), std::move(released)};
  }

  std::optional<Actions> syncing_;  // The actions behind the commit that is under way.
  core::Step<Action> waiting_;
};

}  // namespace berth::state
