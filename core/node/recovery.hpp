#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/model/ids.hpp"
#include "core/node/inventory.hpp"
#include "proto/records.pb.h"

namespace berth::core {

/// What a shim wrote down before it started the job.
struct Manifest {
  pb::Assignment assignment;
  std::string boot_id;
  pb::ContainerProcess process;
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
  std::uint64_t files_kept = 0;  ///< Counted only once nothing of it is alive.
  std::string image_digest;
};

enum class Finding : std::uint8_t {
  alive,          ///< Adopt it and re-apply its rules.
  shim_dead,      ///< The same, with a new shim that cannot learn the exit code.
  unstored,       ///< Alive with no record: its manifest says which devices it holds.
  owner_unknown,  ///< Alive with neither record nor manifest: withhold every device.
  ended,          ///< Report the true result.
  gone,           ///< Report it lost.
  never_started,  ///< Start it once the scheduler confirms it.
  debris,         ///< Nothing ran and nothing is stored: remove what is left.
};

struct Recovery {
  Finding finding = Finding::debris;
  pb::ContainerRecord record;  ///< As it should be stored from now on.
  std::optional<pb::ContainerProcess> process;
  std::string image_digest;
};

/// Decides about one container from all three witnesses. `stored` is null if it has no record.
Recovery judge(const pb::ContainerRecord* stored, const Evidence& evidence,
               const std::string& boot_id);

/// One decision for each container that any witness knows, in the order of their ids.
std::vector<Recovery> plan_recovery(const std::vector<pb::ContainerRecord>& stored,
                                    const std::vector<Evidence>& evidence,
                                    const std::string& boot_id);

/// The devices that a running container keeps from new work beyond what it plainly owns, each with
/// the reason. `stuck` is for one whose processes have survived a kill.
std::map<std::string, std::string> withheld_by(const pb::ContainerRecord& record, bool stuck,
                                               const Inventory& inventory);

/// What was found and, after the last semicolon, what is done about it.
std::string describe(const Recovery& recovery);

}  // namespace berth::core
