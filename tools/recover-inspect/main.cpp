#include "tools/common/command_line.hpp"
#include "tools/recover-inspect/repair.hpp"
#include "tools/recover-inspect/report.hpp"

namespace {

constexpr int kExitFindings = 1;
constexpr int kExitUnreadable = 2;

int run_repair(int argc, char** argv) {
  using namespace berth;
  CLI::App app(
      "Repairs a state folder whose daemon is stopped. It shows its plan, asks, and backs the "
      "folder up first.",
      "recover-inspect repair");
  app.footer(R"(Exits with 0 when done, 1 if the plan was only shown, and 2 if it cannot be done.
Examples:
  recover-inspect repair /var/lib/berth/node-1 --rebuild-store
  recover-inspect repair /var/lib/berth/scheduler --restore /srv/backups/berth-monday)");
  tools::RepairOptions options;
  app.add_option("STATE_DIR", options.folder, "A scheduler's or a node's state folder")
      ->required()
      ->type_name("");
  auto& one = *app.add_option_group("Repairs")->require_option(1);
  one.add_flag("--rebuild-store", options.rebuild_store,
               "Node: make a new store from what is readable, the manifests and the kernel");
  one.add_option("--release", options.release, "Node: offer a withheld device again")
      ->type_name("DEVICE")
      ->check(tools::not_empty());
  one.add_flag("--apply-rules", options.apply_rules,
               "Node: put back the running containers' device rules");
  one.add_option("--restore", options.restore,
                 "Scheduler: go back to a folder that 'berth backup' made")
      ->type_name("BACKUP")
      ->check(tools::not_empty());
  one.add_flag("--salvage", options.salvage,
               "Scheduler: make a new store from what is readable, and list what is lost");
  app.add_option("--cluster-id", options.cluster_id,
                 "The cluster's id, if the scheduler's store has lost it")
      ->type_name("ID");
  app.add_flag("-y,--yes", options.yes, "Do not ask");
  if (const auto done = tools::parse(app, argc, argv)) return *done;
  return tools::flush_output(tools::repair(options));
}

}  // namespace

int main(int argc, char** argv) {
  using namespace berth;
  if (argc > 1 && std::string_view(argv[1]) == "repair") return run_repair(argc - 1, argv + 1);
  CLI::App app(
      "Shows who owns which device in a Berth state folder, and what is wrong there. It changes "
      "nothing.",
      "recover-inspect");
  app.footer(
      R"(Exits with 0 if all is consistent, 1 with findings, and 2 if the folder cannot be read.

Examples:
  recover-inspect /var/lib/berth/node-1
  recover-inspect /var/lib/berth/scheduler --compare /var/lib/berth/node-1
  recover-inspect /var/lib/berth/scheduler --device gpu3
  recover-inspect repair --help)");
  std::string folder;
  std::vector<std::string> nodes;
  std::string device;
  std::uint64_t job = 0;
  bool json = false;
  bool dump = false;
  app.add_option("STATE_DIR", folder, "A scheduler's or a node's state folder, or a copy of one")
      ->required()
      ->type_name("");
  app.add_option("--compare", nodes, "Compare a scheduler's store with these nodes' folders")
      ->type_name("DIR");
  app.add_option("--device", device,
                 "Only this device's owners; past ones too, in a scheduler's folder")
      ->type_name("ID");
  app.add_option("--job", job, "Only this job's containers; past ones too, in a scheduler's folder")
      ->transform(tools::count(1, UINT64_MAX))
      ->type_name("ID");
  app.add_flag("--json", json, "Print JSON");
  app.add_flag("--dump", dump, "Print every readable record as JSON, jobs' environments included");
  if (const auto done = tools::parse(app, argc, argv)) return *done;

  const auto examined = tools::examine(folder, nodes);
  if (!examined) return tools::complain(examined.error().message, kExitUnreadable);
  const bool history = !examined->is_node && (job != 0 || !device.empty());
  auto owners = history ? core::ownership_history(examined->records) : examined->inspection.owners;
  std::erase_if(owners, [&](const core::Ownership& owner) {
    return (job != 0 && owner.assignment.container().job() != job) ||
           (!device.empty() &&
            std::ranges::count(owner.assignment.devices(), device, &pb::DeviceShare::id) == 0);
  });
  dump ? tools::print_records(examined->records) : tools::print_report(*examined, owners, json);
  return tools::flush_output(examined->inspection.problems.empty() ? 0 : kExitFindings);
}
