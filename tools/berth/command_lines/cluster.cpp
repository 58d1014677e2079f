#include "tools/berth/command_lines.hpp"

namespace berth::tools {
namespace {

constexpr std::uint32_t kMaxLocalNodes = 64;
constexpr std::uint32_t kMaxStandIns = 256;

void add_dir(Flags& flags, std::string& dir) {
  flags.option(
      "--dir", dir, "DIR",
      "The cluster's folder (default: /var/lib/berth for root, else ~/.local/state/berth)");
}

int up(Flags& flags) {
  UpOptions options;
  add_dir(flags, options.dir);
  flags.number("--nodes", options.nodes, 1, kMaxLocalNodes,
               "Node managers, which divide the real devices (default 1)");
  flags.option(
      "--cpus", options.cpus, "N",
      "CPUs that each node offers (default: the machine's, and at least one for each stand-in)");
  flags.number("--demo-gpus", options.demo_gpus, 0, kMaxStandIns,
               "Stand-in GPUs on each node, in place of real devices");
  flags.number("--demo-fpgas", options.demo_fpgas, 0, kMaxStandIns, "Stand-in FPGAs on each node");
  return flags.then([&] { return cluster_up(options); });
}

int down(Flags& flags) {
  std::string dir;
  add_dir(flags, dir);
  return flags.then([&] { return cluster_down(dir); });
}

int doctor(Flags& flags) {
  DoctorOptions options;
  flags.option("--dir", options.dir, "DIR", "The cluster that 'berth up' made there").not_empty();
  flags.option("--scheduler-config", options.scheduler_config, "FILE", "The scheduler of this file")
      .not_empty();
  flags.option("--node-config", options.node_config, "FILE", "The node of this file").not_empty();
  flags.json(options.json);
  return flags.then([&] { return examine_host(options); });
}

}  // namespace

std::vector<Command> cluster_commands() {
  return {
      {"up", "Start a cluster on this machine, or restart its dead daemons",
       "  sudo berth up                  on the machine's real devices\n"
       "  sudo berth up --demo-gpus 8    on stand-ins that the kernel really guards\n"
       "  berth up --dir /srv/lab        restart whatever is dead there",
       up},
      {"down", "Cancel a local cluster's jobs and stop it; its history stays",
       "  sudo berth down\n  berth down --dir /srv/lab", down},
      {"doctor", "Check this host and its daemons, and say how to mend each finding",
       "  sudo berth doctor              the services, or else the default cluster\n"
       "  sudo berth doctor --node-config /etc/berth/node.yaml --json\n\n"
       "It exits with 1 if there is a failure; warnings do not count.",
       doctor},
  };
}

}  // namespace berth::tools
