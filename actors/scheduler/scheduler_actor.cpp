#include "actors/scheduler/scheduler_actor.hpp"

#include "actors/gateway/authenticator.hpp"
#include "actors/own_thread.hpp"
#include "actors/scheduler/settings.hpp"
#include "actors/scheduler/socket_keeper.hpp"
#include "actors/service.hpp"
#include "core/scheduler/nodes/listening_clock.hpp"
#include "native/sys/crash_point.hpp"
#include "native/sys/files.hpp"
#include "state/backup.hpp"
#include "state/scheduler_driver.hpp"
#include "state/stored_history.hpp"

namespace berth::actors {

struct Reloaded {
  std::optional<core::Query> query;
  Expected<Settings> settings;
};

struct LookedUp {
  core::Lookup lookup;
};

}  // namespace berth::actors

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::Reloaded)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::actors::LookedUp)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::Query)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::Question)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::OutputRoute)

namespace berth::actors {
namespace {

constexpr std::chrono::seconds kTickInterval(1);
constexpr std::size_t kMaxOutbox = 128;

using HistoryActor = caf::typed_actor<caf::reacts_to<core::Query>, caf::reacts_to<core::Question>>;
using BackupActor = caf::typed_actor<caf::reacts_to<core::Query>>;
using SchedulerActor =
    GatewayOwner::extend<caf::reacts_to<DriverCallback>, caf::reacts_to<DiskState>,
                         caf::reacts_to<Tick>, caf::reacts_to<core::OutputRoute>,
                         caf::reacts_to<LookedUp>, caf::reacts_to<Reload>, caf::reacts_to<Reloaded>,
                         caf::reacts_to<Admission>, caf::reacts_to<Revoked>>;

/// Answers queries from the store on a thread of its own, so that a long listing delays no commit.
HistoryActor::behavior_type history_actor(HistoryActor::pointer self,
                                          const std::shared_ptr<state::Store>& store,
                                          const std::shared_ptr<state::HistoryTrimmer>& trimmer,
                                          const Gateway& gateway, const SchedulerActor& scheduler) {
  return {[=](const core::Query& query) {
            auto answer = core::answer(state::StoredHistory(*store, trimmer.get()), query);
            if (auto* route = std::get_if<core::OutputRoute>(&answer)) {
              self->send(scheduler, std::move(*route));
            } else if (auto* lookup = std::get_if<core::Lookup>(&answer)) {
              self->send(scheduler, LookedUp{std::move(*lookup)});
            } else {
              self->send(gateway, std::get<core::Send>(std::move(answer)));
            }
          },
          [=](const core::Question& question) {
            self->send(scheduler, LookedUp{core::answer(state::StoredHistory(*store, trimmer.get()),
                                                        question)});
          }};
}

/// Makes backups on a thread of its own, since each copies the whole store.
BackupActor::behavior_type backup_actor(BackupActor::pointer self,
                                        const std::shared_ptr<state::Store>& store,
                                        const Gateway& gateway) {
  return {[=](const core::Query& query) {
    const std::string& folder = query.request.backup().folder();
    const auto written = state::write_backup(*store, folder);
    write_log({!written, written ? "wrote the backup " + folder : written.error().message});
    self->send(gateway, core::reply_to(query, written ? query.request
                                                      : core::failure(pb::Failure::INVALID,
                                                                      written.error().message)));
  }};
}

/// Reads the configuration on a thread of its own, since groups may come from a directory service.
Reloadable::behavior_type config_actor(Reloadable::pointer self,
                                       const config::SchedulerConfig& running,
                                       const SchedulerActor& scheduler) {
  return {[=](Reload& request) {
    self->send(scheduler, Reloaded{std::move(request.query), reload_settings(running)});
  }};
}

class SchedulerActorImpl final : public SchedulerActor::base, private state::SchedulerDriver::Host {
 public:
  SchedulerActorImpl(caf::actor_config& config, core::Scheduler scheduler, StoreOnDisk store,
                     config::SchedulerConfig running, std::vector<Listen> listeners,
                     std::optional<http::Server> web)
      : SchedulerActor::base(config),
        scheduler_(std::move(scheduler)),
        store_(std::move(store)),
        trimmer_(std::make_shared<state::HistoryTrimmer>(running.history_jobs)),
        running_(std::move(running)),
        listeners_(std::move(listeners)),
        web_(std::move(web)) {}

