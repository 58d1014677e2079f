#include "actors/daemons.hpp"
#include "tools/common/command_line.hpp"

int main(int argc, char** argv) {
  using namespace berth;
  CLI::App app("Berth's scheduler: it keeps the queue and assigns devices to jobs.",
               "berth-scheduler");
  app.footer(
      R"(It runs in the foreground and logs to standard error. To stop it, kill it: jobs go on.
SIGHUP, like 'berth reload', makes it read its configuration again.

Example:
  berth-scheduler --config /etc/berth/scheduler.yaml)");
  std::string file;
  app.add_option("-c,--config", file, "The YAML configuration (default: all defaults)")
      ->type_name("FILE");
  if (const auto done = tools::parse(app, argc, argv)) return *done;

  const auto config =
      file.empty() ? config::SchedulerConfig() : config::load_scheduler_config(file);
  if (!config) return tools::complain(config.error(), tools::kExitUsage);
  return tools::complain(actors::run_scheduler(*config).error());
}
