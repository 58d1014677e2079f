#include "tests/chaos/testbed.hpp"

#include <sys/wait.h>

#include <csignal>
#include <filesystem>

#include "state/post_mortem.hpp"

namespace berth::test {
namespace {

namespace fs = std::filesystem;

/// A stand-in's id is the name of its file.
std::string device_of(const std::string& path) {
  return fs::path(path).filename();
}

}  // namespace

Testbed::Process::~Process() {
  ::kill(pid, SIGKILL);
  ::waitpid(pid, nullptr, 0);
}

Testbed::Testbed(const std::string& isolation) {
  address_ = network_.add(kScheduler) + ":7600";
  for (const auto& node : kNodes) network_.add(node);
  // This leaves the stand-ins and the daemons' files.
  cluster_.up({"--nodes", "3", "--demo-gpus", "4", "--cpus", "8"});
  cluster_.must({"down", "--dir", cluster_.file("")});
  write_configuration(isolation);
  fs::copy_file(program("berth-chaos-job"), cluster_.file("bin/job"));
  fs::create_directory(cluster_.file("runs"));
  if (::chown(cluster_.file("runs").c_str(), kNobody, kNobody) != 0) {
    throw std::runtime_error("cannot hand over the folder of the jobs' records");
  }
  for (const auto& daemon : Words{kScheduler} + kNodes) start(daemon);
  eventually("all nodes are online", [&] {
    const Json nodes = Json::parse(berth({"nodes", "--json"}).out, nullptr, false);
    return nodes.is_array() && nodes.size() == kNodes.size() &&
           std::ranges::all_of(nodes, [](const Json& node) { return node["state"] == "online"; });
  });
}

void Testbed::write_configuration(const std::string& isolation) {
  const Words authority{"--dir", cluster_.file("ca")};
  const auto issue = [&](const std::string& role, const std::string& name) {
    cluster_.must(Words{"cert", role, name, "--out", cluster_.file(name + ".pem")} + authority);
  };
  const auto append = [&](const std::string& daemon, const std::string& settings) {
    std::string yaml;
    for (const auto& line : lines_of(read(cluster_.file(daemon + ".yaml")))) {
      if (!line.starts_with("scheduler:")) yaml += line + '\n';
    }
    write(cluster_.file(daemon + ".yaml"), yaml + settings);
  };
  cluster_.must(Words{"cert", "init"} + authority);
  issue("user", "nobody");
  append(kScheduler, fmt::format("listen: {}\ncertificate: ca/scheduler.pem\nlost_after: {}\n"
                                 "history_jobs: 1000000\n",
                                 address_, format_duration(kLostAfter)));
  for (const auto& node : kNodes) {
    issue("node", node);
    append(node, fmt::format("scheduler: {}\ncertificate: {}.pem\nisolation: {}\n", address_, node,
                             isolation));
  }
}

// ---- Daemons ----

void Testbed::start(const std::string& daemon) {
  const auto log =
      native::open_file(cluster_.file(daemon + ".log"), O_WRONLY | O_CREAT | O_APPEND, 0600)
          .value();
  const Words command{
      cluster_.file(daemon == kScheduler ? "bin/berth-scheduler" : "bin/berth-node"), "--config",
      cluster_.file(daemon + ".yaml")};
  const auto pid =
      native::spawn({network_.on(daemon) + Words{"setpriv", "--pdeathsig", "KILL"} + command,
                     {-1, log.get(), log.get()}});
  daemons_.try_emplace(daemon, pid.value());
}

void Testbed::kill(const std::string& daemon) {
  if (!is_alive(daemons_.at(daemon).pid)) {
    throw std::runtime_error(
        fmt::format("{} ended by itself: {}", daemon, lines_of(cluster_.log_of(daemon)).back()));
  }
  daemons_.erase(daemon);
}

void Testbed::signal(const std::string& daemon, int number) const {
  ::kill(daemons_.at(daemon).pid, number);
}

bool Testbed::kill_plugin(const std::string& node) const {
  const pid_t manager = daemons_.at(node).pid;
  return std::ranges::any_of(native::list_folder("/proc", true), [&](const std::string& entry) {
    const auto pid = parse_count(entry, INT32_MAX);
    if (!pid || parent_of(static_cast<pid_t>(*pid)) != manager) return false;
    const auto process = native::open_process(native::identify(static_cast<pid_t>(*pid)));
    const std::string command = read("/proc/" + entry + "/cmdline");
    const auto words = native::split(command, '\0');
    if (!process || words.size() < 2 || words[1] != "plugin") return false;
    native::send_signal(process, SIGKILL);
    return true;
  });
}

// ---- Clients and jobs ----

Ran Testbed::berth(const Words& arguments) const {
  return run(Words{"env", "-C", cluster_.file("runs"), "BERTH_ADDRESS=" + address_,
                   "BERTH_CERTIFICATE=" + cluster_.file("nobody.pem"), cluster_.file("bin/berth")} +
             arguments);
}

Words Testbed::job(const std::string& request, std::int64_t share, Duration length,
                   int exit_code) const {
  return Words{
             cluster_.file("bin/job"), cluster_.file("runs"),          request,
             std::to_string(share),    std::to_string(length.count()), std::to_string(exit_code)} +
         cluster_.device_files();
}

// ---- What is left ----

/// Nothing for a job that was killed before its first line.
std::optional<core::Run> Testbed::read_run(const std::string& path) const {
  std::optional<core::Run> run;
  std::int64_t share = 0;
  for (const auto& line : lines_of(read(path))) {
    const auto views = native::split(line, ' ');
    const Words words(views.begin(), views.end());
    const std::int64_t time = std::stol(words.at(1));
    if (words[0] == "start") {
      run = {core::parse_container_id(words.at(2)).value(),
             words.at(3),
             network_.host_of(std::stoul(words.at(4))),
             {time, time}};
      run->in_gang = run->request.starts_with(kGangRequest);
      share = std::stol(words.at(5));
      for (std::size_t i = 6; i < words.size(); ++i) run->shares[device_of(words[i])] = share;
    } else if (words[0] == "peers") {
      for (std::size_t i = 2; i < words.size(); ++i) run->peers_shares[device_of(words[i])] = share;
    } else if (words[0] == "tried") {
      run->alive.to = std::stol(words.at(2));
      auto& access = run->access.emplace_back(core::Access{{time, run->alive.to}});
      for (std::size_t i = 3; i < words.size(); ++i) access.opened.insert(device_of(words[i]));
    } else {
      run->alive.to = time;
      run->exit_code = std::stoi(words.at(2));
    }
  }
  return run;
}

void Testbed::collect(core::Observations& seen) {
  for (const auto& daemon : Words{kScheduler} + kNodes) {
    kill(daemon);
    auto store = state::examine_store(cluster_.file(daemon + "/store")).value();
    if (!store.damage.empty()) throw std::runtime_error(daemon + "'s store: " + store.damage);
    if (daemon == kScheduler) {
      seen.scheduler_records = std::move(store.records);
    } else {
      seen.other_stores.push_back({daemon + "'s store", std::move(store.records)});
    }
  }
  for (const auto& name : native::list_folder(cluster_.file("runs"))) {
    if (auto run = read_run(cluster_.file("runs/" + name))) seen.runs.push_back(std::move(*run));
  }
}

void Testbed::keep_evidence(const std::string& folder) const {
  fs::create_directories(folder);
  const auto options = fs::copy_options::recursive | fs::copy_options::overwrite_existing;
  fs::copy(cluster_.file("runs"), folder + "/runs", options);
  for (const auto& daemon : Words{kScheduler} + kNodes) {
    fs::copy(cluster_.file(daemon + ".log"), folder, options);
  }
}

}  // namespace berth::test