  behavior_type make_behavior() override {
    const auto self = caf::actor_cast<SchedulerActor>(this);
    gateway_ = spawn_gateway(system(), self);
    log_.start(
        system(), store_, self,
        [this](const state::Batch& batch) { return trimmer_->after_commit(*store_.store, batch); },
        [this](auto time, std::size_t records) {
          if (web_) web_->observe_sync(time, records);
        });
    history_ = vital(spawn_on_own_thread<HistoryActor::pointer>(
        system(), [store = store_.store, trimmer = trimmer_, gateway = gateway_,
                   self](HistoryActor::pointer reader) {
          return history_actor(reader, store, trimmer, gateway, self);
        }));
    backups_ = vital(spawn_on_own_thread<BackupActor::pointer>(
        system(), [store = store_.store, gateway = gateway_](BackupActor::pointer writer) {
          return backup_actor(writer, store, gateway);
        }));
    configs_ = vital(spawn_on_own_thread<Reloadable::pointer>(
        system(), [running = running_, self](Reloadable::pointer reader) {
          return config_actor(reader, running, self);
        }));
    // This authenticator admits nobody. It watches the list for the sake of tokens.
    if (!running_.listen.empty())
      revocations_ = spawn_authenticator(system(), self, revocation_files(running_));
    apply(scheduler_.on_disk(store_.disk, now()));
    for (auto& listener : listeners_) send(gateway_, std::move(listener));
    spawn_socket_keeper(system(), running_, gateway_);
    announce_ready();
    delayed_send(this, kTickInterval, Tick{});
    return {
        [this](const Connected& peer) { scheduler_.on_connected(peer.connection, peer.caller); },
        [this](Received& message) {
          driver_.on_message({message.connection, std::move(message.envelope)},
                             message.urgent ? state::Urgency::urgent : state::Urgency::normal);
        },
        [this](const Disconnected& peer) { driver_.on_disconnected(peer.connection); },
        [](const DriverCallback& callback) { callback.run(); },
        [this](DiskState state) { apply(scheduler_.on_disk(state.disk, now())); },
        [this](Tick) {
          show_life();
          apply(scheduler_.on_tick(now()));
          delayed_send(this, kTickInterval, Tick{});
        },
        [this](core::OutputRoute& route) {
          apply(scheduler_.on_output_route(std::move(route), now()));
        },
        [this](LookedUp& found) { apply(scheduler_.on_lookup(std::move(found.lookup), now())); },
        [this](Reload& request) { send(configs_, std::move(request)); },
        [this](const Reloaded& result) { on_reloaded(result); },
        [](const Admission&) {},
        [this](const Revoked& list) { apply(scheduler_.on_revoked(list.serials, now())); },
    };
  }

 private:
  core::Now now() override {
    const core::Now time = current_time();
    return {time.wall_ms, listening_.uptime_at(time.uptime)};
  }

  void call_after(Duration delay, std::function<void()> callback) override {
    send_callback(this, delay, std::move(callback));
  }

  void on_reloaded(const Reloaded& result) {
    core::SchedulerStep step;
    pb::Envelope answer;
    if (result.settings) {
      step = scheduler_.on_settings(result.settings->scheduler, now());
      write_log({false, "reloaded " + running_.file});
      for (const auto& notice : result.settings->notices) write_log({true, notice});
      answer.mutable_reload()->mutable_notices()->Add(result.settings->notices.begin(),
                                                      result.settings->notices.end());
    } else {
      answer = core::failure(pb::Failure::INVALID, result.settings.error().message +
                                                       "; the former configuration stays in force");
      write_log({true, answer.failure().message()});
    }
    if (result.query) step.actions.emplace_back(core::reply_to(*result.query, std::move(answer)));
    apply(std::move(step));
  }

  void apply(core::SchedulerStep step) { driver_.apply(std::move(step)); }

  void perform(std::vector<core::SchedulerAction> actions) override {
    perform_each(std::move(actions));
    send_outbox();
  }

  /// The actions' log lines are written when it returns, before the last replies are sent.
  void perform_each(std::vector<core::SchedulerAction> actions) {
    const LogBurst burst;
    for (auto& action : actions) {
      std::visit([this](auto& one) { this->perform(std::move(one)); }, action);
    }
  }

  void send_outbox() {
    if (!outbox_.messages.empty()) send(gateway_, std::exchange(outbox_, {}));
  }

  void perform(core::Send message) {
    if (message.envelope.has_submitted()) native::crash_point("job-stored");
    if (message.envelope.has_launch()) native::crash_point("assignment-stored");
    if (message.envelope.has_result_stored()) native::crash_point("result-stored");
    if (message.envelope.has_stats()) {
      pb::Stats& stats = *message.envelope.mutable_stats();
      stats.set_store_damage(store_.store->damage());
      if (web_) {
        stats.set_web_address(web_->address());
        stats.set_web_warning(web_->warning());
      }
    }
    outbox_.messages.push_back(std::move(message));
    if (outbox_.messages.size() == kMaxOutbox) send_outbox();
  }
  void perform(core::Close message) {
    send_outbox();
    send(gateway_, message);
  }
  void perform(core::Query query) { hand_to(history_, std::move(query)); }
  void perform(core::Question question) { hand_to(history_, std::move(question)); }
  void perform(core::BackUp backup) { hand_to(backups_, std::move(backup.query)); }
  void perform(core::ReloadSettings reload) { hand_to(configs_, Reload{std::move(reload.query)}); }
  static void perform(const core::Log& entry) { write_log(entry); }

  /// The replies that were gathered go first, so that no later answer overtakes them.
  void hand_to(const auto& actor, auto message) {
    send_outbox();
    send(actor, std::move(message));
  }

  core::Scheduler scheduler_;
  core::ListeningClock listening_;
  StoreLog log_;
  state::SchedulerDriver driver_{scheduler_, log_, *this};
  SendAll outbox_;  // Replies are gathered here, so that they wake the gateway only once.
  StoreOnDisk store_;
  std::shared_ptr<state::HistoryTrimmer> trimmer_;
  config::SchedulerConfig running_;
  std::vector<Listen> listeners_;
  std::optional<http::Server> web_;
  Gateway gateway_;
  HistoryActor history_;
  BackupActor backups_;
  Reloadable configs_;
  Authenticator revocations_;
};

}  // namespace

RevocationFiles revocation_files(const config::SchedulerConfig& config) {
  return {config.revoked, native::join(config.state_dir, "revocations")};
}

Reloadable spawn_scheduler_actor(caf::actor_system& system, core::Scheduler scheduler,
                                 StoreOnDisk store, config::SchedulerConfig running,
                                 std::vector<Listen> listeners, std::optional<http::Server> web) {
  return vital(system.spawn<SchedulerActorImpl>(std::move(scheduler), std::move(store),
                                                std::move(running), std::move(listeners),
                                                std::move(web)));
}

}  // namespace berth::actors
