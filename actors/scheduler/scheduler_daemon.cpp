// Starts the scheduler: opens its store and its sockets, and then spawns its actors.

#include <spdlog/spdlog.h>

#include <csignal>

#include "actors/credentials.hpp"
#include "actors/daemons.hpp"
#include "actors/own_thread.hpp"
#include "actors/scheduler/dns_responder.hpp"
#include "actors/scheduler/scheduler_actor.hpp"
#include "actors/scheduler/settings.hpp"
#include "actors/scheduler/store_verifier.hpp"
#include "native/sys/daemon_lock.hpp"
#include "native/sys/port_keeper.hpp"
#include "native/sys/process.hpp"
#include "net/network.hpp"
#include "state/cluster_mark.hpp"
#include "state/scheduler_store.hpp"

namespace berth::actors {
namespace {

Expected<core::Scheduler> load_scheduler(const core::SchedulerSettings& settings,
                                         state::OpenedStore opened) {
  state::JobDescriptions descriptions(*opened.store);
  return core::Scheduler::load(settings, core::make_packer(), opened.records,
                               [&](core::JobId id) { return descriptions.read(id); });
}

Expected<Listen> listen_with_tls(const config::SchedulerConfig& config) {
  auto credentials = load_credentials(config);
  if (!credentials) return tl::unexpected(credentials.error());
  auto socket = net::listen_on_network(config.listen);
  if (!socket) return fail("cannot listen at {}: {}", config.listen, socket.error().message);
  return Listen{socket->release(), std::move(*credentials), revocation_files(config)};
}

Expected<std::optional<http::Server>> open_web(const config::SchedulerConfig& config) {
  if (!config.http.enabled) {
    native::take_port_back(config.state_dir);
    return std::nullopt;
  }
  auto server = http::Server::open(config);
  const bool asked_for = !(config.http.listen + config.http.certificate + config.http.key).empty();
  if (server || asked_for) return server;
  spdlog::warn("{}; going on without the web page", server.error().message);
  return std::nullopt;
}

}  // namespace

Expected<> run_scheduler(const config::SchedulerConfig& config) {
  prepare_process("scheduler", config.log_level);
  native::shield_from_oom_killer();
  // SIGHUP is blocked before any thread starts, so that only this thread receives it.
  sigset_t hangup;
  ::sigemptyset(&hangup);
  ::sigaddset(&hangup, SIGHUP);
  ::pthread_sigmask(SIG_BLOCK, &hangup, nullptr);
  const Settings settings = settings_of(config);
  for (const auto& notice : settings.notices) write_log({true, notice});
  const auto lock = native::lock_state_folder(config.state_dir, config.socket);
  if (!lock) return tl::unexpected(lock.error());
  if (auto there = state::check_store_is_there(config.state_dir); !there) return there;
  StoreOnDisk store(config.state_dir);
  auto opened = state::open_scheduler_store(config.state_dir + "/store", native::random_hex(6),
                                            store.access(), state::Descriptions::left_out);
  if (!opened) return tl::unexpected(opened.error());
  store.store = opened->store;
  if (const auto marked = state::mark_cluster(config.state_dir, opened->records); !marked)
    spdlog::warn("{}", marked.error().message);
  auto scheduler = load_scheduler(settings.scheduler, std::move(*opened));
  if (!scheduler) {
    return fail(
        "the store in {0} is damaged ({1}); it is left as it is, and running jobs go on; "
        "'recover-inspect {0}' says what to do",
        config.state_dir, scheduler.error().message);
  }
  if (store.access() == state::Access::read_write) {
    if (const auto added = state::add_missing_outcomes(*store.store); !added)
      spdlog::warn("cannot record how the jobs in the history ended: {}", added.error().message);
  }
  std::vector<Listen> listeners;
  if (!config.listen.empty()) {
    auto listener = listen_with_tls(config);
    if (!listener) return tl::unexpected(listener.error());
    listeners.push_back(std::move(*listener));
  }
  const auto dns = config.dns.empty() ? Expected<int>(-1) : open_dns_socket(config);
  if (!dns) return tl::unexpected(dns.error());
  const auto web = open_web(config);
  if (!web) return tl::unexpected(web.error());
  auto listener = net::listen_at(config.socket);
  if (!listener) return native::cannot("listen at", config.socket, listener.error());

  listeners.push_back({listener->release()});
  spdlog::info("Berth {} listens at {}{}", BERTH_VERSION, config.socket,
               config.listen.empty() ? "" : " and " + config.listen);
  if (const auto& server = *web) {
    spdlog::info("the web page is at {}", server->address());
    if (!server->warning().empty()) spdlog::warn("{}", server->warning());
    server->start();
  }
  caf::actor_system& system = start_actor_system();
  spawn_store_verifier(system, store.store);
  if (*dns >= 0)
    spawn_on_own_thread(
        system, [socket = *dns, &config](caf::event_based_actor*) { serve_dns(socket, config); });
  const auto actor = spawn_scheduler_actor(system, std::move(*scheduler), std::move(store), config,
                                           std::move(listeners), *web);
  while (true) {
    if (::sigwaitinfo(&hangup, nullptr) == SIGHUP) caf::anon_send(actor, Reload{});
  }
}

}  // namespace berth::actors
