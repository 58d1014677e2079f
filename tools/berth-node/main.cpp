#include <filesystem>

#include "actors/credentials.hpp"
#include "actors/daemons.hpp"
#include "actors/service.hpp"
#include "devices/plugin.hpp"
#include "host/script_runner.hpp"
#include "native/cgroup/cgroups.hpp"
#include "native/cgroup/isolation_probe.hpp"
#include "native/sys/daemon_lock.hpp"
#include "native/sys/process.hpp"
#include "tools/berth-node/discover.hpp"
#include "tools/common/daemon_flags.hpp"

namespace berth::tools {
namespace {

Expected<config::NodeConfig> load(const std::string& file) {
  return file.empty() ? config::NodeConfig() : config::load_node_config(file);
}

/// The configuration with the node's name, unless a start would refuse it.
Expected<config::NodeConfig> checked(config::NodeConfig config) {
  if (const auto credentials = actors::load_credentials(config); !credentials)
    return tl::unexpected(credentials.error());
  if (config.name.empty()) config.name = native::host_name();
  return config;
}

int check_config(const DaemonFlags& flags, const config::NodeConfig& written) {
  const auto config = checked(written);
  if (!config) return complain(config.error().message, kExitUsage);
  if (const auto scripts = host::ScriptRunner(*config).check(); !scripts)
    return complain(scripts.error().message, kExitUsage);
  std::vector<std::string> plugins;
  for (const auto& plugin : actors::plugins_of(*config)) plugins.push_back(plugin.request.plugin());
  const auto size = config->keep_outputs_bytes;
  return flags.report_valid({{"name", config->name},
                             {"state_dir", config->state_dir},
                             {"scheduler", config->scheduler},
                             {"cgroup_parent", config->cgroup_parent},
                             {"keep_outputs", std::to_string(config->keep_outputs)},
                             {"keep_outputs_for", format_duration(config->keep_outputs_for)},
                             {"keep_outputs_size", size == 0 ? "no limit" : format_size(size)},
                             {"plugins", fmt::to_string(fmt::join(plugins, ", "))}});
}

/// A reload is a new start, which has to find the same containers.
Expected<> check_reload(const std::string& file, const config::NodeConfig& running) {
  return load(file).and_then(checked).and_then([&](const config::NodeConfig& read) -> Expected<> {
    if (read.name == running.name && read.state_dir == running.state_dir) return {};
    return fail("{}: a reload cannot change name or state_dir", file);
  });
}

int run(const DaemonFlags& flags, const config::NodeConfig& written) {
  // Before the daemon leaves its folder.
  std::error_code ignored;
  const std::string file = std::filesystem::absolute(flags.config, ignored);
  const auto ended = actors::direct_log(written.log_format, flags.log_file)
                         .and_then([&] { return checked(written); })
                         .and_then([&](const config::NodeConfig& config) {
                           actors::restart_on_hangup([&] { return check_reload(file, config); });
                           return actors::run_node(config);
                         });
  actors::report_failed_start(written.name.empty() ? native::host_name() : written.name,
                              ended.error().message);
  return kExitFailure;
}

int probe(const std::string& what) {
  const auto backend =
      what == "cgroup-v2" ? native::Backend::cgroup_v2 : native::Backend::cgroup_v1;
  const auto works = what == "bpf" ? native::make_bpf_filter().map([](const auto&) {})
                                   : native::probe_isolation(backend);
  return works ? 0 : complain(works.error().message);
}

}  // namespace
}  // namespace berth::tools

int main(int argc, char** argv) {
  using namespace berth;
  CLI::App app("Berth's node manager: it runs jobs on this machine's devices.", "berth-node");
  app.footer(
      R"(It runs in the foreground and logs to standard error. To stop it, kill it: jobs go on.
SIGHUP makes it start anew with its configuration, unless that is faulty.

Examples:
  berth-node --config /etc/berth/node.yaml
  berth-node --config /etc/berth/node.yaml --check-config
  berth-node discover
  berth-node discover --plugin nvidia --from report.xml --json)");
  app.require_subcommand(0, 1)->fallthrough();
  tools::DaemonFlags flags;
  flags.add_to(app);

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
  discover->add_flag("--report", options.report)->group("");

  auto* clean = app.add_subcommand(
      "remove-cgroups", "Kill whatever a stopped node still runs, and remove its cgroups");

  std::string probed;
  auto* probe = app.add_subcommand("probe", "Try a means of isolation, as 'berth doctor' does");
  probe->add_option("what", probed)
      ->required()
      ->check(CLI::IsMember({"bpf", "cgroup-v2", "cgroup-v1"}));

  std::string plugin_name;
  auto* plugin =
      app.add_subcommand("plugin", "Host one plugin (the node manager starts this itself)");
  plugin->add_option("name", plugin_name)->required();
  if (const auto done = tools::parse(app, argc, argv)) return *done;

  if (*plugin) return tools::complain(actors::run_plugin(plugin_name).error().message);
  if (*probe) return tools::probe(probed);
  const auto config = tools::load(flags.config);
  if (!config) return tools::complain(config.error().message, tools::kExitUsage);
  if (flags.check_config) return tools::check_config(flags, *config);
  if (*discover) return tools::discover(*config, options);
  if (*clean) {
    const auto removed = native::lock_state_folder(config->state_dir).and_then([&](const Fd&) {
      return native::Cgroups::destroy(config->state_dir);
    });
    return removed ? 0 : tools::complain(removed.error().message);
  }
  return tools::run(flags, *config);
}
