#include "tools/berth-sim/faults/simulation.hpp"

#include <deque>

#include "tools/berth-sim/faults/clients.hpp"
#include "tools/berth-sim/faults/node_process.hpp"

namespace berth::sim {
namespace {

constexpr std::uint32_t kJobs = 16;
constexpr std::uint32_t kFaults = 30;
/// Jobs are submitted and faults injected for this long. Then the cluster has to come to rest.
constexpr Duration kFaultPhase = 30s;
constexpr Duration kMaxRecoveryPhase = 20min;

using core::Remedy;

/// Each recovery, and its name in the report.
constexpr std::array<std::pair<Remedy, std::string_view>, 22> kRecoveries{{
    {Remedy::adopted_running, "running container adopted"},
    {Remedy::reported_exit, "exit found at a start"},
    {Remedy::awaited_launch, "stored, never started"},
    {Remedy::reported_lost, "found gone at a start"},
    {Remedy::found_shim_dead, "shim found dead at a start"},
    {Remedy::adopted_from_manifest, "adopted from its manifest"},
    {Remedy::withheld_all, "owner unknown, all withheld"},
    {Remedy::replaced_shim, "shim replaced"},
    {Remedy::repaired_rules, "rules repaired"},
    {Remedy::refused_launch, "launch refused"},
    {Remedy::left_service, "node out of service"},
    {Remedy::returned_to_service, "node in service again"},
    {Remedy::regained_disk, "disk has room again"},
    {Remedy::closed_after_gap, "gap in the messages"},
    {Remedy::closed_after_silence, "silent peer cut off"},
    {Remedy::closed_superseded, "connection superseded"},
    {Remedy::refused_hello, "old epoch refused"},
    {Remedy::gave_work_up, "work given up"},
    {Remedy::counted_again, "given-up attempt counts again"},
    {Remedy::left_unknown_alone, "unknown container left alone"},
    {Remedy::adopted_after_restore, "adopted after a restore"},
    {Remedy::released_job, "held job released"},
}};

class Simulation {
 public:
  Simulation(std::uint64_t seed, Bug bug, bool trace) : world_(seed, bug, trace) {
    const std::uint32_t count = 1 + world_.below(3);
    for (std::uint32_t i = 1; i <= count; ++i) {
      nodes_.emplace_back(world_, fmt::format("node-{}", i), network_, scheduler_);
    }
    for (const auto& [remedy, name] : kRecoveries) world_.outcome.tally.recoveries[name] = 0;
    world_.outcome.tally.faults[kDroppedWrite] = 0;
  }

  Outcome run() && {
    scheduler_.crash(1ms);
    for (auto& node : nodes_) node.crash(1ms);
    for (std::uint32_t i = 0; i < kJobs; ++i) {
      world_.after(world_.up_to(kFaultPhase), [this] { clients_.submit(); });
    }
    world_.after(world_.up_to(kFaultPhase / 2), [this] { scheduler_.back_up(); });
    plan_faults();
    world_.run_for(kFaultPhase);
    for (Duration waited = 0s; waited < kMaxRecoveryPhase && !at_rest(); waited += 4s) {
      world_.run_for(4s);
      clients_.resume_and_release_all();
    }
    return judge();
  }

 private:
  struct Fault {
    std::string_view name;
    std::uint32_t weight;
    /// Returns whether the fault could be applied.
    std::function<bool(NodeProcess&)> inject;
  };

  template <class Act>
  static Fault always(std::string_view name, std::uint32_t weight, Act act) {
    return {name, weight, [act](NodeProcess& node) {
              act(node);
              return true;
            }};
  }

  template <class Process>
  bool crash(Process& process) {
    if (!process.is_up()) return false;
    world_.one_in(3) ? process.crash(world_.up_to(3s)) : process.crash_while_busy();
    return true;
  }

  template <class Process>
  bool fill_disk(Process& process) {
    if (!process.has_room()) return false;
    const auto disk = world_.one_in(2) ? core::Disk::low : core::Disk::unwritable;
    process.fill_disk(disk, world_.up_to(6s));
    return true;
  }

