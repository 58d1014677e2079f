#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include <csignal>

#include "actors/daemons.hpp"
#include "actors/plugin/plugin_supervisor.hpp"
#include "devices/plugin.hpp"

namespace berth::actors {
namespace {

/// The one actor that hosts any plugin. It is detached, so the plugin may block.
class PluginHost final : public GatewayOwner::base {
 public:
  PluginHost(caf::actor_config& config, std::unique_ptr<devices::Plugin> plugin)
      : GatewayOwner::base(config), plugin_(std::move(plugin)) {}

  behavior_type make_behavior() override {
    gateway_ = spawn_gateway(system(), caf::actor_cast<GatewayOwner>(this));
    send(gateway_, Adopt{kPluginSocketFd});
    return {
        [](const Connected&) {},
        [this](const Received& message) {
          if (!message.envelope.has_discover()) return;
          core::Send answer{message.connection};
          *answer.envelope.mutable_discovery() =
              devices::run_discovery(*plugin_, message.envelope.discover());
          send(gateway_, std::move(answer));
        },
        [](const Disconnected&) { std::_Exit(EXIT_SUCCESS); },
    };
  }

 private:
  std::unique_ptr<devices::Plugin> plugin_;
  Gateway gateway_;
};

}  // namespace

core::Result<> run_plugin(const std::string& name) {
  auto plugin = devices::make_plugin(name);
  if (!plugin) return tl::unexpected(plugin.error());
  struct stat socket {};
  if (::fstat(kPluginSocketFd, &socket) != 0 || !S_ISSOCK(socket.st_mode)) {
    return core::fail(
        "a node manager starts its plugins itself; to try one, use 'berth-node "
        "discover --plugin {}'",
        name);
  }
  // A plugin that hangs in a vendor's code would not notice its connection close.
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  prepare_process(name + "-plugin", "info");
  const auto host =
      vital(start_actor_system().spawn<PluginHost, caf::detached>(std::move(*plugin)));
  sleep_forever();
}

}  // namespace berth::actors
