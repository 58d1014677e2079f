// Whether the daemons would start, run and answer.

#include <filesystem>

#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/views/nodes.hpp"
#include "native/sys/daemon_lock.hpp"
#include "native/sys/process.hpp"
#include "net/network.hpp"
#include "tools/berth/doctor/findings.hpp"
#include "tools/common/json.hpp"
#include "tools/common/names.hpp"

namespace berth::tools::doctor {
namespace {

constexpr std::chrono::seconds kAnswerTimeLimit(5);
constexpr std::size_t kMaxFaultsShown = 20;

/// The request has a time limit, since a scheduler that hangs still takes connections.
client::Result<pb::NodeList> ask_for_nodes(const std::string& address) {
  Client client({.address = address, .patience = Milliseconds(0)});
  pb::Envelope ping;
  ping.mutable_list_nodes()->set_limit(1);
  return client.protocol().call(ping, kAnswerTimeLimit).and_then([&](const pb::Envelope&) {
    return client.protocol().list_nodes();
  });
}

/// Drops the advice at the end of a client's error, since a finding has a remedy of its own.
std::string cause_of(const client::Error& error) {
  return error.cause.empty() ? error.message : error.cause;
}

template <class Config>
std::string how_to_revive(const Configured<Config>& daemon) {
  return fmt::format("{}; if it does not stay up, see {}", daemon.how_to_start,
                     daemon.how_to_debug);
}

void report_troubles(const std::string& address, const std::string& state_dir, Findings& findings) {
  const auto stats = Client({.address = address, .patience = Milliseconds(0)}).protocol().stats();
  if (stats && !stats->web_warning().empty()) {
    findings.push_back({"web page", Status::warning, stats->web_warning(),
                        "find the program with 'ss -ltnp', and revoke the tokens if it is not one "
                        "that you trust"});
  }
  if (!stats || stats->store_damage().empty()) return;
  findings.push_back({"store", Status::failure,
                      "the scheduler's store is damaged: " + stats->store_damage(),
                      fmt::format("stop the scheduler, which ends no job, and run 'recover-inspect "
                                  "repair {}' with --restore BACKUP, or with --salvage",
                                  shell_word(state_dir))});
}

/// Reports what a connected node has taken out of service.
void report_faults(const pb::NodeView& node, Findings& findings) {
  if (!node.online()) return;
  if (const std::string& fault = node.status().fault(); !fault.empty()) {
    findings.push_back(
        {"node", Status::failure, fmt::format("{} takes no work: {}", node.name(), fault),
         fmt::format(
             "mend that on its host, and run 'berth resume {}' if it does not return by itself",
             node.name())});
  }
  if (node.status().disk_full()) {
    findings.push_back(
        {"node", Status::failure, node.name() + " takes no work: its disk is full",
         "make room on its host; ended jobs' files are in kept/ID.* in its work_dir, "
         "and 'berth fetch ID --remove' or '--discard' frees them; the node "
         "returns by itself"});
  }
  for (const auto& device : node.status().devices()) {
    if (device.healthy()) continue;
    findings.push_back(
        {"devices", Status::warning,
         fmt::format("{} of {} is unhealthy: {}", device.id(), node.name(), device.reason()),
         fmt::format(
             "mend that; if it does not return by itself, run 'berth resume {} --device {}'",
             node.name(), shell_word(device.id()))});
  }
}

void report_faults(const pb::NodeList& nodes, Findings& findings) {
  Findings faults;
  for (const auto& node : nodes.nodes()) report_faults(node, faults);
  if (faults.size() > kMaxFaultsShown) {
    std::ranges::stable_sort(faults, std::greater(), &Finding::status);
    const std::string rest =
        fmt::format("{} more nodes or devices are out of service", faults.size() - kMaxFaultsShown);
    faults.resize(kMaxFaultsShown);
    faults.push_back(
        {"devices", Status::warning, rest, "'berth nodes' and 'berth devices' list them all"});
  }
  std::ranges::move(faults, std::back_inserter(findings));
}

void report_scheduler(const std::string& address, const std::string& state_dir,
                      const std::string& remedy, Findings& findings) {
  const auto nodes = ask_for_nodes(address);
  if (!nodes) {
    findings.push_back({"scheduler", Status::failure, cause_of(nodes.error()), remedy});
    return;
  }
  const auto online = std::ranges::count_if(nodes->nodes(), &pb::NodeView::online);
  const auto text = fmt::format("it answers at {}, with {} of {} nodes online", address, online,
                                nodes->nodes_size());
  if (online > 0 && online == nodes->nodes_size()) {
    findings.push_back({"scheduler", Status::ok, text});
  } else {
    findings.push_back({"scheduler", Status::warning, text,
                        "'berth nodes' lists them; run 'berth doctor' on a node that is missing"});
  }
  report_troubles(address, state_dir, findings);
  report_faults(*nodes, findings);
}

template <class Config>
void check_config(const std::string& program, const Configured<Config>& daemon,
                  Findings& findings) {
  if (!daemon.config.certificate.empty() && is_closed_to_us(daemon.config.certificate)) {
    findings.push_back({"config", Status::ok, daemon.file + " is well-formed"});
  } else if (const auto valid = ask_program(program, {"--config", daemon.file, "--check-config"})) {
    findings.push_back({"config", Status::ok, daemon.file + " is valid"});
  } else {
    findings.push_back(
        {"config", Status::failure, valid.error().message, "correct " + daemon.file});
  }
}

/// The scheduler leaves the file `cluster-id` beside a store that it has had.
void check_for_missing_store(const std::string& state_dir, Findings& findings) {
  const std::string store = native::join(state_dir, "store");
  if (!native::exists(native::join(state_dir, "cluster-id")) || is_closed_to_us(store) ||
      !native::list_folder(store).empty())
    return;
  findings.push_back({"store", Status::failure,
                      fmt::format("the scheduler's store {} is missing", store),
                      fmt::format("put it back, or run 'recover-inspect repair {}' with --restore "
                                  "BACKUP, or with --salvage",
                                  shell_word(state_dir))});
}

void check_local_node(const Node& node, Findings& findings) {
  const std::string name = node.config.name.empty() ? native::host_name() : node.config.name;
  const auto nodes = ask_for_nodes(node.config.scheduler);
  if (!nodes) {
    findings.push_back({"node", Status::failure,
                        fmt::format("{} has no scheduler: {}", name, cause_of(nodes.error())),
                        "start the scheduler, or correct 'scheduler' in " + node.file});
    return;
  }
  const auto view = std::ranges::find(nodes->nodes(), name, &pb::NodeView::name);
  if (view == nodes->nodes().end() || !view->online()) {
    findings.push_back({"node", Status::failure, name + " is not online", how_to_revive(node)});
    return;
  }
  findings.push_back(
      {"node", Status::ok,
       fmt::format("{} is online, with isolation {}", name, view->status().isolation())});
  report_faults(*view, findings);
  for (const auto& warning : view->status().warnings()) {
    findings.push_back({"node", Status::warning, fmt::format("{}: {}", name, warning),
                        "mend that, and restart the node manager, which ends no job"});
  }
}

void check_remote_node(const Node& node, Findings& findings) {
  const auto& config = node.config;
  if (is_closed_to_us(config.certificate)) {
    findings.push_back({"scheduler", Status::skipped,
                        fmt::format("reaching {} takes the node's certificate", config.scheduler),
                        kAskRoot});
    return;
  }
  if (native::state_folder_owner(config.state_dir))
    findings.push_back({"node", Status::ok, "the node manager is running"});
  const auto credentials = net::Credentials::load(config.certificate);
  if (!credentials) return;  // The check of the configuration has said why.
  if (const auto connection = net::dial(config.scheduler, *credentials)) {
    findings.push_back(
        {"scheduler", Status::ok,
         fmt::format("it answers at {}, and is of this node's authority", config.scheduler)});
  } else {
    findings.push_back(
        {"scheduler", Status::failure,
         fmt::format("cannot reach {}: {}", config.scheduler, connection.error().message),
         "run 'berth doctor' on its host; its 'listen' and the firewall have to admit this one"});
  }
}

}  // namespace

void check_scheduler(const Scheduler& scheduler, Findings& findings) {
  const auto& config = scheduler.config;
  check_config("berth-scheduler", scheduler, findings);
  check_state_folder(config.state_dir, false, findings);
  check_for_missing_store(config.state_dir, findings);
  if (!config.listen.empty()) {
    check_certificate(config.certificate, "run 'berth cert scheduler', and restart the scheduler",
                      findings);
    check_issued_certificates(std::filesystem::path(config.revoked).parent_path(), findings);
  }
  if (config.http.enabled && !config.http.certificate.empty()) {
    check_certificate(config.http.certificate,
                      "get a new one from its issuer, and restart the scheduler", findings);
  }
  report_scheduler(config.socket, config.state_dir, how_to_revive(scheduler), findings);
}

void check_node(const Node& node, Findings& findings) {
  const auto& config = node.config;
  check_config("berth-node", node, findings);
  const bool closed = is_closed_to_us(config.state_dir);
  check_state_folder(config.state_dir, ::geteuid() == 0 || closed, findings);
  if (config.remote) {
    check_certificate(config.certificate,
                      "issue another with 'berth cert node NAME' on the scheduler's host, put it "
                      "here, and restart the node manager",
                      findings);
  }
  const bool dead = !closed && !native::state_folder_owner(config.state_dir);
  if (dead) {
    findings.push_back({"node", Status::failure,
                        fmt::format("no node manager runs from {}", config.state_dir),
                        how_to_revive(node)});
  }
  if (config.remote) {
    check_remote_node(node, findings);
  } else if (!dead) {
    check_local_node(node, findings);
  }
}

void check_chosen_cluster(const std::string& address, Findings& findings) {
  if (net::is_network_address(address)) {
    check_certificate(client::find_certificate(),
                      "ask an admin for one from 'berth cert user NAME', and save it there",
                      findings);
  }
  report_scheduler(address, "STATE_DIR",
                   "correct BERTH_ADDRESS, or run 'berth doctor' on the scheduler's host",
                   findings);
}

}  // namespace berth::tools::doctor
