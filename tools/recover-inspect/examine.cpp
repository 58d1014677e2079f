#include "tools/recover-inspect/examine.hpp"

#include <algorithm>
#include <thread>

#include "core/model/peers.hpp"
#include "host/witnesses.hpp"
#include "native/sys/daemon_lock.hpp"
#include "native/sys/device_holders.hpp"
#include "state/cluster_mark.hpp"
#include "state/post_mortem.hpp"

namespace berth::tools {
namespace {

constexpr std::chrono::milliseconds kSecondLookAfter(500);

void look_at_devices(const pb::InventoryRecord& inventory, const native::Cgroups& cgroups,
                     const std::vector<core::Evidence>& evidence, core::KernelView& kernel) {
  std::set<DeviceNumber> numbers;
  for (const auto& plugin : inventory.plugins()) {
    for (const auto& device : plugin.devices()) {
      for (const auto& file : device.files()) {
        if (file.has_number()) numbers.insert(core::number_of(file.number()));
        if (!native::exists(file.path())) continue;
        auto& now = kernel.device_files[file.path()];
        if (const auto number = native::device_number_at(file.path())) now = *number;
      }
    }
  }
  // Without cgroups, an owner's processes cannot be told from others.
  if (cgroups.layout().backend == native::Backend::off) return;
  std::map<pid_t, core::ContainerId> members;
  for (const auto& found : evidence) {
    for (const pid_t pid : native::cgroup_processes(cgroups.path_of(to_string(found.id))))
      members[pid] = found.id;
  }
  for (const auto& holder : native::find_holders(numbers)) {
    auto& added =
        kernel.holders.emplace_back(core::Holder{holder.pid, holder.program, holder.number});
    if (members.contains(holder.pid)) added.container = members[holder.pid];
  }
}

void examine_node(Examined& examined) {
  const native::ContainerFolders folders(examined.folder);
  const auto cgroups = native::Cgroups::look_at(examined.folder);
  if (!cgroups) {
    examined.notes.push_back("The kernel was not compared: " + cgroups.error().message + ".");
    const native::Cgroups none;
    examined.inspection =
        core::inspect_node(examined.records, host::Witnesses{folders, none, ""}.survey(), nullptr);
    return;
  }
  examined.kernel_compared = true;
  const auto evidence = host::Witnesses{folders, *cgroups, native::boot_id()}.survey();
  const core::KernelView kernel = look_at_kernel(examined.records, *cgroups, evidence);
  if (cgroups->layout().backend == native::Backend::off) {
    examined.notes.emplace_back("Isolation is off on this node, so there are no rules to compare.");
  }
  examined.inspection = core::inspect_node(examined.records, evidence, &kernel);
}

core::Problem damage_problem(const Examined& examined, const std::string& damage) {
  return {
      "store-damaged", "store",
      fmt::format("{}; {} records are still readable, and what is shown may lack later ones",
                  damage, examined.records.size()),
      examined.is_node
          ? "at the node's next start: the store is kept aside, and a new one is "
            "built from the manifests; 'recover-inspect repair STATE_DIR --rebuild-store' also "
            "keeps what is readable"
          : "no start mends this; running jobs go on. Stop the scheduler, and use 'recover-inspect "
            "repair STATE_DIR' with --restore BACKUP, or with --salvage"};
}

/// A container has no process while a running node manager programs, prepares or releases its
/// devices, which may take minutes.
void excuse_device_work(Examined& examined) {
  const auto files = native::list_folder(examined.folder + "/device-work");
  for (const auto& owner : examined.inspection.owners) {
    const std::string name = to_string(core::holder_id_of(owner.assignment));
    const auto is_its_work = [&](const std::string& file) {
      return (file + '.').starts_with("image-" + name + '.') ||
             std::ranges::any_of(core::openable_devices(owner.assignment), [&](const auto* device) {
               return file == device->id() + ".lock";
             });
    };
    const auto lacks_process = [&](const core::Problem& problem) {
      return problem.subject == name &&
             (problem.code == "never-started" || problem.code == "dead-owner");
    };
    if (std::ranges::any_of(files, is_its_work) &&
        std::erase_if(examined.inspection.problems, lacks_process) > 0)
      examined.notes.push_back("The node is at work on the devices of container " + name + ".");
  }
}

Expected<Examined> look_at(const std::string& folder) {
  if (::access(folder.c_str(), R_OK | X_OK) != 0) return native::cannot("read", folder);
  Examined examined{folder, native::exists(folder + "/containers"),
                    native::state_folder_owner(folder)};
  const std::string store = folder + "/store";
  if (!examined.is_node && !native::exists(store) &&
      !native::exists(native::join(folder, state::kClusterMark))) {
    return fail(
        "{} is not a state folder: it has no 'store'. In a cluster's folder, name 'scheduler' or "
        "'node-1'",
        folder);
  }
  auto read = native::exists(store) ? state::examine_store(store)
                                    : state::PostMortem{.damage = "the store is missing"};
  if (!read) return tl::unexpected(read.error());
  examined.records = std::move(read->records);
  examined.is_node =
      examined.is_node || core::first_of(examined.records, pb::Record::kNodeSelf).has_node_self();
  if (examined.is_node) {
    examine_node(examined);
    if (examined.daemon_pid) excuse_device_work(examined);
  } else {
    examined.inspection = core::inspect_scheduler(examined.records);
  }
  auto& problems = examined.inspection.problems;
  if (!read->damage.empty())
    problems.insert(problems.begin(), damage_problem(examined, read->damage));
  if (read->torn_tail && !examined.daemon_pid) {
    examined.notes.emplace_back(
        "The store's last write is torn, as a crash can leave it. That is not corruption: the "
        "write was never acknowledged, and the next start drops it.");
  }
  if (native::exists(native::join(store, state::kBackupMarker))) {
    examined.notes.emplace_back(
        "This is a backup, so what it shows as running may have ended since.");
  }
  for (auto& problem : problems) {
    constexpr std::string_view kPlaceholder = "STATE_DIR";
    if (const auto at = problem.next.find(kPlaceholder); at != std::string::npos)
      problem.next.replace(at, kPlaceholder.size(),
                           examined.is_node && !examined.kernel_compared ? "ORIGINAL_DIR" : folder);
  }
  for (const auto& name : native::list_folder(folder)) {
    if (name.starts_with("store.damaged-"))
      examined.notes.push_back("An earlier, damaged store is kept in " + name + ".");
  }
  return examined;
}

/// `busy` is set if a daemon runs on any of the folders.
Expected<Examined> look_at_all(const std::string& folder,
                               const std::vector<std::string>& node_folders, bool& busy) {
  auto examined = look_at(folder);
  if (!examined) return examined;
  busy = examined->daemon_pid.has_value();
  if (examined->is_node && !node_folders.empty())
    return fail("{} is a node's folder; name the scheduler's first", folder);
  for (const auto& node_folder : node_folders) {
    auto node = look_at(node_folder);
    if (!node) return node;
    if (!node->is_node) return fail("{} is not a node's folder", node_folder);
    busy = busy || node->daemon_pid;
    auto& problems = examined->inspection.problems;
    for (auto problem : node->inspection.problems) {
      problem.found = fmt::format("in {}: {}", node_folder, problem.found);
      problems.push_back(std::move(problem));
    }
    std::ranges::move(core::compare_stores(examined->records, node->records),
                      std::back_inserter(problems));
    for (const auto& note : node->notes)
      examined->notes.push_back(fmt::format("{}: {}", node_folder, note));
  }
  return examined;
}

}  // namespace

core::KernelView look_at_kernel(std::span<const pb::Record> records, const native::Cgroups& cgroups,
                                const std::vector<core::Evidence>& evidence) {
  core::KernelView kernel{native::boot_id()};
  for (const auto& [id, rules] : core::expected_rules(records)) {
    if (!cgroups.is_populated(to_string(id))) continue;
    const auto fault = cgroups.compare(to_string(id), rules);
    if (!fault || !fault->empty()) kernel.rule_faults[id] = fault ? *fault : fault.error().message;
  }
  for (const auto& found : evidence) {
    if (!cgroups.is_populated(to_string(found.id))) continue;
    const auto processes = native::cgroup_processes(cgroups.path_of(to_string(found.id)));
    if (found.exit || std::ranges::all_of(processes, native::is_being_killed))
      kernel.stuck.insert(found.id);
  }
  look_at_devices(core::first_of(records, pb::Record::kInventory).inventory(), cgroups, evidence,
                  kernel);
  return kernel;
}

Expected<Examined> examine(const std::string& folder,
                           const std::vector<std::string>& node_folders) {
  bool busy = false;
  auto first = look_at_all(folder, node_folders, busy);
  if (!busy || (first && first->inspection.problems.empty())) return first;
  std::this_thread::sleep_for(kSecondLookAfter);
  auto second = look_at_all(folder, node_folders, busy);
  if (!first || !second) return second;
  std::erase_if(second->inspection.problems, [&](const core::Problem& problem) {
    return std::ranges::none_of(first->inspection.problems, [&](const core::Problem& earlier) {
      return earlier.code == problem.code && earlier.subject == problem.subject;
    });
  });
  return second;
}

}  // namespace berth::tools
