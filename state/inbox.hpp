#pragma once

#include <deque>
#include <utility>
#include <variant>
#include <vector>

#include "core/scheduler/scheduler.hpp"

namespace berth::state {

/// A request is urgent if it is its client's only open one, so that a person probably waits for it.
enum class Urgency : bool { normal, urgent };

/// The messages that wait for the scheduler, grouped into events. Urgent requests go ahead of the
/// rest, so that a person does not wait behind the reports of thousands of nodes.
///
/// Invariant: each connection's order is kept. That holds because no message of its own connection
/// waits when an urgent request arrives.
class Inbox {
 public:
  using Message = core::Scheduler::Message;
  using Messages = std::vector<Message>;
  /// Some messages, or the end of a connection.
  using Event = std::variant<Messages, core::ConnectionId>;

  /// Larger events cost less CPU for each job, but an urgent request may have to wait for one.
  static constexpr std::size_t kMaxMessagesPerEvent = 96;

  void add(Message message, Urgency urgency) {
    if (urgency == Urgency::urgent) {
      urgent_.push_back(std::move(message));
      return;
    }
    auto* last = normal_.empty() ? nullptr : std::get_if<Messages>(&normal_.back());
    if (last == nullptr || last->size() == kMaxMessagesPerEvent)
      last = &std::get<Messages>(normal_.emplace_back(Messages()));
    last->push_back(std::move(message));
  }

  void add_disconnect(core::ConnectionId connection) { normal_.emplace_back(connection); }

  [[nodiscard]] bool empty() const { return urgent_.empty() && normal_.empty(); }

  /// Takes all urgent requests. They have to be handled before the next normal event.
  Messages take_urgent() { return std::exchange(urgent_, {}); }

  /// Takes the oldest normal event. If there is none, the result has no messages.
  Event take_normal() {
    if (normal_.empty()) return Messages();
    Event next = std::move(normal_.front());
    normal_.pop_front();
    return next;
  }

 private:
  Messages urgent_;
  std::deque<Event> normal_;
};

}  // namespace berth::state
