#include <csignal>

#include "actors/node/messages.hpp"
#include "actors/own_thread.hpp"
#include "host/disk_guard.hpp"
#include "host/kept_files.hpp"
#include "host/shim_watch.hpp"
#include "native/sys/ports.hpp"

namespace berth::actors {
namespace {

constexpr Duration kProgressInterval(200);
constexpr Duration kCheckInterval(2000);

class MachineActorImpl final : public MachineActor::base {
 public:
  MachineActorImpl(caf::actor_config& config, host::Machine machine, NodeManager manager,
                   Sweeper sweeper, Duration rule_check_interval)
      : MachineActor::base(config),
        machine_(std::move(machine)),
        manager_(std::move(manager)),
        sweeper_(std::move(sweeper)),
        rule_check_interval_(rule_check_interval) {}

  behavior_type make_behavior() override {
    delayed_send(this, rule_check_interval_, Tick{});
    return {
        [this](const StartShim& message) { start(message); },
        [this](const core::MakeCgroup& effect) {
          send(manager_,
               CgroupMade{core::id_of(effect.assignment), machine_.make_cgroup(effect.assignment)});
        },
        [this](const FindShim& message) {
          hand_over(message.container, message.effect.id, machine_.watch(message.effect));
          poll_later();
          move_memory_limit_later();
        },
        [this](PollProgress) {
          polling_ = false;
          for (auto& progress : machine_.stager().poll()) send(manager_, std::move(progress));
          poll_later();
        },
        [this](const InspectContainer& message) {
          if (message.kill_first) machine_.kill(message.id);
          guard_disk();
          core::Evidence evidence = machine_.conclude(message.id);
          // The full disk is reported first, so that a container whose shim found no room for its
          // files is not started on this node again.
          if (!evidence.manifest && is_nearly_full(machine_.state_dir()))
            send(manager_, DiskState{core::Disk::low});
          report(std::move(evidence));
          move_memory_limit_later();
          check_later();
        },
        [this](const core::ApplyRules& effect) { report(machine_.apply_rules(effect)); },
        [this](const core::RetireContainer& effect) {
          rules_failing_.erase(effect.id);
          if (machine_.stager().retire(effect.id, effect.keeps_files)) {
            if (effect.keeps_files) send(sweeper_, FilesKept{to_string(effect.id)});
            // Even then, a start that a crash has interrupted may have left a folder there.
            send(sweeper_, EmptyTrash{});
          }
          if (machine_.retire(effect.id)) send(sweeper_, OutputKept{to_string(effect.id)});
        },
        [this](const core::ProbeNode& probe) {
          Probed probed{machine_.probe(probe)};
          if (probed.outcome && probe.in_image) probed = {machine_.stager().check_tools(), true};
          send(manager_, std::move(probed));
        },
        [this](PeriodicCheck) {
          guard_disk();
          machine_.check_resources();
          move_memory_limit_later();
          checking_ = false;
          if (shim_watch_.check(machine_.folders())) check_later();
        },
        [this](MoveMemoryLimit) {
          moving_memory_limit_ = false;
          machine_.memory_guard().apply_limit();
          move_memory_limit_later();
        },
        [this](const core::ReadBitstream& request) { read_bitstream(request); },
        [](const core::DropBitstream& effect) { ::unlink(effect.file.c_str()); },
        [this](pb::Discovery& found) {
          machine_.claim(found);
          send(manager_, std::move(found));
        },
        [this](Tick) {
          for (auto& check : machine_.check_rules()) report(std::move(check));
          delayed_send(this, rule_check_interval_, Tick{});
        },
    };
  }

 private:
  void start(const StartShim& message) {
    const auto& assignment = message.effect.launch.assignment();
    const auto id = core::id_of(assignment);
    if (assignment.port() != 0 &&
        native::is_port_taken(static_cast<std::uint16_t>(assignment.port()))) {
      send(manager_, PortTaken{id});
    } else if (auto connection = machine_.start(message.effect)) {
      hand_over(message.container, id, std::move(*connection));
      guard_disk();
      poll_later();
      move_memory_limit_later();
    } else {
      if (is_nearly_full(machine_.state_dir())) send(manager_, DiskState{core::Disk::low});
      send(manager_, StartFailed{message.effect, connection.error()});
    }
  }

