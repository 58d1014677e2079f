#include <spdlog/spdlog.h>

#include "actors/daemons.hpp"
#include "actors/gateway.hpp"
#include "actors/store_actor.hpp"
#include "client/socket.hpp"
#include "core/scheduler/scheduler.hpp"
#include "native/crash_point.hpp"
#include "native/daemon_lock.hpp"
#include "native/process.hpp"
#include "state/group_commit.hpp"
#include "state/scheduler_store.hpp"

CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::Query)
CAF_ALLOW_UNSAFE_MESSAGE_TYPE(berth::core::OutputRoute)

namespace berth::actors {
namespace {

constexpr std::chrono::seconds kTickInterval(1);

using HistoryActor = caf::typed_actor<caf::reacts_to<core::Query>>;
using SchedulerActor = GatewayOwner::extend<caf::reacts_to<Synced>, caf::reacts_to<Tick>,
                                            caf::reacts_to<core::OutputRoute>>;

/// Answers queries from the store on a thread of its own, so that a long listing delays no commit.
HistoryActor::behavior_type history_actor(HistoryActor::pointer self,
                                          const std::shared_ptr<state::Store>& store,
                                          const Gateway& gateway, const SchedulerActor& scheduler) {
  return {[=](const core::Query& query) {
    auto answer = core::answer(state::StoredHistory(*store), query);
    if (auto* route = std::get_if<core::OutputRoute>(&answer)) {
      self->send(scheduler, std::move(*route));
    } else {
      self->send(gateway, std::get<core::Send>(std::move(answer)));
    }
  }};
}

class SchedulerActorImpl final : public SchedulerActor::base {
 public:
  SchedulerActorImpl(caf::actor_config& config, core::Scheduler scheduler,
                     std::shared_ptr<state::Store> store, std::uint64_t history_jobs, int listener)
      : SchedulerActor::base(config),
        scheduler_(std::move(scheduler)),
        store_(std::move(store)),
        trimmer_(history_jobs),
        listener_(listener) {}

  behavior_type make_behavior() override {
    const auto self = caf::actor_cast<SchedulerActor>(this);
    gateway_ = spawn_gateway(system(), self);
    writer_ = spawn_store_actor(system(), store_, self, [this](const core::Writes& writes) {
      return trimmer_.after_commit(*store_, writes);
    });
    history_ = vital(system().spawn<caf::detached>([=, this](HistoryActor::pointer reader) {
      return history_actor(reader, store_, gateway_, self);
    }));
    send(gateway_, Listen{listener_});
    delayed_send(this, kTickInterval, Tick{});
    return {
        [this](const Connected& peer) {
          scheduler_.on_connected(peer.connection, {peer.uid, peer.gid, peer.trusted});
        },
        [this](Received& message) {
          apply(scheduler_.on_message(message.connection, std::move(message.envelope),
                                      current_time()));
        },
        [this](const Disconnected& peer) {
          apply(scheduler_.on_disconnected(peer.connection, current_time()));
        },
        [this](Synced) { carry_out(commits_.on_synced()); },
        [this](Tick) {
          apply(scheduler_.on_tick(current_time()));
          delayed_send(this, kTickInterval, Tick{});
        },
        [this](core::OutputRoute& route) {
          apply(scheduler_.on_output_route(std::move(route), current_time()));
        },
    };
  }

 private:
  void apply(core::SchedulerStep step) { carry_out(commits_.add(std::move(step))); }

  void carry_out(core::SchedulerStep work) {
    if (!work.writes.empty()) send(writer_, Commit{std::move(work.writes)});
    for (auto& action : work.actions) {
      std::visit([this](auto& one) { this->perform(std::move(one)); }, action);
    }
  }

  void perform(core::Send message) {
    if (message.envelope.has_submitted()) native::crash_point("job-stored");
    if (message.envelope.has_launch()) native::crash_point("assignment-stored");
    if (message.envelope.has_result_stored()) native::crash_point("result-stored");
    send(gateway_, std::move(message));
  }
  void perform(core::Close message) { send(gateway_, message); }
  void perform(core::Query query) { send(history_, std::move(query)); }
  static void perform(const core::Log& entry) { write_log(entry); }

  core::Scheduler scheduler_;
  state::GroupCommit<core::SchedulerAction> commits_;
  std::shared_ptr<state::Store> store_;
  state::HistoryTrimmer trimmer_;  // Used on the store's thread alone.
  int listener_;
  Gateway gateway_;
  StoreActor writer_;
  HistoryActor history_;
};

}  // namespace

core::Result<> run_scheduler(const config::SchedulerConfig& config) {
  prepare_process("scheduler", config.log_level);
  const auto lock = native::lock_state_folder(config.state_dir);
  if (!lock) return tl::unexpected(lock.error());
  auto opened = state::open_scheduler_store(config.state_dir + "/store", native::random_hex(6));
  if (!opened) return tl::unexpected(opened.error());
  auto scheduler = core::Scheduler::restore({config.lost_after}, core::make_best_fit(),
                                            std::exchange(opened->records, {}));
  if (!scheduler) {
    return core::fail(
        "the store in {} is damaged ({}); it is left as it is, and running jobs go on",
        config.state_dir, scheduler.error());
  }
  auto listener = client::listen_at(config.socket);
  if (!listener) return native::cannot("listen at", config.socket, listener.error());

  spdlog::info("Berth {} listens at {}", BERTH_VERSION, config.socket);
  const auto actor = vital(start_actor_system().spawn<SchedulerActorImpl>(
      std::move(*scheduler), opened->store, config.history_jobs, listener->release()));
  sleep_forever();
}

}  // namespace berth::actors
