// `berth doctor`: which daemons this host is meant to run, and the report.

#include <array>
#include <filesystem>

#include "client/include/berth/protocol.hpp"
#include "native/sys/spawn.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/berth/doctor/burn_in/burn_in.hpp"
#include "tools/berth/doctor/burn_in/probe.hpp"
#include "tools/berth/doctor/findings.hpp"
#include "tools/berth/local/cluster_files.hpp"
#include "tools/common/json.hpp"
#include "tools/common/names.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

/// With none of the three places, it finds the host's daemons itself.
struct DoctorOptions {
  std::string dir;
  std::string scheduler_config;
  std::string node_config;
  bool json = false;
  bool burn_in = false;
  std::optional<std::string> node;
  std::optional<std::string> python;
  std::optional<std::string> probe;
};

using doctor::Finding;
using doctor::Findings;
using doctor::Status;

constexpr std::array<const char*, 4> kStatusNames{"ok", "skipped", "warning", "failure"};
constexpr std::chrono::seconds kSystemctlTimeLimit(30);

struct Host {
  std::vector<doctor::Scheduler> schedulers;
  std::vector<doctor::Node> nodes;
  Findings findings;

  void add(bool is_scheduler, const std::string& file, const std::string& how_to_start,
           const std::string& how_to_debug) {
    const auto take = [&](auto loaded, auto& daemons) {
      if (loaded) {
        daemons.push_back({std::move(*loaded), file, how_to_start, how_to_debug});
      } else if (doctor::is_closed_to_us(file)) {
        findings.push_back({"config", Status::skipped, loaded.error().message, doctor::kAskRoot});
      } else {
        findings.push_back({"config", Status::failure, loaded.error().message, "correct " + file});
      }
    };
    is_scheduler ? take(config::load_scheduler_config(file), schedulers)
                 : take(config::load_node_config(file), nodes);
  }

  void add_cluster(const ClusterDir& dir) {
    for (const auto& name : dir.daemons()) {
      add(name == kSchedulerName, dir.file(name + ".yaml"),
          fmt::format("run 'berth up --dir {}'", shell_word(dir.path())), dir.file(name + ".log"));
    }
  }

  void add_by_hand(const std::string& daemon, const std::string& file) {
    add(daemon == kSchedulerName, file,
        fmt::format("start it, as 'berth-{} --config {}' does", daemon, shell_word(file)),
        "its standard error");
  }

  [[nodiscard]] bool is_empty() const {
    return schedulers.empty() && nodes.empty() && findings.empty();
  }
};

/// Beside the programs, as `cmake --install` lays them out, or else in /etc.
std::string installed_config(const std::string& daemon) {
  const std::string name = "etc/berth/" + daemon + ".yaml";
  const auto prefix =
      std::filesystem::path(native::sibling_program("berth")).parent_path().parent_path();
  return native::exists(prefix / name) ? (prefix / name).string() : '/' + name;
}

bool is_in_use(const std::string& unit) {
  return native::exists("/run/systemd/system") &&
         std::ranges::any_of(std::array{"is-enabled", "is-active"}, [&](const char* question) {
           const auto ran =
               native::run_command({"systemctl", question, "--quiet", unit}, kSystemctlTimeLimit);
           return ran && ran->exit_code == 0;
         });
}

/// The services that are enabled or running, and the default cluster of `berth up`.
void find_daemons(Host& host) {
  for (const std::string daemon : {"scheduler", "node"}) {
    if (!is_in_use("berth-" + daemon)) continue;
    host.add(daemon == kSchedulerName, installed_config(daemon),
             fmt::format("run 'systemctl restart berth-{}'", daemon),
             fmt::format("'journalctl -u berth-{}'", daemon));
  }
  if (!host.is_empty()) return;
  host.add_cluster(ClusterDir(""));
  if (!host.is_empty()) return;
  host.add_cluster(ClusterDir(std::filesystem::path(config::kDefaultSocket).parent_path()));
}

Findings examine(Host host, const std::string& address) {
  Findings findings;
  // With no daemon configured, the question is whether this host could be a node.
  const bool unused = host.is_empty() && address.empty();
  for (const auto& node : unused ? std::vector<doctor::Node>(1) : host.nodes) {
    doctor::check_kernel(findings);
    doctor::check_isolation(node.config, findings);
    doctor::check_limits(node, findings);
    doctor::check_devices(node, findings);
    doctor::check_programs(node.config, findings);
  }
  std::ranges::move(host.findings, std::back_inserter(findings));
  for (const auto& scheduler : host.schedulers) doctor::check_scheduler(scheduler, findings);
  for (const auto& node : host.nodes) doctor::check_node(node, findings);
  if (!address.empty()) doctor::check_chosen_cluster(address, findings);
  if (unused) {
    doctor::check_state_folder(ClusterDir("").file("node-1"), ::geteuid() == 0, findings);
    findings.push_back({"scheduler", Status::skipped, "no daemon is set up on this host",
                        "run 'berth up', or 'systemctl enable --now berth-scheduler berth-node'"});
  }
  // Nodes that share a host share findings.
  Findings distinct;
  for (auto& finding : findings) {
    if (std::ranges::count(distinct, finding.text, &Finding::text) == 0)
      distinct.push_back(std::move(finding));
  }
  return distinct;
}

