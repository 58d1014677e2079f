#include "tools/recover-inspect/repair_plans.hpp"

#include "core/repair/node_repair.hpp"
#include "core/repair/restore.hpp"
#include "host/witnesses.hpp"
#include "native/sys/device_holders.hpp"
#include "state/backup.hpp"
#include "state/cluster_mark.hpp"
#include "state/post_mortem.hpp"
#include "tools/common/names.hpp"
#include "tools/recover-inspect/examine.hpp"

namespace berth::tools {
namespace {

constexpr std::size_t kMaxListedJobs = 50;

std::string store_in(const std::string& folder) {
  return native::join(folder, "store");
}

Expected<state::PostMortem> read_store(const std::string& folder) {
  if (!native::exists(store_in(folder))) return state::PostMortem{.damage = "the store is missing"};
  return state::examine_store(store_in(folder));
}

bool is_node(const std::string& folder, const state::PostMortem& store) {
  return native::exists(native::join(folder, "containers")) ||
         core::first_of(store.records, pb::Record::kNodeSelf).has_node_self();
}

// ---- The scheduler ----

Expected<std::vector<pb::Record>> read_backup(const std::string& folder) {
  if (!native::exists(store_in(folder)))
    return fail("{} is not a backup: it has no 'store'", folder);
  auto backup = read_store(folder);
  if (!backup) return tl::unexpected(backup.error());
  if (is_node(folder, *backup))
    return fail("{} is a node's folder, not a backup of the scheduler", folder);
  if (!backup->damage.empty()) {
    return fail(
        "the backup {} is damaged ({}); use another, or copy its 'store' into the state folder and "
        "use --salvage",
        folder, backup->damage);
  }
  return std::move(backup->records);
}

RepairPlan describe(core::RestorePlan restore, const RepairOptions& options) {
  const std::string as_of = restore.as_of == 0 ? "an unknown time" : local_time(restore.as_of);
  RepairPlan plan;
  if (options.salvage) {
    plan.losses = std::move(restore.losses);
    plan.losses.emplace_back(
        "whatever else was in the damaged part, which may be jobs, results, cancels or drains of "
        "any age");
  }
  plan.steps.push_back(
      fmt::format("write a new store from {}, as of {}, with {} finished and {} unfinished jobs",
                  options.salvage ? "what is readable" : options.restore, as_of,
                  restore.finished_jobs, restore.quarantined.size()));
  if (const auto& jobs = restore.quarantined; !jobs.empty()) {
    plan.steps.push_back(
        fmt::format("hold the unfinished jobs, unless a node reports them: {}{}",
                    fmt::join(std::span(jobs).first(std::min(jobs.size(), kMaxListedJobs)), ", "),
                    jobs.size() > kMaxListedJobs ? ", ..." : ""));
  }
  plan.steps.push_back(fmt::format("number new jobs from {} or above", restore.first_new_id));
  plan.losses.push_back(fmt::format(
      "all that happened after {}, apart from the containers that nodes still have", as_of));
  plan.afterwards =
      "Start the scheduler, which adopts the running jobs as the nodes connect. Then 'berth jobs' "
      "shows "
      "which are held, for 'berth release' or 'berth cancel'.";
  plan.carry_out = [records = std::move(restore.records), folder = options.folder] {
    return state::replace_store(store_in(folder), records).and_then([&] {
      return state::mark_cluster(folder, records);
    });
  };
  return plan;
}

Expected<RepairPlan> plan_for_scheduler(const RepairOptions& options, state::PostMortem store) {
  pb::ClusterRecord replaced = core::first_of(store.records, pb::Record::kCluster).cluster();
  if (options.salvage && store.damage.empty() &&
      core::inspect_scheduler(store.records).problems.empty())
    return RepairPlan();
  // A scheduler that was started without its state folder has begun a new cluster, with nothing to
  // lose.
  if (!options.salvage && store.damage.empty() && replaced.last_job_id() == 0) replaced.Clear();
  if (!store.damage.empty() && replaced.cluster_id().empty())
    replaced.set_cluster_id(state::marked_cluster(options.folder));
  if (!options.cluster_id.empty()) replaced.set_cluster_id(options.cluster_id);
  if (options.salvage && replaced.cluster_id().empty()) {
    return fail(
        "the cluster's id is lost; 'recover-inspect' shows it for any node's folder, to be given "
        "with --cluster-id");
  }
  const auto without_status = options.salvage && store.hides_live_statuses_only
                                  ? core::WithoutStatus::unfinished
                                  : core::WithoutStatus::may_have_ended;
  return (options.salvage ? std::move(store.records) : read_backup(options.restore))
      .and_then([&](std::vector<pb::Record> records) {
        return core::plan_restore(std::move(records), replaced, native::wall_clock_ms(),
                                  without_status)
            .map_error([](const Failure& why) -> Failure {
              return why.message +
                     "; to replace that cluster's store all the same, move the folder aside first";
            });
      })
      .map([&](core::RestorePlan restore) { return describe(std::move(restore), options); });
}

// ---- A node ----

Expected<> enforce_rules(native::Cgroups& cgroups, std::span<const pb::Record> records) {
  for (const auto& [id, rules] : core::expected_rules(records)) {
    if (!cgroups.is_populated(to_string(id))) continue;
    if (const auto fault = cgroups.enforce(to_string(id), rules); !fault) {
      return fail("cannot enforce the rules of container {}: {}", to_string(id),
                  fault.error().message);
    }
  }
  return {};
}

Expected<RepairPlan> plan_rules(const core::NodeFacts& facts,
                                const std::shared_ptr<native::Cgroups>& cgroups) {
  if (cgroups->layout().backend == native::Backend::off)
    return fail("isolation is off on this node, so there are no rules");
  if (facts.damaged || !core::stored_inventory(facts.records).covers_running_containers()) {
    return fail(
        "the node's list of devices is incomplete, and rules made from it could open too much; "
        "start the node, which finds them again");
  }
  RepairPlan plan{
      .carry_out = [cgroups, records = facts.records] { return enforce_rules(*cgroups, records); }};
  for (const auto& [id, fault] : facts.kernel.rule_faults) {
    plan.steps.push_back(
        fmt::format("put back the device rules of container {} ({})", to_string(id), fault));
  }
  return plan;
}

Expected<RepairPlan> plan_for_node(const RepairOptions& options, state::PostMortem store) {
  auto found = native::Cgroups::look_at(options.folder);
  if (!found) return fail("this repair needs the node's own kernel, but {}", found.error().message);
  const auto cgroups = std::make_shared<native::Cgroups>(std::move(*found));
  const native::ContainerFolders folders(options.folder);
  core::NodeFacts facts{std::move(store.records), !store.damage.empty(),
                        host::Witnesses{folders, *cgroups, native::boot_id()}.survey()};
  facts.kernel = look_at_kernel(facts.records, *cgroups, facts.evidence);
  facts.is_denied = [&](core::ContainerId id, const std::string& path) {
    return cgroups->exists(to_string(id)) &&
           native::is_denied_in(cgroups->path_of(to_string(id)), path);
  };
  if (options.apply_rules) return plan_rules(facts, cgroups);

  return (options.rebuild_store ? core::plan_rebuild(facts)
                                : core::plan_release(facts, options.release))
      .map([&](core::NodeRepair repair) {
        RepairPlan plan{.steps = std::move(repair.steps),
                        .afterwards = "Start the node, which tells the scheduler."};
        plan.carry_out = [=, records = std::move(repair.records)] {
          return state::replace_store(store_in(options.folder), records).and_then([&] {
            return options.rebuild_store ? Expected<>() : enforce_rules(*cgroups, records);
          });
        };
        return plan;
      });
}

}  // namespace

Expected<RepairPlan> plan_repair(const RepairOptions& options) {
  auto store = read_store(options.folder);
  if (!store) return tl::unexpected(store.error());
  const bool for_scheduler = options.salvage || !options.restore.empty();
  if (is_node(options.folder, *store) == for_scheduler) {
    return for_scheduler
               ? fail(
                     "{} is a node's folder; its repairs are --rebuild-store, --release and "
                     "--apply-rules",
                     options.folder)
               : fail(
                     "{} is not a node's folder; a scheduler's repairs are --restore and --salvage",
                     options.folder);
  }
  return (for_scheduler ? plan_for_scheduler : plan_for_node)(options, std::move(*store));
}

}  // namespace berth::tools
