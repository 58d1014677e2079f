#pragma once

#include <deque>
#include <variant>
#include <vector>

#include "core/scheduler/scheduler.hpp"

namespace berth::actors {

/// What the connections have brought, cut into events. An urgent request goes ahead of the rest, so
/// that a person does not wait behind the reports of thousands of nodes. It has nothing of its own
/// connection before it, so each connection's order is kept. CAF's priorities would not keep that.
class Inbox {
 public:
  using Message = core::Scheduler::Message;
  using Messages = std::vector<Message>;
  /// Some messages, or the end of a connection.
  using Event = std::variant<Messages, core::ConnectionId>;

  /// Larger events cost less CPU for each job, but an urgent request may have to wait for one.
  static constexpr std::size_t kMaxMessages = 96;

  void add(Message message, bool urgent) {
    if (urgent) {
      urgent_.push_back(std::move(message));
      return;
    }
    auto* last = others_.empty() ? nullptr : std::get_if<Messages>(&others_.back());
    if (last == nullptr || last->size() == kMaxMessages)
      last = &std::get<Messages>(others_.emplace_back(Messages()));
    last->push_back(std::move(message));
  }

  void add_end_of(core::ConnectionId connection) { others_.emplace_back(connection); }

  [[nodiscard]] bool empty() const { return urgent_.empty() && others_.empty(); }

  /// These have to be dealt with before the next of the others.
  Messages take_urgent() { return std::exchange(urgent_, {}); }

  /// No messages if there is nothing.
  Event take_other() {
    if (others_.empty()) return Messages();
    Event next = std::move(others_.front());
    others_.pop_front();
    return next;
  }

 private:
  Messages urgent_;
  std::deque<Event> others_;
};

}  // namespace berth::actors
