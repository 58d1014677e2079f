#include "actors/daemons.hpp"
#include "actors/node/messages.hpp"
#include "actors/own_thread.hpp"
#include "actors/service.hpp"
#include "base/backoff.hpp"
#include "host/script_runner.hpp"
#include "native/sys/crash_point.hpp"
#include "native/sys/refusal_file.hpp"
#include "state/node_driver.hpp"

namespace berth::actors {
namespace {

constexpr Backoff<Duration> kRedialBackoff{Duration(10), Duration(2000)};

std::vector<pb::KnownDevice> of_plugin(const std::string& plugin,
                                       std::vector<pb::KnownDevice> devices) {
  std::erase_if(devices, [&](const pb::KnownDevice& device) { return device.plugin() != plugin; });
  return devices;
}

class NodeManagerImpl final : public NodeManager::base, private state::NodeDriver::Host {
 public:
  NodeManagerImpl(caf::actor_config& actor_config, config::NodeConfig config, core::Node node,
                  core::NodeStep first_step, StoreOnDisk store, host::Machine machine,
                  std::optional<net::Credentials> credentials)
      : NodeManager::base(actor_config),
        node_(std::move(node)),
        state_dir_(config.state_dir),
        scripts_(config),
        driver_(node_, log_, *this, store.disk) {
    start_ = Start{std::move(config), std::move(first_step), std::move(store), std::move(machine),
                   std::move(credentials)};
  }

  behavior_type make_behavior() override {
    if (start_) begin(std::move(*start_));
    start_.reset();
    return {
        [this](const Connected& peer) {
          apply(node_.on_connected(peer.connection, current_time()));
        },
        [this](const Received& message) {
          if (message.envelope.has_welcome()) {
            redial_pause_ = Duration(0);
            announce_ready();
          }
          if (message.envelope.has_launch()) native::crash_point("launch-received");
          driver_.on_message(message.connection, message.envelope);
        },
        [this](const Disconnected& peer) {
          node_.on_disconnected(peer.connection);
          send(dialer_, Dial{redial_pause_});
          redial_pause_ = kRedialBackoff.after(redial_pause_);
        },
        [](const DriverCallback& callback) { callback.run(); },
        [this](DiskState state) {
          if (state.disk == core::Disk::ok && low_on_room_) state.disk = core::Disk::low;
          driver_.on_disk(state.disk);
        },
        [this](LowOnRoom room) { low_on_room_ = room.is_low; },
        [this](Tick) {
          show_life();
          apply(node_.on_tick(current_time()));
          delayed_send(this, core::kHeartbeatInterval, Tick{});
        },
        [this](pb::Discovery& found) { apply(node_.on_discovery(std::move(found))); },
        [this](BitstreamRead& read) {
          apply(node_.on_bitstream_read(read.id, std::move(read.bitstream)));
        },
        [this](const pb::DeviceWork& work) {
          if (work.action() == pb::DeviceWork::PROGRAM) native::crash_point("card-programmed");
          apply(node_.on_work_done(work));
        },
        [this](const CgroupMade& made) { apply(node_.on_cgroup_made(made.id, made.cgroup)); },
        [this](core::MeasureLater) { apply(node_.on_measurement_due()); },
        [this](const ScriptDone& done) {
          apply(node_.on_script_done(done.script, done.outcome, current_time()));
        },
        [this](Started& event) { driver_.on_started(event.id, std::move(event.process)); },
        [this](StartFailed& event) { take(std::move(event)); },
        [this](const Probed& event) { apply(node_.on_probed(event.outcome, event.only_images)); },
        [this](const core::StopContainer& order) {
          if (containers_.contains(order.id)) perform(order);
        },
        [this](PortTaken event) { apply(node_.on_port_taken(event.id)); },
        [this](host::Stager::Progress& event) {
          apply(node_.on_progress(event.id, std::move(event.note), event.image_digest));
        },
        [this](const Stuck& event) { apply(node_.on_stuck(event.id)); },
        [this](const core::Evidence& evidence) { apply(node_.on_shim_gone(evidence)); },
        [this](const host::Machine::RuleCheck& check) {
          apply(node_.on_rules_failed(check.id, check.error));
          if (!check.fault.empty())
            apply(node_.on_rules_repaired(check.id, check.fault, current_time()));
        },
        [this](Answered& done) {
          apply(node_.on_answer(done.connection, done.request_id, std::move(done.answer)));
        },
    };
  }

 private:
  /// What is handed on to the other actors, which can be spawned only once this one runs.
  struct Start {
    config::NodeConfig config;
    core::NodeStep first_step;
    StoreOnDisk store;
    host::Machine machine;
    std::optional<net::Credentials> credentials;
  };

  NodeManager handle() { return caf::actor_cast<NodeManager>(this); }

  void begin(Start start) {
    gateway_ = spawn_gateway(system(), handle());
    log_.start(system(), start.store, handle());
    output_ = spawn_output_actor(system(), start.machine.folders(), handle());
    const Sweeper sweeper = spawn_sweeper(system(), start.config, start.machine, handle());
    files_ = spawn_files_actor(system(), start.machine, handle(), sweeper);
    const std::string job_cgroup =
        std::filesystem::path(start.machine.cgroups().layout().parent).filename();
    machine_ = spawn_machine_actor(system(), std::move(start.machine), handle(), sweeper,
                                   start.config.rule_check_interval);
    apply(std::move(start.first_step));
    driver_.on_disk(start.store.disk);
    for (auto& plugin : plugins_of(start.config)) {
      plugin.request.set_work_dir(host::work_folder(start.config));
      plugin.request.set_job_cgroup(job_cgroup);
      for (auto& device : of_plugin(plugin.request.plugin(), node_.let_go()))
        *plugin.request.add_let_go() = std::move(device);
      plugins_[plugin.request.plugin()] = spawn_plugin_supervisor(
          system(), plugin, start.config.prepare_timeout, machine_, handle());
    }
    dialer_ =
        spawn_dialer(system(), start.config.scheduler, std::move(start.credentials), gateway_);
    send(dialer_, Dial{});
    delayed_send(this, core::kHeartbeatInterval, Tick{});
  }