const char* status_name(const Finding& finding) {
  return kStatusNames.at(static_cast<std::size_t>(finding.status));
}

void print_as_json(const Findings& findings) {
  Json list = Json::array();
  for (const auto& finding : findings) {
    list.push_back({{"check", finding.check},
                    {"status", status_name(finding)},
                    {"finding", finding.text},
                    {"remedy", views::text_or_null(finding.remedy)}});
  }
  print_json(list);
}

void print_as_text(const Findings& findings) {
  for (const auto& finding : findings) {
    print(fmt::format("{:8} {:13} {}\n", status_name(finding), finding.check,
                      printable(finding.text)));
    if (!finding.remedy.empty())
      print(fmt::format("{:22} To mend: {}\n", "", printable(finding.remedy)));
  }
  const auto count = [&](Status status, const char* noun) {
    const auto number = std::ranges::count(findings, status, &Finding::status);
    return fmt::format("{} {}{}", number, noun, number == 1 ? "" : "s");
  };
  print(fmt::format("\n{}, {}.\n", count(Status::failure, "failure"),
                    count(Status::warning, "warning")));
}

int report(const Findings& findings, bool json) {
  json ? print_as_json(findings) : print_as_text(findings);
  return std::ranges::count(findings, Status::failure, &Finding::status) > 0 ? kExitFailure : 0;
}

int burn_in(const DoctorOptions& options) {
  // The jobs start in another folder.
  std::string python = options.python.value_or("python3");
  if (std::error_code ignored; python.find('/') != python.npos)
    python = std::filesystem::absolute(python, ignored);
  const auto findings = doctor::burn_in(
      {.address = options.dir.empty() ? "" : client::socket_in(ClusterDir(options.dir).path()),
       .node = options.node.value_or(""),
       .python = python});
  return findings ? report(*findings, options.json) : complain(findings.error().message);
}

int examine_host(const DoctorOptions& options) {
  if (options.node || options.python)
    return complain("--node and --python go with --burn-in", kExitUsage);
  Host host;
  if (!options.dir.empty()) {
    host.add_cluster(ClusterDir(options.dir));
    if (host.is_empty()) return complain("there is no cluster in " + options.dir, kExitUsage);
  }
  if (!options.scheduler_config.empty()) host.add_by_hand("scheduler", options.scheduler_config);
  if (!options.node_config.empty()) host.add_by_hand("node", options.node_config);
  std::string address;
  if (host.is_empty()) {
    find_daemons(host);
    if (const char* chosen = std::getenv("BERTH_ADDRESS")) address = chosen;
  }
  return report(examine(std::move(host), address), options.json);
}

int run_doctor(Flags& flags) {
  DoctorOptions options;
  flags.option("--dir", options.dir, "DIR", "The cluster that 'berth up' made there").not_empty();
  const Flag burn =
      flags.flag("--burn-in", options.burn_in, "Instead, try a node's free devices with real jobs");
  flags.option("--scheduler-config", options.scheduler_config, "FILE", "The scheduler of this file")
      .not_empty()
      .excludes(burn);
  flags.option("--node-config", options.node_config, "FILE", "The node of this file")
      .not_empty()
      .excludes(burn);
  flags.option("--node", options.node, "NAME", "The node to burn in (default: this host's)")
      .not_empty();
  flags
      .option("--python", options.python, "PROGRAM",
              "For the burn-in's all-reduce, a Python with PyTorch (default: python3)")
      .not_empty();
  flags.option("--probe", options.probe, "ORDER", "What the burn-in's own jobs run");
  flags.json(options.json);
  return flags.then([&] {
    if (options.probe) return doctor::run_probe(*options.probe);
    return options.burn_in ? burn_in(options) : examine_host(options);
  });
}

}  // namespace

extern const Command kDoctorCommand{
    "doctor", "Check this host and its daemons, and say how to mend each finding",
    "  sudo berth doctor              the services, or else the default cluster\n"
    "  sudo berth doctor --node-config /etc/berth/node.yaml --json\n"
    "  berth doctor --burn-in         on a new host: isolation, peer access and an all-reduce\n\n"
    "It exits with 1 if there is a failure; warnings do not count.",
    run_doctor};

}  // namespace berth::tools
