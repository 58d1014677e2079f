#pragma once

#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "core/model/step.hpp"
#include "core/scheduler/api/queries.hpp"

namespace berth::core {

/// Whoever runs the scheduler is to write a backup, and then to reply.
struct BackUp {
  Query query;
};

/// Whoever runs the scheduler is to read its settings again, and then to reply.
struct ReloadSettings {
  Query query;
};

/// A Query and a Question are for `answer`, on a view of the store that has the step's writes.
using SchedulerAction = std::variant<Send, Close, Log, Query, Question, BackUp, ReloadSettings>;
using SchedulerStep = Step<SchedulerAction>;

/// What the changes of an event have left to do. The class that makes a change notes it here, and
/// the Scheduler works it off before the event ends.
struct Agenda {
  /// The attempts whose launch is too large to send.
  std::set<ContainerId> oversized;
  /// The jobs whose executors need a look, with the executors whose nodes have changed.
  std::map<JobId, std::set<ExecutorId>> executors;
  /// The jobs that have ended and are not yet in the history.
  std::set<JobId> finished;

  /// The nodes that may have gained room since the last scheduling pass.
  std::set<std::string> nodes_with_room;
  /// The next pass tries all waiting work, and not only what is new.
  bool tries_all = false;
  /// The next pass also looks for victims for all waiting work.
  bool preempts_for_all = false;

  /// The requests whose answers are to show what the next pass has decided.
  std::vector<Query> for_the_store;

  /// The records that have changed. Each is written once, at the end of the event.
  std::set<JobId> unwritten_jobs;
  std::set<std::string> unwritten_nodes;
  bool unwritten_cluster = false;
  bool unwritten_restore = false;
};

/// The event in hand. All that the event changes in the store or tells the outside goes through
/// here, and becomes one Step: its writes are atomic, and its actions wait until they are durable.
class Transaction {
 public:
  void begin(Now now) { now_ = now; }
  SchedulerStep commit() { return std::exchange(step_, {}); }

  [[nodiscard]] const Now& now() const { return now_; }
  Writes& writes() { return step_.writes; }
  Agenda& agenda() { return agenda_; }

  void emit(SchedulerAction action) { step_.actions.push_back(std::move(action)); }
  void log(std::string text, Remedy remedy = Remedy::none) {
    emit(Log{false, std::move(text), remedy});
  }
  void warn(std::string text, Remedy remedy = Remedy::none) {
    emit(Log{true, std::move(text), remedy});
  }

  void reply(const Query& query, pb::Envelope answer) { emit(reply_to(query, std::move(answer))); }
  void refuse(const Query& query, const Failure& why) { reply(query, refusal(why)); }

  /// Leaves a request about a job to the store, which answers once this event is durable.
  void answer_from_store(Query query) { agenda_.for_the_store.push_back(std::move(query)); }

  /// Has the next pass try all waiting work on the node.
  void note_room_on(const std::string& node) {
    agenda_.nodes_with_room.insert(node);
    agenda_.tries_all = true;
  }

 private:
  Now now_;
  SchedulerStep step_;
  Agenda agenda_;
};

}  // namespace berth::core
