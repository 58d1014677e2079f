#pragma once

#include <functional>
#include <map>
#include <optional>

#include "core/scheduler/nodes/listening_clock.hpp"
#include "core/scheduler/scheduler.hpp"
#include "tools/berth-sim/faults/daemon.hpp"
#include "tools/berth-sim/faults/network.hpp"

namespace berth::sim {

inline const core::Caller kAdmin{.admin = true};
/// The first is guaranteed half the GPUs.
inline constexpr std::array<const char*, 2> kQueues{"first", "second"};

/// Stands in for berth-scheduler's actors, around the real state machine.
class SchedulerProcess final : public Daemon<core::SchedulerAction>, public Endpoint {
 public:
  using OnReply = std::function<void(const pb::Envelope&)>;

  SchedulerProcess(World& world, Network& network);

  /// A client's request. If the scheduler is down, or crashes first, no reply comes.
  void request(const core::Caller& caller, pb::Envelope envelope, OnReply on_reply = {});

  /// Nothing if the scheduler cannot be reached.
  std::optional<ConnectionId> accept(Endpoint& node, const std::string& name);

  void back_up();
  /// Puts the last backup in place of the store. Returns whether there was one.
  bool restore();

  /// As SIGSTOP would: what comes meanwhile waits, and is taken after a tick. Returns whether it
  /// was running.
  bool pause(Duration time);

  /// Notes the silences that have not ended yet.
  void finish();

  void on_message(ConnectionId connection, pb::Envelope envelope) override;
  void on_closed(ConnectionId connection) override;

 private:
  void on_start() override;
  void on_death() override;
  void on_disk(core::Disk disk) override;
  void perform(core::SchedulerAction& action) override;
  [[nodiscard]] bool jumps_the_sync(const core::SchedulerAction& action) const override;
  void receive(core::Scheduler::Message message);
  void take_inbox();
  void end_silence(const std::string& node);
  void look_up(const core::Query& query);
  void when_awake(std::function<void()> event);
  void end_pause();
  [[nodiscard]] core::Now listening_now();

  Network& network_;
  std::optional<core::Scheduler> scheduler_;
  std::vector<core::Scheduler::Message> inbox_;
  core::ListeningClock listening_;
  std::optional<std::int64_t> paused_at_;
  std::vector<std::function<void()>> missed_;  // During the pause.
  std::vector<pb::Record> backup_;
  std::int64_t backup_asked_at_ = 0;
  std::map<ConnectionId, OnReply> clients_;
  std::map<ConnectionId, std::string> nodes_;
  std::map<std::string, std::int64_t> last_answered_;  // By node.
};

}  // namespace berth::sim