  void take(StartFailed event) {
    using Kind = host::Machine::StartFailure::Kind;
    const core::ContainerId id = core::id_of(event.effect.launch.assignment());
    auto& [reason, kind] = event.failure;
    if (kind == Kind::not_now) {
      apply(node_.on_start_postponed(std::move(event.effect), reason));
    } else if (kind == Kind::of_job) {
      apply(node_.on_start_failed(id, std::move(reason)));
    } else {
      apply(node_.on_start_broke(id, std::move(reason)));
    }
  }

  void apply(core::NodeStep step) { driver_.apply(std::move(step)); }

  core::Now now() override { return current_time(); }

  void call_after(Duration delay, std::function<void()> callback) override {
    send_callback(this, delay, std::move(callback));
  }

  void perform(std::vector<core::NodeAction> actions) override {
    for (auto& action : actions) {
      std::visit([this](auto& one) { this->perform(std::move(one)); }, action);
    }
  }

  const ContainerActor& container(core::ContainerId id) {
    auto& actor = containers_[id];
    if (!actor) actor = spawn_container_actor(system(), id, handle(), machine_, output_);
    return actor;
  }

  void perform(core::Send message) {
    if (message.envelope.container_report().has_result()) native::crash_point("result-stored");
    send(gateway_, std::move(message));
  }
  void perform(const core::ReportRefusal& effect) const {
    native::write_refusal(state_dir_, effect.reason);
  }
  void perform(core::Close message) { send(gateway_, message); }
  static void perform(const core::Log& entry) { write_log(entry); }
  void perform(core::StartContainer effect) {
    const auto& actor = container(core::id_of(effect.launch.assignment()));
    send(machine_, StartShim{std::move(effect), caf::actor_cast<caf::strong_actor_ptr>(actor)});
  }
  void perform(core::WatchContainer effect) {
    const auto& actor = container(effect.id);
    send(machine_, FindShim{std::move(effect), caf::actor_cast<caf::strong_actor_ptr>(actor)});
  }
  void perform(core::ApplyRules effect) { send(machine_, std::move(effect)); }
  void perform(core::MakeCgroup effect) { send(machine_, std::move(effect)); }
  void perform(core::MeasureLater effect) {
    delayed_send(this, core::kMeasurementInterval, effect);
  }
  void perform(const core::StopContainer& effect) {
    native::crash_point("stop-stored");
    send(container(effect.id), effect);
  }
  void perform(core::ForwardToShim effect) {
    const auto& actor = container(core::id_of(core::container_of(effect.request)));
    send(actor, std::move(effect));
  }
  void perform(core::UnwatchContainer effect) {
    if (const auto entry = containers_.extract(effect.id)) send(entry.mapped(), effect);
  }
  void perform(core::RetireContainer effect) { send(machine_, effect); }
  void perform(core::ProbeNode effect) { send(machine_, effect); }
  void perform(core::DetachReader effect) { send(container(effect.id), effect); }
  void perform(core::ServeFiles effect) { send(files_, std::move(effect)); }
  void perform(core::ReadBitstream effect) { send(machine_, std::move(effect)); }
  void perform(core::DropBitstream effect) { send(machine_, std::move(effect)); }

  void perform(core::WorkOnDevice effect) {
    const auto plugin = plugins_.find(effect.work.device().plugin());
    if (plugin != plugins_.end()) {
      send(plugin->second, std::move(effect.work));
    } else {
      effect.work.set_error("its plugin is no longer configured");
      send(handle(), std::move(effect.work));
    }
  }

  void perform(const core::Rediscover& effect) {
    for (const auto& [name, plugin] : plugins_)
      send(plugin, core::Rediscover{of_plugin(name, effect.let_go)});
  }

  void perform(const core::RunScript& script) {
    spawn_on_own_thread(
        system(), [script, runner = scripts_, manager = handle()](caf::event_based_actor* self) {
          self->send(manager, ScriptDone{script, runner.run(script)});
        });
  }

  void perform(const core::ServeOutput& serve) {
    if (serve.live && serve.request.follow()) {
      send(container(core::id_of(serve.request.container())), serve);
    } else {
      send(output_, serve);
    }
  }

  core::Node node_;
  std::string state_dir_;
  host::ScriptRunner scripts_;
  StoreLog log_;
  state::NodeDriver driver_;
  bool low_on_room_ = false;
  std::optional<Start> start_;
  Gateway gateway_;
  MachineActor machine_;
  OutputActor output_;
  FilesActor files_;
  Dialer dialer_;
  std::map<std::string, PluginSupervisor> plugins_;
  std::map<core::ContainerId, ContainerActor> containers_;
  Duration redial_pause_{0};  // Grows while the scheduler refuses this node.
};

}  // namespace

NodeManager spawn_node_manager(caf::actor_system& system, const config::NodeConfig& config,
                               core::Node node, core::NodeStep first_step, StoreOnDisk store,
                               host::Machine machine, std::optional<net::Credentials> credentials) {
  return vital(system.spawn<NodeManagerImpl>(config, std::move(node), std::move(first_step),
                                             std::move(store), std::move(machine),
                                             std::move(credentials)));
}

}  // namespace berth::actors
