#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <csignal>
#include <thread>

#include "actors/daemons.hpp"
#include "actors/own_thread.hpp"
#include "actors/plugin/plugin_channel.hpp"
#include "actors/plugin/plugin_supervisor.hpp"
#include "devices/plugin.hpp"

namespace berth::actors {
namespace {

/// After a plugin has had nothing to watch, and between two events, so that a storm of them is one.
constexpr std::chrono::milliseconds kWatchPause(200);

/// The one actor that hosts any plugin. Each call into the plugin gets a thread of its own, so
/// that cards are programmed side by side while discovery goes on.
class PluginHost final : public PluginChannelOwner::base {
 public:
  PluginHost(caf::actor_config& config, std::shared_ptr<devices::Plugin> plugin)
      : PluginChannelOwner::base(config), plugin_(std::move(plugin)) {}

  behavior_type make_behavior() override {
    channel_ = spawn_plugin_channel(system(), caf::actor_cast<PluginChannelOwner>(this));
    send(channel_, OpenChannel{kPluginSocketFd});
    return {
        [this](const pb::PluginEnvelope& request) { serve(request); },
        [](ChannelClosed) { std::_Exit(EXIT_SUCCESS); },
    };
  }

 private:
  void serve(const pb::PluginEnvelope& request) {
    if (!request.has_discover() && !request.has_device_work()) return;
    const bool then_watch = request.has_discover() && !std::exchange(watching_, true);
    spawn_on_own_thread(system(), [this, then_watch, request](caf::event_based_actor*) {
      // An actor that throws would end alone, and leave the request unanswered.
      [&]() noexcept {
        answer(request);
        if (then_watch) watch();
      }();
    });
  }

  // These two run on other threads. They read only what is set before the first message.

  void answer(pb::PluginEnvelope envelope) const {
    if (envelope.has_discover()) {
      pb::Discovery found = devices::run_discovery(*plugin_, envelope.discover());
      *envelope.mutable_discovery() = std::move(found);
    } else {
      *envelope.mutable_device_work() = devices::answer_work(*plugin_, envelope.device_work());
    }
    caf::anon_send(channel_, std::move(envelope));
  }

  [[noreturn]] void watch() const {
    pb::PluginEnvelope news;
    news.mutable_devices_changed();
    while (true) {
      const bool happened = plugin_->watch();
      if (happened) caf::anon_send(channel_, news);
      std::this_thread::sleep_for(happened ? kWatchPause : 5 * kWatchPause);
    }
  }

  std::shared_ptr<devices::Plugin> plugin_;
  PluginChannel channel_;
  bool watching_ = false;
};

}  // namespace

Expected<> run_plugin(const std::string& name) {
  auto plugin = devices::make_plugin(name);
  if (!plugin) return tl::unexpected(plugin.error());
  struct stat socket {};
  if (::fstat(kPluginSocketFd, &socket) != 0 || !S_ISSOCK(socket.st_mode)) {
    return fail(
        "a node manager starts its plugins itself; to try one, use 'berth-node "
        "discover --plugin {}'",
        name);
  }
  // A plugin that hangs in a vendor's code would not notice its connection close.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  prepare_process(name + "-plugin", "info");
  const auto host =
      vital(start_actor_system().spawn<PluginHost>(std::shared_ptr(std::move(*plugin))));
  sleep_forever();
}

}  // namespace berth::actors
