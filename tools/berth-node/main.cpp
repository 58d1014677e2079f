#include "actors/daemons.hpp"
#include "devices/plugin.hpp"
#include "native/cgroups.hpp"
#include "native/daemon_lock.hpp"
#include "tools/berth-node/discover.hpp"
#include "tools/common/command_line.hpp"

int main(int argc, char** argv) {
  using namespace berth;
  CLI::App app("Berth's node manager: it runs jobs on this machine's devices.", "berth-node");
  app.footer(
      R"(It runs in the foreground and logs to standard error. To stop it, kill it: jobs go on.

Examples:
  berth-node --config /etc/berth/node.yaml
  berth-node discover
  berth-node discover --plugin nvidia --from report.xml --json)");
  app.require_subcommand(0, 1)->fallthrough();
  std::string file;
  app.add_option("-c,--config", file, "The YAML configuration (default: all defaults)")
      ->type_name("FILE");

  tools::DiscoverOptions options;
  auto* discover = app.add_subcommand("discover", "List this machine's devices, with no cluster");
  discover
      ->add_option(
          "--plugin", options.plugin,
          fmt::format("Ask only this plugin: {}", fmt::join(devices::plugin_names(), ", ")))
      ->type_name("NAME");
  discover
      ->add_option(
          "--from", options.from,
          "Read a saved report or sysfs tree in place of the hardware (default plugin: nvidia)")
      ->type_name("PATH");
  discover->add_flag("--json", options.json, "Print JSON");

  auto* clean = app.add_subcommand(
      "remove-cgroups", "Kill whatever a stopped node still runs, and remove its cgroups");

  std::string plugin_name;
  auto* plugin =
      app.add_subcommand("plugin", "Host one plugin (the node manager starts this itself)");
  plugin->add_option("name", plugin_name)->required();
  if (const auto done = tools::parse(app, argc, argv)) return *done;

  if (*plugin) return tools::complain(actors::run_plugin(plugin_name).error());
  const auto config = file.empty() ? config::NodeConfig() : config::load_node_config(file);
  if (!config) return tools::complain(config.error(), tools::kExitUsage);
  if (*discover) return tools::discover(*config, options);
  if (*clean) {
    const auto removed =
        native::lock_state_folder(config->state_dir).and_then([&](const native::Fd&) {
          return native::Cgroups::destroy(config->state_dir);
        });
    return removed ? 0 : tools::complain(removed.error());
  }
  return tools::complain(actors::run_node(*config).error());
}
