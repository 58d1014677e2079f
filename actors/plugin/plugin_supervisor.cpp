#include "actors/plugin/plugin_supervisor.hpp"

#include <sys/socket.h>

#include <csignal>

#include "native/process.hpp"
#include "native/spawn.hpp"

namespace berth::actors {

/// A timer that counts only if no later one has been set.
struct Alarm {
  std::uint64_t serial = 0;
};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Alarm)

namespace berth::actors {
namespace {

constexpr core::Duration kAnswerTimeLimit = std::chrono::seconds(45);
constexpr core::Duration kFirstPause(100);
constexpr core::Duration kLongestPause = std::chrono::seconds(30);

using Supervisor = GatewayOwner::extend<caf::reacts_to<Alarm>>;

class SupervisorImpl final : public Supervisor::base {
 public:
  SupervisorImpl(caf::actor_config& config, config::PluginConfig plugin, DiscoverySink sink)
      : Supervisor::base(config), plugin_(std::move(plugin)), sink_(std::move(sink)) {}

  behavior_type make_behavior() override {
    gateway_ = spawn_gateway(system(), caf::actor_cast<Supervisor>(this));
    start_process();
    return {
        [this](const Connected& peer) {
          connection_ = peer.connection;
          ask();
        },
        [this](Received& message) {
          if (phase_ != Phase::asking || !message.envelope.has_discovery()) return;
          pause_ = core::Duration(0);
          pass_on(std::move(*message.envelope.mutable_discovery()));
          wait(Phase::resting, plugin_.interval);
        },
        [this](const Disconnected&) {
          fail(phase_ == Phase::hung
                   ? "it did not answer in " + core::format_duration(kAnswerTimeLimit)
                   : "its process ended");
        },
        [this](const Alarm& alarm) {
          if (alarm.serial == last_alarm_) on_alarm();
        },
    };
  }

 private:
  enum class Phase : std::uint8_t { down, asking, resting, hung };

  void wait(Phase phase, core::Duration time) {
    phase_ = phase;
    delayed_send(this, time, Alarm{++last_alarm_});
  }

  void on_alarm() {
    if (phase_ == Phase::down) {
      start_process();
    } else if (phase_ == Phase::resting) {
      ask();
    } else {
      phase_ = Phase::hung;
      send(gateway_, core::Close{connection_});
    }
  }

  void start_process() {
    std::array<int, 2> ends{-1, -1};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
      fail(native::cannot("make", "a socket").value());
      return;
    }
    native::Fd ours(ends[0]);
    const native::Fd theirs(ends[1]);
    const auto pid =
        native::spawn({{native::sibling_program("berth-node"), "plugin", plugin_name()},
                       {-1, -1, STDERR_FILENO, theirs.get()}});
    if (!pid) {
      fail(pid.error());
      return;
    }
    process_ = native::open_process(native::identify(*pid));
    send(gateway_, Adopt{ours.release()});
  }

  void ask() {
    core::Send request{connection_};
    *request.envelope.mutable_discover() = plugin_.request;
    send(gateway_, std::move(request));
    wait(Phase::asking, kAnswerTimeLimit);
  }

  void fail(const std::string& why) {
    native::send_signal(std::exchange(process_, {}), SIGKILL);
    pb::Discovery failed;
    failed.set_error(why);
    failed.set_plugin_restarting(pause_ == core::Duration(0) && phase_ != Phase::hung);
    pass_on(std::move(failed));
    wait(Phase::down, pause_);
    pause_ = std::clamp(2 * pause_, kFirstPause, kLongestPause);
  }

  void pass_on(pb::Discovery found) {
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
  DiscoverySink sink_;
  Gateway gateway_;
  native::Fd process_;
  core::ConnectionId connection_{};
  Phase phase_ = Phase::down;
  std::uint64_t last_alarm_ = 0;
  core::Duration pause_{0};
  std::string last_error_;
};

}  // namespace

void spawn_plugin_supervisor(caf::actor_system& system, const config::PluginConfig& plugin,
                             DiscoverySink sink) {
  vital(system.spawn<SupervisorImpl, caf::detached>(plugin, std::move(sink)));
}

}  // namespace berth::actors
