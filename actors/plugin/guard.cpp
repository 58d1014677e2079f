#include "actors/plugin/guard.hpp"

#include <google/protobuf/util/message_differencer.h>

#include "devices/known_cards.hpp"

namespace berth::actors {
namespace {

constexpr Duration kInterval = std::chrono::seconds(2);

using Guard = PluginSupervisor::extend<caf::reacts_to<Tick>>;

class GuardImpl final : public Guard::base {
 public:
  GuardImpl(caf::actor_config& config, pb::Discover request, DiscoverySink sink)
      : Guard::base(config), request_(std::move(request)), sink_(std::move(sink)) {}

  behavior_type make_behavior() override {
    send(this, Tick{});
    return {
        [](const pb::DeviceWork&) {},  // It offers no device.
        [this](const core::Rediscover&) { look(); },
        [this](Tick) {
          look();
          delayed_send(this, kInterval, Tick{});
        },
    };
  }

 private:
  void look() {
    pb::Discovery found = devices::find_known_cards(request_);
    if (google::protobuf::util::MessageDifferencer::Equals(found, last_)) return;
    last_ = found;
    send(sink_, std::move(found));
  }

  pb::Discover request_;
  DiscoverySink sink_;
  pb::Discovery last_;
};

}  // namespace

std::vector<config::PluginConfig> guards_for(const std::vector<config::PluginConfig>& plugins) {
  std::vector<config::PluginConfig> guards(1);
  guards[0].request.set_plugin(std::string(core::kGuard));
  for (const auto& plugin : plugins) {
    const pb::Discover& request = plugin.request;
    if (request.folders().dev().empty() && request.folders().sys().empty() &&
        request.folders().proc().empty())
      continue;
    guards.emplace_back(plugin).request.set_plugin(
        fmt::format("{}:{}", core::kGuard, request.plugin()));
  }
  return guards;
}

PluginSupervisor spawn_guard(caf::actor_system& system, const config::PluginConfig& guard,
                             DiscoverySink sink) {
  return vital(system.spawn<GuardImpl, caf::detached>(guard.request, std::move(sink)));
}

}  // namespace berth::actors
