#include <spdlog/spdlog.h>

#include <csignal>

#include "actors/credentials.hpp"
#include "actors/daemons.hpp"
#include "actors/node/messages.hpp"
#include "actors/plugin/guard.hpp"
#include "devices/plugin.hpp"
#include "host/kept_files.hpp"
#include "native/images/versions.hpp"
#include "native/sys/daemon_lock.hpp"
#include "native/sys/refusal_file.hpp"
#include "state/node_store.hpp"

namespace berth::actors {
namespace {

pb::NodeStatus describe_machine(const config::NodeConfig& config, const host::Machine& machine) {
  pb::NodeStatus status;
  status.set_cpu(config.cpu.value_or(native::usable_cpus() * kWhole));
  status.set_memory_bytes(config.memory_bytes.value_or(native::physical_memory()));
  status.set_isolation(name_of(machine.cgroups().layout().backend));
  status.set_allow_root_jobs(config.allow_root_jobs);
  status.set_remote(config.remote);
  status.set_address(config.address);
  const auto images = host::Stager::check_image_support(config);
  status.set_runs_images(images.has_value());
  if (!images) status.set_why_no_images(images.error().message);
  if (::geteuid() != 0) {
    status.set_only_uid(::geteuid());
    status.set_only_user(native::find_account(::geteuid()).value_or(native::Account()).name);
  }
  for (const auto& [key, value] : config.attributes) {
    auto& attribute = *status.add_attributes();
    attribute.set_key(key);
    attribute.set_value(value);
  }
  for (const auto& [name, text] : config.counted) {
    auto& counted = *status.add_counted();
    counted.set_name(name);
    counted.set_text(text);
  }
  for (const auto& warning : machine.warnings()) status.add_warnings(warning);
  return status;
}

core::NodeSettings settings_of(const config::NodeConfig& config, const host::Machine& machine) {
  const config::ScriptsConfig& scripts = config.scripts;
  core::NodeSettings settings{.name = config.name,
                              .instance = machine.cgroups().instance(),
                              .boot_id = native::boot_id(),
                              .machine = describe_machine(config, machine),
                              .started_at = native::wall_clock_ms(),
                              .cpus = machine.cpu_topology(),
                              .gpu_memory_limits = config.gpu_memory_limits,
                              .has_prolog = !scripts.prolog.program.empty(),
                              .has_epilog = !scripts.epilog.program.empty()};
  if (!scripts.health_check.program.empty())
    settings.health_check_interval = scripts.health_check_interval;
  for (const auto& plugin : plugins_of(config)) settings.plugins.push_back(plugin.request.plugin());
  return settings;
}

/// Root's node runs the jobs of all users, so it goes without isolation only if it is told to.
Expected<> check_isolation(const config::NodeConfig& config, const native::Cgroups& cgroups) {
  if (config.isolation != config::Isolation::not_given || ::geteuid() != 0 ||
      cgroups.layout().backend != native::Backend::off)
    return {};
  return fail(
      "a node that runs as root needs isolation, but {}. 'berth doctor' says what is missing. To "
      "run without it, add 'isolation: off' to the node's configuration file and start it again "
      "(give 'berth up' only --dir)",
      fmt::join(cgroups.warnings(), "; "));
}

}  // namespace

std::vector<config::PluginConfig> plugins_of(const config::NodeConfig& config) {
  if (config.plugins) return *config.plugins;
  std::vector<config::PluginConfig> plugins;
  for (const auto& name : devices::detect_plugins())
    plugins.push_back(config::default_plugin(name));
  return plugins;
}

Expected<> run_node(config::NodeConfig config) {
  if (auto supported = native::check_kernel(); !supported) return supported;
  auto credentials = load_credentials(config);
  if (!credentials) return tl::unexpected(credentials.error());
  if (config.name.empty()) config.name = native::host_name();
  config.plugins = plugins_of(config);
  prepare_process(config.name, config.log_level);
  // Shims and plugins are followed through their sockets, so the kernel may as well reap them.
  std::signal(SIGCHLD, SIG_IGN);

  const auto lock = native::lock_state_folder(config.state_dir, config.work_dir);
  if (!lock) return tl::unexpected(lock.error());
  native::write_refusal(config.state_dir, "");
  StoreOnDisk on_disk(config.state_dir);
  auto store = state::open_node_store(config.state_dir + "/store", on_disk.access());
  if (!store) return tl::unexpected(store.error());
  on_disk.store = store->opened.store;
  for (const auto& record : store->opened.records) {
    if (record.has_node_self() && record.node_self().name() != config.name) {
      return fail(
          "the state folder {} belongs to node {}, not {}; set 'name' back, or use "
          "another state_dir",
          config.state_dir, record.node_self().name(), config.name);
    }
  }
  auto machine = host::Machine::open(config);
  if (!machine) return tl::unexpected(machine.error());
  if (auto isolated = check_isolation(config, machine->cgroups()); !isolated) return isolated;
  if (machine->cgroups().layout().backend != native::Backend::off)
    std::ranges::copy(guards_for(*config.plugins), std::back_inserter(*config.plugins));

  core::NodeSettings settings = settings_of(config, *machine);
  for (const auto& warning : store->warnings) settings.machine.add_warnings(warning);
  spdlog::info("Berth {}, isolation {}", BERTH_VERSION, settings.machine.isolation());
  for (const auto& warning : settings.machine.warnings()) write_log({true, warning});

  auto survey = machine->witnesses().survey();
  for (auto& evidence : survey)
    host::sync_kept_files(machine->stager().task_folders().path(), evidence);
  core::NodeStep first_step;
  core::Node node(settings, std::exchange(store->opened.records, {}), survey, first_step);
  const auto manager =
      spawn_node_manager(start_actor_system(), config, std::move(node), std::move(first_step),
                         std::move(on_disk), std::move(*machine), std::move(*credentials));
  sleep_forever();
}

}  // namespace berth::actors