  std::vector<Fault> all_faults() {
    using MessageFault = Network::MessageFault;
    using Node = NodeProcess&;
    return {
        always("message lost", 6, [this](Node) { network_.plan(MessageFault::lost); }),
        always("message late", 6, [this](Node) { network_.plan(MessageFault::late); }),
        always("message repeated", 6, [this](Node) { network_.plan(MessageFault::repeated); }),
        always("connection reset", 4, [this](Node node) { network_.close_all(node); }),
        always("short partition", 3,
               [this](Node node) { network_.partition(node, world_.up_to(12s)); }),
        always("partition past lost_after", 1,
               [this](Node node) { network_.partition(node, kLostAfter + world_.up_to(10s)); }),
        {"scheduler crash", 6, [this](Node) { return crash(scheduler_); }},
        {"scheduler paused", 1,
         [this](Node) { return scheduler_.pause(world_.up_to(2 * kLostAfter)); }},
        always("node down past lost_after", 1,
               [this](Node node) { node.crash(kLostAfter + world_.up_to(20s)); }),
        always("node cannot start containers", 2,
               [this](Node node) { node.break_starts(world_.up_to(15s)); }),
        {"node crash", 10, [this](Node node) { return crash(node); }},
        always("plugin failure", 3, [](Node node) { node.fail_plugin(); }),
        always("reboot", 2, [](Node node) { node.reboot(); }),
        always("node's store lost", 2, [](Node node) { node.lose_store(); }),
        {"shim killed", 3, [](Node node) { return node.machine().kill_shim(); }},
        {"manifest damaged", 2, [](Node node) { return node.machine().damage_manifest(); }},
        {"rules tampered with", 4, [](Node node) { return node.machine().tamper_with_rules(); }},
        {"scheduler's disk full", 1, [this](Node) { return fill_disk(scheduler_); }},
        {"node's disk full", 2, [this](Node node) { return fill_disk(node); }},
        {"restore from a backup", 2, [this](Node) { return scheduler_.restore(); }},
        {"job cancelled", 3, [this](Node) { return clients_.cancel(); }},
        always("node or device drained", 2,
               [this](Node node) { clients_.drain(node.name(), world_.one_in(2) ? "gpu0" : ""); }),
        always("admin resumes and releases", 2,
               [this](Node) { clients_.resume_and_release_all(); }),
    };
  }

  /// Each seed has its own half of the kinds. With all at once, the faults that excuse a loss would
  /// hide what the others do.
  void plan_faults() {
    std::vector<const Fault*> weighted;
    for (const Fault& fault : faults_) {
      world_.outcome.tally.faults[fault.name] = 0;
      if (world_.one_in(2)) weighted.insert(weighted.end(), fault.weight, &fault);
    }
    for (std::uint32_t i = 0; i < kFaults && !weighted.empty(); ++i) {
      const Fault* fault = world_.pick(weighted);
      world_.after(world_.up_to(kFaultPhase), [this, fault] {
        NodeProcess& node = world_.pick(nodes_);
        if (!fault->inject(node)) return;
        ++world_.outcome.tally.faults[fault->name];
        world_.trace("FAULT", fmt::format("{} ({})", fault->name, node.name()));
      });
    }
  }

  [[nodiscard]] bool at_rest() const {
    return clients_.all_acknowledged() && scheduler_.is_up() &&
           std::ranges::all_of(nodes_, &NodeProcess::is_idle) &&
           scheduler_.store().records("live/status/").empty();
  }

  void count_attempts(Counts& work) const {
    for (const char* name :
         {"attempts in executors", "attempts preempted", "attempts stopped with their gang"})
      work[name] = 0;
    for (const auto& record : world_.seen.scheduler_records) {
      for (const auto& attempt : record.task().attempts()) {
        if (attempt.assignment().has_executor()) ++work["attempts in executors"];
        if (!attempt.has_eviction()) continue;
        ++work[attempt.eviction().cause() == pb::End::PREEMPTED
                   ? "attempts preempted"
                   : "attempts stopped with their gang"];
      }
    }
  }

  Outcome judge() {
    scheduler_.finish();
    world_.seen.scheduler_records = scheduler_.store().records();
    Outcome outcome = std::move(world_.outcome);
    std::ranges::move(core::find_breaches(world_.seen), std::back_inserter(outcome.breaches));
    if (!at_rest()) outcome.breaches.push_back({3, "the cluster never came to rest"});
    outcome.tally.work["jobs"] = kJobs;
    outcome.tally.work["containers"] = world_.seen.runs.size();
    outcome.tally.work["devices cleaned up"] = world_.seen.clean_ups.size();
    count_attempts(outcome.tally.work);
    return outcome;
  }

  World world_;
  Network network_{world_};
  SchedulerProcess scheduler_{world_, network_};
  std::deque<NodeProcess> nodes_;
  Clients clients_{world_, scheduler_};
  std::vector<Fault> faults_ = all_faults();
};

}  // namespace

void World::log(std::string_view who, const core::Log& entry) {
  trace(who, entry.text);
  for (const auto& [remedy, name] : kRecoveries) {
    if (entry.remedy == remedy) ++outcome.tally.recoveries[name];
  }
}

Outcome simulate(std::uint64_t seed, Bug bug, bool trace) {
  return Simulation(seed, bug, trace).run();
}

}  // namespace berth::sim
