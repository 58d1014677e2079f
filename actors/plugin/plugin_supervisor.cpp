#include "actors/plugin/plugin_supervisor.hpp"

#include <sys/socket.h>

#include <csignal>

#include "actors/plugin/guard.hpp"
#include "actors/plugin/plugin_channel.hpp"
#include "base/backoff.hpp"
#include "native/sys/process.hpp"
#include "native/sys/spawn.hpp"

namespace berth::actors {

/// A timer that counts only if no later one has been set.
struct Alarm {
  std::uint64_t serial = 0;
};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Alarm)

namespace berth::actors {
namespace {

/// The node waits this long for a first answer before it goes on without the plugin, if it can.
constexpr Duration kFirstAnswerWait = std::chrono::seconds(5);
constexpr Duration kShortInterval(500);
constexpr int kMaxRestartsInWork = 3;
/// A process that answers and dies sooner than this is restarted with back-off all the same.
constexpr Duration kSteadyLife = std::chrono::seconds(2);
constexpr Backoff<Duration> kBackoff{Duration(100), std::chrono::seconds(30)};

using Supervisor = PluginChannelOwner::extend_with<PluginSupervisor>::extend<caf::reacts_to<Alarm>,
                                                                             caf::reacts_to<Tick>>;

class SupervisorImpl final : public Supervisor::base {
 public:
  SupervisorImpl(caf::actor_config& config, config::PluginConfig plugin, Duration work_time_limit,
                 DiscoverySink sink, WorkSink work_sink)
      : Supervisor::base(config),
        plugin_(std::move(plugin)),
        work_time_limit_(work_time_limit),
        sink_(std::move(sink)),
        work_sink_(std::move(work_sink)) {}

  behavior_type make_behavior() override {
    channel_ = spawn_plugin_channel(system(), caf::actor_cast<Supervisor>(this));
    start_process();
    delayed_send(this, kFirstAnswerWait, Tick{});
    return {
        [this](pb::PluginEnvelope& envelope) {
          if (envelope.has_discovery() && phase_ == Phase::asking)
            take_answer(std::move(*envelope.mutable_discovery()));
          if (envelope.has_devices_changed()) ask_again();
          if (envelope.has_device_work()) {
            pb::DeviceWork& done = *envelope.mutable_device_work();
            const bool programmed = done.action() == pb::DeviceWork::PROGRAM;
            if (work_.erase(envelope.request_id()) > 0) send(work_sink_, std::move(done));
            if (programmed) ask_again();
          }
        },
        [this](pb::DeviceWork& work) {
          work_[++last_work_id_].work = std::move(work);
          if (phase_ == Phase::asking || phase_ == Phase::resting)
            hand_over(last_work_id_, work_[last_work_id_].work);
        },
        [this](const core::Rediscover& wanted) {
          plugin_.request.mutable_let_go()->Assign(wanted.let_go.begin(), wanted.let_go.end());
          ask_again();
        },
        [this](Tick) {
          if (has_answered_) return;
          pb::Discovery slow;
          slow.set_plugin(plugin_name());
          slow.set_error("it has yet to answer");
          slow.set_plugin_slow(true);
          send(sink_, std::move(slow));
        },
        [this](ChannelClosed) {
          if (phase_ == Phase::retiring) {
            end_process();
            wait(Phase::down, kBackoff.after(Duration(0)));
            return;
          }
          fail(phase_ == Phase::hung
                   ? "it did not answer in " + format_duration(answer_time_limit())
                   : "its process ended");
        },
        [this](const Alarm& alarm) {
          if (alarm.serial == last_alarm_) on_alarm();
        },
    };
  }

 private:
  enum class Phase : std::uint8_t { down, asking, resting, hung, retiring };

  struct PendingWork {
    pb::DeviceWork work;
    int restarts = 0;
  };

  /// A discovery may run more than one tool.
  [[nodiscard]] Duration answer_time_limit() const {
    return (2 * Duration(plugin_.request.time_limit_ms())) + std::chrono::seconds(5);
  }

  void take_answer(pb::Discovery found) {
    process_answered_ = true;
    const bool soon = std::exchange(ask_soon_, false) || found.ask_again_soon();
    found.set_fault_hold_ms(plugin_.fault_hold.count());
    const bool needs_restart = found.needs_restart();
    pass_on(std::move(found));
    if (needs_restart) {
      write_log({false, fmt::format("the {} plugin asks for a new process", plugin_name())});
      close_channel(Phase::retiring);
      return;
    }
    wait(Phase::resting, soon ? std::min(plugin_.interval, kShortInterval) : plugin_.interval);
  }

