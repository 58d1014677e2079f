#include <algorithm>

#include "core/text.hpp"
#include "devices/nvidia/nvidia_plugin.hpp"
#include "devices/plugin.hpp"
#include "devices/static/static_plugin.hpp"

namespace berth::devices {

std::vector<std::string> plugin_names() {
  return {"nvidia", "static"};
}

core::Result<std::unique_ptr<Plugin>> make_plugin(const std::string& name) {
  if (name == "nvidia") return std::make_unique<NvidiaPlugin>();
  if (name == "static") return std::make_unique<StaticPlugin>();
  return core::fail("there is no plugin '{}'; the plugins are {}", core::printable(name),
                    fmt::join(plugin_names(), ", "));
}

std::vector<std::string> detect_plugins() {
  std::vector<std::string> names;
  if (NvidiaPlugin::is_present()) names.emplace_back("nvidia");
  return names;
}

pb::Discovery run_discovery(Plugin& plugin, const pb::Discover& request) {
  pb::Discovery found = plugin.discover(request);
  found.set_plugin(request.plugin());
  for (auto& device : *found.mutable_devices()) {
    device.set_plugin(request.plugin());
    device.set_excluded(!request.only().empty() &&
                        std::ranges::count(request.only(), device.id()) == 0);
  }
  for (const auto& id : request.only()) {
    if (id != "none" && found.error().empty() &&
        std::ranges::count(found.devices(), id, &pb::Device::id) == 0) {
      found.add_warnings(
          fmt::format("plugins.{}.only names {}, which was not found", request.plugin(), id));
    }
  }
  return found;
}

}  // namespace berth::devices
