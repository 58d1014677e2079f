#pragma once

#include <functional>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "core/model/disk.hpp"
#include "core/model/settings.hpp"
#include "core/scheduler/packing/placement.hpp"
#include "core/scheduler/transaction.hpp"

namespace berth::core {

struct SchedulerParts;

/// The scheduler's state machine. Each `on_` method is one event; see `Step` for what it returns.
/// This class only puts the work of an event in order. The classes that do it are in parts.hpp.
class Scheduler {
 public:
  struct Message {
    ConnectionId connection{};
    pb::Envelope envelope;
  };

  /// Gives a job's own record and that of its files, as far as they exist.
  using Describe = std::function<Expected<std::vector<pb::Record>>(JobId)>;

  /// `records` are the store's live records, among them the cluster's, and the descriptions of the
  /// unfinished jobs. With `describe` those are read one by one instead, which halves the memory
  /// that a start needs. Fails if the records do not fit together.
  static Expected<Scheduler> load(const SchedulerSettings& settings,
                                  std::unique_ptr<PlacementPolicy> policy,
                                  std::span<const pb::Record> records,
                                  const Describe& describe = {});

  Scheduler(Scheduler&& other) noexcept;
  Scheduler& operator=(Scheduler&& other) noexcept;
  ~Scheduler();

  void on_connected(ConnectionId connection, Caller caller);
  SchedulerStep on_message(ConnectionId connection, pb::Envelope envelope, Now now);
  /// Takes them as one event, in which room is handed out once for all that the nodes have said.
  SchedulerStep on_messages(std::vector<Message> messages, Now now);
  SchedulerStep on_disconnected(ConnectionId connection, Now now);
  /// Continues a Query that `answer` turned into a route.
  SchedulerStep on_output_route(OutputRoute route, Now now);
  /// Takes the store's answer to a Question, or a Submit that the store has vouched for.
  SchedulerStep on_lookup(Lookup lookup, Now now);
  SchedulerStep on_settings(const SchedulerSettings& settings, Now now);
  /// Revokes the tokens that were made with these certificates.
  SchedulerStep on_revoked(const std::set<std::string>& serials, Now now);
  /// Is due about once a second. It notices silence and expiry, and looks for whom to preempt. No
  /// work that fits waits for it.
  SchedulerStep on_tick(Now now);
  /// Once the disk is `unwritable`, no event gives a write.
  SchedulerStep on_disk(Disk disk, Now now);

  /// Works out the derived state anew, and says where it differs from what the scheduler has. It
  /// looks at every job and node, and is for tests and the simulator.
  [[nodiscard]] std::vector<std::string> find_inconsistencies() const;

 private:
  explicit Scheduler(std::unique_ptr<PlacementPolicy> policy);

  void take_report_or_hello(Message& message);
  void follow_up_jobs();
  void schedule();
  SchedulerStep finish_event();

  std::unique_ptr<SchedulerParts> parts_;
};

}  // namespace berth::core
