#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>

#include "core/scheduler/nodes/listening_clock.hpp"
#include "core/scheduler/scheduler.hpp"
#include "state/scheduler_driver.hpp"
#include "tools/berth-sim/faults/answer_checker.hpp"
#include "tools/berth-sim/faults/daemon.hpp"
#include "tools/berth-sim/faults/network.hpp"

namespace berth::sim {

inline const core::Caller kAdmin{.admin = true};
/// The first is guaranteed half the GPUs.
inline constexpr std::array<const char*, 2> kQueues{"first", "second"};

/// Stands in for berth-scheduler's actors, around the real state machine and its driver.
class SchedulerProcess final : public Daemon<core::SchedulerAction>, public Endpoint {
 public:
  using OnReply = std::function<void(const pb::Envelope&)>;

  SchedulerProcess(World& world, Network& network);

  /// Makes a client's request. If the scheduler is down, or crashes first, no reply comes.
  void request(const core::Caller& caller, pb::Envelope envelope, OnReply on_reply = {});

  /// Accepts a node's connection, or gives nothing if the scheduler cannot be reached.
  std::optional<ConnectionId> accept(Endpoint& node, const std::string& name);

  void back_up();
  /// Puts the last backup in place of the store. Returns whether there was one.
  bool restore();

  /// Pauses the process as SIGSTOP would. What arrives meanwhile is handled after a tick. Returns
  /// whether it was running.
  bool pause(Duration time);

  /// Notes the silences that have not ended yet.
  void finish();

  void on_message(ConnectionId connection, pb::Envelope envelope) override;
  void on_closed(ConnectionId connection) override;

 private:
  void on_start() override;
  void on_crash() override;
  void on_disk(core::Disk disk) override;
  void carry_out(core::SchedulerAction& action) override;
  [[nodiscard]] bool skips_sync(const core::SchedulerAction& action) const override;
  core::Now now() override;
  void perform(std::vector<core::SchedulerAction> actions) override;
  void call_after(Duration delay, std::function<void()> callback) override;
  void on_step(core::SchedulerStep& step) override;

  void apply(core::SchedulerStep step) { driver_->apply(std::move(step)); }
  void reply(ConnectionId connection, const pb::Envelope& answer);
  void answer_from_store(const core::Query& query);
  void deliver(const core::Lookup& lookup);
  void end_silence(const std::string& node);
  /// Runs `event` now or, during a pause, when that ends.
  void when_running(std::function<void()> event);
  void end_pause();

  Network& network_;
  AnswerChecker answers_;
  std::optional<core::Scheduler> scheduler_;
  std::unique_ptr<state::SchedulerDriver> driver_;
  bool is_processing_inbox_ = false;
  core::ListeningClock listening_;
  std::optional<std::int64_t> paused_at_;
  std::vector<std::function<void()>> paused_events_;
  state::MemoryStore stale_store_;  // Only for Bug::show_from_stale_store.
  std::vector<pb::Record> backup_;
  std::int64_t backup_asked_at_ = 0;
  std::map<ConnectionId, OnReply> clients_;
  std::map<ConnectionId, AnswerChecker::Expectation> expected_;
  std::map<ConnectionId, std::string> nodes_;          // It keeps closed connections until a crash.
  std::set<ConnectionId> open_connections_;            // Of nodes.
  std::map<std::string, std::int64_t> last_answered_;  // By node.
};

}  // namespace berth::sim
