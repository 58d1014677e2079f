#pragma once

// What recover-inspect concludes from a state folder. The caller reads the store, the containers'
// folders and the kernel, and these functions only judge what it has found.

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/node/inventory.hpp"
#include "core/node/recovery.hpp"

namespace berth::core {

/// The time for which one container or executor owns its devices, now or in the past.
struct Ownership {
  std::string node;
  pb::Assignment assignment;
  std::int64_t since = 0;
  std::int64_t until = 0;  ///< It is 0 while the ownership lasts.
  // On a node, these say in a word or two what each source knows of the container.
  std::string store;
  std::string folder;
  std::string kernel;
};

/// Something that is not as it should be.
struct Problem {
  std::string code;     ///< A fixed word for the kind of problem, which scripts can test.
  std::string subject;  ///< A container, a device, a node or "store".
  std::string found;
  std::string next;  ///< What the next start does about it, or what to do.
};

struct Inspection {
  std::vector<Ownership> owners;
  std::vector<Problem> problems;
};

/// A process that has a device open.
struct Holder {
  int pid = 0;
  std::string program;
  DeviceNumber number;
  std::optional<ContainerId> container;  ///< The container in whose cgroup it is, if any.
};

/// What the running kernel says, beyond the evidence on each container.
struct KernelView {
  std::string boot_id;
  /// How the device rules in force differ from the expected ones, where they do.
  std::map<ContainerId, std::string> rule_faults;
  /// Each stored device path that exists now, with its number unless it is a plain file.
  std::map<std::string, std::optional<DeviceNumber>> device_files;
  std::vector<Holder> holders;
  std::set<ContainerId> stuck;  ///< Their processes have been killed, and are still there.
};

/// The devices as the node in `records` last knew them.
Inventory stored_inventory(std::span<const pb::Record> records);

/// The rules that the node in `records` gives each stored container that has not ended.
std::map<ContainerId, DeviceRules> expected_rules(std::span<const pb::Record> records);

/// Lists a node's owners and problems. `kernel` is null when the folder is a copy from another
/// machine, where nothing can tell whether its containers are alive.
Inspection inspect_node(std::span<const pb::Record> records, const std::vector<Evidence>& evidence,
                        const KernelView* kernel);

/// Lists the open attempts and the executors, and the records that contradict each other.
Inspection inspect_scheduler(std::span<const pb::Record> records);

/// Every attempt that a scheduler's store remembers, oldest first.
std::vector<Ownership> ownership_history(std::span<const pb::Record> records);

/// Lists the points on which a node's store and the scheduler's disagree.
std::vector<Problem> compare_stores(std::span<const pb::Record> scheduler,
                                    std::span<const pb::Record> node);

/// The first record of a kind, or an empty one.
inline const pb::Record& first_of(std::span<const pb::Record> records, pb::Record::KindCase kind) {
  for (const auto& record : records) {
    if (record.kind_case() == kind) return record;
  }
  return pb::Record::default_instance();
}

}  // namespace berth::core