  void ask_again() {
    if (phase_ == Phase::resting) {
      ask();
    } else {
      ask_soon_ = true;
    }
  }

  void hand_over(std::uint64_t id, const pb::DeviceWork& work) {
    pb::PluginEnvelope request;
    request.set_request_id(id);
    auto& order = *request.mutable_device_work() = work;
    *order.mutable_settings() = plugin_.request;
    order.set_time_limit_ms(work_time_limit_.count());
    send(channel_, std::move(request));
  }

  void give_up_hopeless_work(const std::string& why) {
    for (auto entry = work_.begin(); entry != work_.end();) {
      auto& [work, restarts] = entry->second;
      if (++restarts <= kMaxRestartsInWork) {
        ++entry;
        continue;
      }
      work.set_error(fmt::format("the {} plugin keeps failing: {}", plugin_name(), why));
      work.set_device_at_fault(work.action() == pb::DeviceWork::PROGRAM);
      send(work_sink_, std::move(work));
      entry = work_.erase(entry);
    }
  }

  void wait(Phase phase, Duration time) {
    phase_ = phase;
    delayed_send(this, time, Alarm{++last_alarm_});
  }

  void on_alarm() {
    if (phase_ == Phase::down) {
      start_process();
    } else if (phase_ == Phase::resting) {
      ask();
    } else {
      close_channel(Phase::hung);
    }
  }

  void close_channel(Phase phase) {
    phase_ = phase;
    ++last_alarm_;
    send(channel_, CloseChannel{});
  }

  void end_process() { native::send_signal(std::exchange(process_, {}), SIGKILL); }

  void start_process() {
    started_at_ = std::chrono::steady_clock::now();
    std::array<int, 2> ends{-1, -1};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
      fail(native::cannot("make", "a socket").value().message);
      return;
    }
    Fd ours(ends[0]);
    const Fd theirs(ends[1]);
    const auto pid =
        native::spawn({{native::sibling_program("berth-node"), "plugin", plugin_name()},
                       {-1, -1, STDERR_FILENO, theirs.get()}});
    if (!pid) {
      fail(pid.error().message);
      return;
    }
    process_ = native::open_process(native::identify(*pid));
    send(channel_, OpenChannel{ours.release()});
    ask();
    for (const auto& [id, pending] : work_) hand_over(id, pending.work);
  }

  void ask() {
    pb::PluginEnvelope request;
    *request.mutable_discover() = plugin_.request;
    send(channel_, std::move(request));
    wait(Phase::asking, answer_time_limit());
  }

  void fail(const std::string& why) {
    end_process();
    pb::Discovery failed;
    failed.set_error(why);
    failed.set_plugin_restarting(process_answered_ && phase_ != Phase::hung);
    if (std::exchange(process_answered_, false) &&
        std::chrono::steady_clock::now() - started_at_ >= kSteadyLife)
      pause_ = Duration(0);
    pass_on(std::move(failed));
    give_up_hopeless_work(why);
    wait(Phase::down, pause_);
    pause_ = kBackoff.after(pause_);
  }

  void pass_on(pb::Discovery found) {
    has_answered_ = true;
    found.set_plugin(plugin_name());
    if (found.error() != last_error_) {
      last_error_ = found.error();
      write_log({!last_error_.empty(),
                 fmt::format("the {} plugin {}", plugin_name(),
                             last_error_.empty() ? "works again" : "failed: " + last_error_)});
    }
    send(sink_, std::move(found));
  }

  [[nodiscard]] const std::string& plugin_name() const { return plugin_.request.plugin(); }

  config::PluginConfig plugin_;
  Duration work_time_limit_;
  DiscoverySink sink_;
  WorkSink work_sink_;
  std::map<std::uint64_t, PendingWork> work_;
  std::uint64_t last_work_id_ = 0;
  bool has_answered_ = false;
  bool ask_soon_ = false;  // Something has happened that the answer under way may not know.
  PluginChannel channel_;
  Fd process_;
  std::chrono::steady_clock::time_point started_at_;
  bool process_answered_ = false;
  Phase phase_ = Phase::down;
  std::uint64_t last_alarm_ = 0;
  Duration pause_{0};
  std::string last_error_;
};

}  // namespace

PluginSupervisor spawn_plugin_supervisor(caf::actor_system& system,
                                         const config::PluginConfig& plugin,
                                         Duration work_time_limit, DiscoverySink sink,
                                         WorkSink work_sink) {
  if (core::is_guard(plugin.request.plugin())) return spawn_guard(system, plugin, std::move(sink));
  return vital(system.spawn<SupervisorImpl, caf::detached>(plugin, work_time_limit, std::move(sink),
                                                           std::move(work_sink)));
}

}  // namespace berth::actors
