#include <spdlog/spdlog.h>

#include <csignal>

#include "actors/daemons.hpp"
#include "actors/node/messages.hpp"
#include "devices/plugin.hpp"
#include "native/daemon_lock.hpp"
#include "state/node_store.hpp"

namespace berth::actors {
namespace {

pb::NodeStatus describe_machine(const config::NodeConfig& config, const native::Cgroups& cgroups) {
  pb::NodeStatus status;
  status.set_cpu(config.cpu.value_or(native::usable_cpus() * core::kWhole));
  status.set_memory_bytes(config.memory_bytes.value_or(native::physical_memory()));
  status.set_isolation(name_of(cgroups.layout().backend));
  status.set_allow_root_jobs(config.allow_root_jobs);
  if (::geteuid() != 0) status.set_only_uid(::geteuid());
  for (const auto& warning : cgroups.warnings()) status.add_warnings(warning);
  return status;
}

}  // namespace

std::vector<config::PluginConfig> plugins_of(const config::NodeConfig& config) {
  if (config.plugins) return *config.plugins;
  std::vector<config::PluginConfig> plugins;
  for (const auto& name : devices::detect_plugins())
    plugins.push_back(config::default_plugin(name));
  return plugins;
}

core::Result<> run_node(config::NodeConfig config) {
  if (config.name.empty()) config.name = native::host_name();
  config.plugins = plugins_of(config);
  prepare_process(config.name, config.log_level);
  // Shims and plugins are followed through their sockets, so the kernel may as well reap them.
  std::signal(SIGCHLD, SIG_IGN);

  const auto lock = native::lock_state_folder(config.state_dir);
  if (!lock) return tl::unexpected(lock.error());
  auto store = state::open_node_store(config.state_dir + "/store");
  if (!store) return tl::unexpected(store.error());
  for (const auto& record : store->opened.records) {
    if (record.has_node_self() && record.node_self().name() != config.name) {
      return core::fail(
          "the state folder {} belongs to node {}, not {}; set 'name' back, or use "
          "another state_dir",
          config.state_dir, record.node_self().name(), config.name);
    }
  }
  auto machine = Machine::open(config);
  if (!machine) return tl::unexpected(machine.error());

  core::NodeSettings settings{config.name, machine->cgroups().instance(), native::boot_id(),
                              describe_machine(config, machine->cgroups())};
  for (const auto& warning : store->warnings) settings.machine.add_warnings(warning);
  for (const auto& plugin : plugins_of(config)) settings.plugins.push_back(plugin.request.plugin());
  spdlog::info("Berth {}, isolation {}", BERTH_VERSION, settings.machine.isolation());
  for (const auto& warning : settings.machine.warnings()) write_log({true, warning});

  core::NodeStep first_step;
  core::Node node(std::move(settings), std::exchange(store->opened.records, {}),
                  machine->witnesses().survey(), first_step);
  const auto manager =
      spawn_node_manager(start_actor_system(), config, std::move(node), std::move(first_step),
                         store->opened.store, std::move(*machine));
  sleep_forever();
}

}  // namespace berth::actors
