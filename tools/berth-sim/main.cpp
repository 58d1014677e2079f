#include "tools/berth-sim/faults/campaign.hpp"
#include "tools/berth-sim/pack/command.hpp"
#include "tools/common/command_line.hpp"
#include "tools/common/json.hpp"

namespace berth::sim {
namespace {

using tools::Json;
using tools::print;

constexpr std::uint64_t kMaxSeed = 1'000'000'000'000;

struct FaultsOptions {
  Campaign campaign{.seeds = 1000};
  std::string plant;
  bool json = false;
};

void add_faults_command(CLI::App& app, FaultsOptions& options) {
  auto& command = *app.add_subcommand(
      "faults", "Check the five promises in simulated clusters under random faults");
  command.footer("Exits with 0 if every promise held, and 1 if not.");
  Campaign& campaign = options.campaign;
  auto* seeds = command.add_option("--seeds", campaign.seeds, "Run seeds 1 to N (default 1000)")
                    ->transform(tools::count(1, kMaxSeed))
                    ->type_name("N");
  auto* seed = command.add_option("--seed", campaign.first_seed, "Run only this seed")
                   ->transform(tools::count(0, kMaxSeed))
                   ->type_name("N")
                   ->excludes(seeds);
  command.add_flag("--trace", campaign.trace, "Print every event of that seed")->needs(seed);
  command.add_option("-j,--threads", campaign.threads, "Seeds to run at a time (default 1)")
      ->transform(tools::count(1, 1024))
      ->type_name("N");
  std::vector<std::string> bugs;
  bugs.reserve(kPlantedBugs.size());
  for (const auto& planted : kPlantedBugs) bugs.emplace_back(planted.name);
  command.add_option("--plant", options.plant, "Plant a bug, to see that it is caught")
      ->check(CLI::IsMember(bugs))
      ->type_name("BUG");
  command.add_flag("--json", options.json, "Print JSON");
  command.callback([&options, seed] {
    if (seed->count() > 0) options.campaign.seeds = 1;
    for (const auto& planted : kPlantedBugs) {
      if (planted.name == options.plant) options.campaign.bug = planted.bug;
    }
  });
}

CLI::App& add_pack_command(CLI::App& app, PackOptions& options) {
  auto& command = *app.add_subcommand(
      "pack", "Fill a cluster with the tasks of a trace, and measure how much of it is allocated");
  command.add_option("--nodes", options.nodes_file, "Columns: cpu_milli, memory_mib, gpu, model")
      ->required()
      ->check(tools::not_empty())
      ->type_name("CSV");
  command
      .add_option("--tasks", options.tasks_file,
                  "Columns: cpu_milli, memory_mib, num_gpu, gpu_milli, gpu_spec")
      ->required()
      ->check(tools::not_empty())
      ->type_name("CSV");
  command.add_option("--seed", options.seed, "Orders the tasks and the nodes (default 42)")
      ->transform(tools::count(0, kMaxSeed))
      ->type_name("N");
  command.add_option("--runs", options.runs, "Average N seeds, from --seed on (default 1)")
      ->transform(tools::count(1, 10'000))
      ->type_name("N");
  command
      .add_option("--policy", options.policy, "How to place (default packer, as the daemon does)")
      ->check(CLI::IsMember(std::vector<std::string>(kPackPolicies.begin(), kPackPolicies.end())))
      ->type_name("POLICY");
  command.add_flag("--json", options.json, "Print JSON");
  return command;
}

Json counts_json(const Counts& counts) {
  Json json = Json::object();
  for (const auto& [name, count] : counts) json[std::string(name)] = count;
  return json;
}

void print_json(const FaultsOptions& options, const Summary& summary) {
  Json json{{"seeds", options.campaign.seeds},
            {"failed_seeds", summary.failed_seeds},
            {"seeds_by_promise", Json::object()},
            {"failures", Json::array()},
            {"work", counts_json(summary.tally.work)},
            {"faults", counts_json(summary.tally.faults)},
            {"recoveries", counts_json(summary.tally.recoveries)}};
  for (const auto& [promise, seeds] : summary.seeds_by_promise) {
    json["seeds_by_promise"][std::to_string(promise)] = seeds;
  }
  for (const auto& [seed, breaches] : summary.failures) {
    Json failure{{"seed", seed}};
    for (const auto& breach : breaches) failure["breaches"].push_back(to_string(breach));
    json["failures"].push_back(failure);
  }
  if (options.campaign.trace) json["trace"] = summary.trace;
  tools::print_json(json);
}

void print_counts(std::string_view heading, const Counts& counts) {
  print(fmt::format("{}:\n", heading));
  for (const auto& [name, count] : counts) print(fmt::format("{:10}  {}\n", count, name));
}

void print_text(const FaultsOptions& options, const Summary& summary) {
  print(summary.trace);
  print_counts("Work", summary.tally.work);
  print_counts("Faults injected", summary.tally.faults);
  print_counts("Recoveries reached", summary.tally.recoveries);
  for (const auto& [seed, breaches] : summary.failures) {
    for (const auto& breach : breaches)
      print(fmt::format("seed {}: {}\n", seed, to_string(breach)));
  }
  print(fmt::format("{} of {} seeds broke a promise.\n", summary.failed_seeds,
                    options.campaign.seeds));
  if (summary.failures.empty() || options.campaign.trace) return;
  print(fmt::format("To replay one: berth-sim faults --seed {} --trace{}\n",
                    summary.failures.begin()->first,
                    options.plant.empty() ? "" : " --plant " + options.plant));
}

int run_faults(const FaultsOptions& options) {
  const Summary summary = run_campaign(options.campaign);
  options.json ? print_json(options, summary) : print_text(options, summary);
  return summary.failed_seeds == 0 ? 0 : tools::kExitFailure;
}

}  // namespace
}  // namespace berth::sim

int main(int argc, char** argv) {
  using namespace berth;
  CLI::App app("Runs Berth's real scheduling and recovery logic in simulated clusters.",
               "berth-sim");
  app.require_subcommand(1);
  sim::FaultsOptions faults;
  sim::add_faults_command(app, faults);
  sim::PackOptions pack;
  const auto& pack_command = sim::add_pack_command(app, pack);
  if (const auto done = tools::parse(app, argc, argv)) return *done;
  return tools::flush_output(pack_command.parsed() ? sim::run_pack(pack) : sim::run_faults(faults));
}
