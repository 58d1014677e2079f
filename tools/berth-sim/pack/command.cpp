#include "tools/berth-sim/pack/command.hpp"

#include <algorithm>
#include <chrono>
#include <cmath>

#include "native/sys/files.hpp"
#include "tools/common/json.hpp"
#include "tools/common/terminal.hpp"

namespace berth::sim {
namespace {

using tools::Json;

template <class Item>
Expected<std::vector<Item>> load(const std::string& file,
                                 Expected<std::vector<Item>> (*parse)(std::string_view)) {
  const auto text = native::read_file(file);
  if (!text) return tl::unexpected(text.error());
  auto items = parse(*text);
  if (!items) return fail("{}: {}", file, items.error().message);
  return items;
}

double rounded(double number) {
  return std::round(number * 1000) / 1000;
}

template <class Figure>
double mean(const std::vector<Replay>& runs, Figure figure) {
  double sum = 0;
  for (const auto& run : runs) sum += static_cast<double>(std::invoke(figure, run));
  return rounded(sum / static_cast<double>(runs.size()));
}

double allocated_at(const std::vector<Replay>& runs, std::size_t percent) {
  return mean(runs, [&](const Replay& run) { return run.allocated[percent]; });
}

void report(const PackOptions& options, std::size_t nodes, const std::vector<Replay>& runs,
            double seconds) {
  if (!options.json) {
    tools::print(fmt::format(
        "{} on {} nodes with {} GPUs, {}\n"
        "Allocated at 100% of demand: {:.2f}%\n"
        "Allocated at 130% of demand: {:.2f}%\n"
        "Placed {:.0f} of {:.0f} tasks in {:.2f} s\n",
        options.policy, nodes, runs[0].gpus,
        runs.size() == 1
            ? fmt::format("seed {}", options.seed)
            : fmt::format("mean of seeds {} to {}", options.seed, options.seed + runs.size() - 1),
        allocated_at(runs, 100), allocated_at(runs, 130), mean(runs, &Replay::placed),
        mean(runs, &Replay::arrived), seconds));
    return;
  }
  Json json{{"allocated_at_100", allocated_at(runs, 100)},
            {"allocated_at_130", allocated_at(runs, 130)},
            {"policy", options.policy},
            {"seed", options.seed},
            {"runs", options.runs},
            {"nodes", nodes},
            {"gpus", runs[0].gpus},
            {"tasks", std::llround(mean(runs, &Replay::arrived))},
            {"placed", std::llround(mean(runs, &Replay::placed))},
            {"seconds", rounded(seconds)}};
  for (std::size_t percent = 0; percent <= kFinalPercent; percent += 10)
    json["curve"][std::to_string(percent)] = allocated_at(runs, percent);
  tools::print_json(json);
}

}  // namespace

int run_pack(const PackOptions& options) {
  const auto nodes = load(options.nodes_file, parse_nodes);
  if (!nodes) return tools::complain(nodes.error().message);
  const auto tasks = load(options.tasks_file, parse_tasks);
  if (!tasks) return tools::complain(tasks.error().message);
  if (std::ranges::all_of(*nodes, &std::string::empty, &TraceNode::model) &&
      !std::ranges::all_of(*tasks, &std::vector<std::string>::empty, &TraceTask::models)) {
    tools::tell(fmt::format("{} names no model, so the tasks with a gpu_spec fit nowhere",
                            options.nodes_file));
  }

  const auto start = std::chrono::steady_clock::now();
  std::vector<Replay> runs;
  for (std::uint64_t i = 0; i < options.runs; ++i) {
    const auto run = replay(*nodes, *tasks, options.policy, options.seed + i);
    if (!run) return tools::complain(run.error().message);
    runs.push_back(*run);
  }
  const std::chrono::duration<double> took = std::chrono::steady_clock::now() - start;
  report(options, nodes->size(), runs, took.count() / static_cast<double>(runs.size()));
  return 0;
}

}  // namespace berth::sim
