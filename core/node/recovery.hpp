#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/model/ids.hpp"
#include "core/model/remedy.hpp"
#include "core/node/inventory.hpp"
#include "proto/records.pb.h"

namespace berth::core {

/// What a shim wrote down before it started the job.
struct Manifest {
  pb::Assignment assignment;
  std::string boot_id;
  pb::ContainerProcess process;
  std::string cores;
};

/// What the container's folder and the kernel say of one container.
struct Evidence {
  ContainerId id;
  bool shim_alive = false;       ///< The folder's lock is held.
  bool processes_alive = false;  ///< The cgroup is populated.
  std::optional<Manifest> manifest;
  bool manifest_damaged = false;
  std::optional<pb::ContainerResult> exit;
  std::uint64_t output_bytes = 0;
  std::uint64_t output_cut = 0;
  std::uint64_t files_kept = 0;  ///< They are counted only once nothing of it is alive.
  std::string image_digest;
};

/// What a node finds of a container when it starts, or when the container's shim has gone.
enum class Finding : std::uint8_t {
  alive,          ///< It runs, so the node adopts it and re-applies its rules.
  shim_dead,      ///< It runs, and gets a new shim, which cannot learn its exit code.
  unstored,       ///< It runs with no record, but its manifest says which devices it holds.
  owner_unknown,  ///< It runs with neither record nor manifest, so every device is withheld.
  ended,          ///< It has left a result, which is reported.
  gone,           ///< It may have run, and has left no result, so it is reported lost.
  never_started,  ///< It is only stored, and starts once the scheduler confirms it.
  debris,         ///< Nothing ran and nothing is stored, so what is left is removed.
};

struct Recovery {
  Finding finding = Finding::debris;
  pb::ContainerRecord record;  ///< This is what should be stored from now on.
  std::optional<pb::ContainerProcess> process;
  std::string image_digest;
};

/// Decides about one container from its three witnesses: the store, its folder and the kernel.
/// `stored` is null if it has no record.
Recovery judge(const pb::ContainerRecord* stored, const Evidence& evidence,
               const std::string& boot_id);

/// Judges each container that any witness knows, in the order of their ids.
std::vector<Recovery> plan_recovery(const std::vector<pb::ContainerRecord>& stored,
                                    const std::vector<Evidence>& evidence,
                                    const std::string& boot_id);

/// The devices that a running container keeps from new work beyond what it plainly owns, each with
/// the reason. `stuck` is for one whose processes have survived a kill.
std::map<std::string, std::string> withheld_by(const pb::ContainerRecord& record, bool stuck,
                                               const Inventory& inventory);

/// A recovery in words, in two clauses about its container.
struct RecoveryText {
  std::string found;   ///< Such as "has ended".
  std::string action;  ///< What the node does about that, such as "reporting its result".
};
RecoveryText describe(const Recovery& recovery);
Remedy remedy_for(Finding finding);

/// Such as "restarted with 3 containers: 1 ended, 2 still running". It is empty if there were none.
std::string summary_of(const std::vector<Recovery>& plan);

std::vector<pb::ContainerRecord> containers_in(std::span<const pb::Record> records);

/// The inventory with which a node starts from its store's records.
Inventory recover_inventory(std::span<const pb::Record> records,
                            const std::vector<Evidence>& evidence, const std::string& boot_id,
                            std::span<const std::string> plugins);

}  // namespace berth::core
