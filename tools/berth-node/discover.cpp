#include "tools/berth-node/discover.hpp"

#include "actors/daemons.hpp"
#include "core/model/telemetry.hpp"
#include "core/node/device_forms.hpp"
#include "devices/plugin.hpp"
#include "tools/common/json.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

std::vector<config::PluginConfig> chosen_plugins(const config::NodeConfig& config,
                                                 const DiscoverOptions& options) {
  auto plugins = actors::plugins_of(config);
  const std::string name =
      options.plugin.empty() && !options.from.empty() ? "nvidia" : options.plugin;
  if (name.empty()) return plugins;
  std::erase_if(plugins, [&](const auto& plugin) {
    return plugin.request.plugin() != name && !plugin.request.plugin().starts_with(name + ':');
  });
  if (!options.from.empty() && plugins.size() > 1) plugins.clear();
  if (plugins.empty()) plugins.push_back(config::default_plugin(name));
  plugins.front().request.set_captured_report(options.from);
  return plugins;
}

std::string health_of(const pb::Device& device) {
  if (!device.healthy()) return "unhealthy: " + device.reason();
  if (device.divided()) return "healthy; only its parts are offered";
  if (device.whole_only() && device.withheld().empty()) return "healthy; only offered whole";
  return device.withheld().empty() ? "healthy" : "withheld: " + device.withheld();
}

std::string render(const std::vector<pb::Device>& devices) {
  if (devices.empty()) return "No devices found.\n";
  Table table({"ID", "KIND", "MODEL", "MINOR", "MEMORY", "HEALTH"});
  for (const auto& device : devices) {
    table.add({device.id(), device.kind() + (device.stand_in() ? " (stand-in)" : ""),
               device.model(),
               device.has_minor_number() ? std::to_string(device.minor_number()) : "",
               device.has_memory_mib() ? fmt::format("{}M", device.memory_mib()) : "",
               health_of(device)});
  }
  return table.render();
}

}  // namespace

int discover(const config::NodeConfig& config, const DiscoverOptions& options) {
  std::vector<pb::Device> devices;
  Json plugins = Json::array();
  int exit_code = 0;
  for (const auto& chosen : chosen_plugins(config, options)) {
    const auto plugin = devices::make_plugin(chosen.request.plugin());
    if (!plugin) return complain(plugin.error().message, kExitUsage);
    const pb::Discovery found = devices::run_discovery(**plugin, chosen.request);
    if (options.report) {
      plugins.push_back(
          {{"name", found.plugin()},
           {"error", found.error()},
           {"warnings", std::vector(found.warnings().begin(), found.warnings().end())}});
    } else {
      if (!found.error().empty())
        exit_code =
            complain(fmt::format("the {} plugin failed: {}", found.plugin(), found.error()));
      for (const auto& warning : found.warnings()) tell(warning);
    }
    for (const auto& device : found.devices()) {
      if (device.excluded()) {
        if (!options.report)
          tell(fmt::format("{} is left out: {}", device.id(), device.withheld()));
        continue;
      }
      devices.push_back(core::shown_device(core::known_device(device)));
      core::show_telemetry(device.telemetry(), devices.back());
    }
  }
  if (exit_code != 0 && devices.empty()) return exit_code;
  if (options.json || options.report) {
    Json list = Json::array();
    for (const auto& device : devices) list.push_back(views::device_json(device));
    print_json(options.report ? Json{{"devices", list}, {"plugins", plugins}} : list);
  } else {
    print(render(devices));
  }
  return flush_output(exit_code);
}

}  // namespace berth::tools
