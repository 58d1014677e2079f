#include "actors/credentials.hpp"
#include "actors/daemons.hpp"
#include "actors/scheduler/settings.hpp"
#include "actors/service.hpp"
#include "http/server.hpp"
#include "tools/common/daemon_flags.hpp"

namespace berth::tools {
namespace {

int check_config(const DaemonFlags& flags, const config::SchedulerConfig& config) {
  if (!config.listen.empty()) {
    if (const auto credentials = actors::load_credentials(config); !credentials)
      return complain(credentials.error().message, kExitUsage);
  }
  if (const auto web = http::check_settings(config.http); !web)
    return complain(web.error().message, kExitUsage);
  for (const auto& notice : actors::settings_of(config).notices) tell("warning: " + notice);
  std::vector<std::string> queues;
  queues.reserve(config.sharing.queues.size());
  for (const auto& queue : config.sharing.queues) queues.push_back(queue.name);
  return flags.report_valid({{"state_dir", config.state_dir},
                             {"socket", config.socket},
                             {"listen", config.listen},
                             {"http", config.http.enabled ? config.http.listen : "false"},
                             {"history_jobs", std::to_string(config.history_jobs)},
                             {"lost_after", format_duration(config.lost_after)},
                             {"queues", fmt::to_string(fmt::join(queues, ", "))}});
}

}  // namespace
}  // namespace berth::tools

int main(int argc, char** argv) {
  using namespace berth;
  CLI::App app("Berth's scheduler: it keeps the queue and assigns devices to jobs.",
               "berth-scheduler");
  app.footer(
      R"(It runs in the foreground and logs to standard error. To stop it, kill it: jobs go on.
SIGHUP, like 'berth reload', makes it read its configuration again.

Examples:
  berth-scheduler --config /etc/berth/scheduler.yaml
  berth-scheduler --config /etc/berth/scheduler.yaml --check-config)");
  tools::DaemonFlags flags;
  flags.add_to(app);
  if (const auto done = tools::parse(app, argc, argv)) return *done;

  const auto config = flags.config.empty() ? config::SchedulerConfig()
                                           : config::load_scheduler_config(flags.config);
  if (!config) return tools::complain(config.error().message, tools::kExitUsage);
  if (flags.check_config) return tools::check_config(flags, *config);
  const auto ended = actors::direct_log(config->log_format, flags.log_file).and_then([&] {
    return actors::run_scheduler(*config);
  });
  actors::report_failed_start("scheduler", ended.error().message);
  return tools::kExitFailure;
}