  void guard_disk() {
    disk_guard_.check(machine_.stager().task_folders(), [this](const std::string& name) {
      const auto id = core::parse_container_id(name);
      if (!id) return;
      machine_.kill(*id);
      // Without isolation there is no cgroup to kill, so the shim is told as well.
      core::StopContainer stop{*id};
      stop.order.set_serial(UINT32_MAX);
      stop.order.set_signal(SIGKILL);
      stop.order.set_grace_ms(0);
      send(manager_, std::move(stop));
    });
  }

  void check_later() {
    if (!std::exchange(checking_, true)) delayed_send(this, kCheckInterval, PeriodicCheck{});
  }

  /// Even a step that is due at once waits behind the messages that have arrived meanwhile.
  void move_memory_limit_later() {
    const auto delay = machine_.memory_guard().next_limit_in();
    if (delay && !std::exchange(moving_memory_limit_, true))
      delayed_send(this, *delay, MoveMemoryLimit{});
  }

  void poll_later() {
    if (machine_.stager().is_following() && !std::exchange(polling_, true))
      delayed_send(this, kProgressInterval, PollProgress{});
  }

  void hand_over(const caf::strong_actor_ptr& container, core::ContainerId id, Fd connection) {
    check_later();
    send(caf::actor_cast<ContainerActor>(container),
         ShimConnection{connection.release(), machine_.cgroups().path_of(to_string(id))});
  }

  /// Reads on a thread of its own, since the file may be large or its server dead.
  void read_bitstream(const core::ReadBitstream& request) {
    spawn_on_own_thread(system(), [request, login = machine_.login_of(request.user),
                                   bitstreams = machine_.bitstreams(),
                                   manager = manager_](caf::event_based_actor* self) {
      Expected<core::Bitstream> copy = fail("{}", login ? "" : login.error().reason);
      if (login)
        copy = bitstreams.read(request, {login->account.uid, login->account.gid, login->groups});
      self->send(manager, BitstreamRead{request.id, std::move(copy)});
    });
  }

  /// Kept files are synced on a thread of their own, so that no other container waits for that.
  void report(core::Evidence evidence) {
    if (evidence.files_kept == 0) {
      send(manager_, std::move(evidence));
      return;
    }
    spawn_on_own_thread(system(), [evidence, manager = manager_,
                                   task_folders = machine_.stager().task_folders().path()](
                                      caf::event_based_actor* self) {
      core::Evidence synced = evidence;
      host::sync_kept_files(task_folders, synced);
      self->send(manager, std::move(synced));
    });
  }

  /// The manager hears of failures and repairs, and of the first check that passes after a failure.
  void report(host::Machine::RuleCheck check) {
    const bool was_failing = rules_failing_.erase(check.id) > 0;
    if (!check.error.empty()) rules_failing_.insert(check.id);
    if (was_failing || !check.error.empty() || !check.fault.empty())
      send(manager_, std::move(check));
  }

  host::Machine machine_;
  NodeManager manager_;
  Sweeper sweeper_;
  Duration rule_check_interval_;
  host::DiskGuard disk_guard_;
  host::ShimWatch shim_watch_;
  std::set<core::ContainerId> rules_failing_;
  bool polling_ = false;
  bool moving_memory_limit_ = false;
  bool checking_ = false;
};

}  // namespace

MachineActor spawn_machine_actor(caf::actor_system& system, host::Machine machine,
                                 NodeManager manager, Sweeper sweeper,
                                 Duration rule_check_interval) {
  return vital(system.spawn<MachineActorImpl, caf::detached>(
      std::move(machine), std::move(manager), std::move(sweeper), rule_check_interval));
}

}  // namespace berth::actors
