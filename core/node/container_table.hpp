#pragma once

#include <map>
#include <memory>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <variant>

#include "core/node/node_actions.hpp"
#include "core/node/preparation.hpp"

namespace berth::core {

/// The phases of a container on its node, each with the data that only it has. A container goes
/// through them in this order, and may skip any but the last.
namespace phase {

/// It was stored before a restart and never started. The scheduler has to send its launch again.
struct AwaitingLaunch {};

/// It was launched while some plugin had yet to say which devices there are, or before the node's
/// first health check had ended.
struct AwaitingDevices {
  pb::Launch launch;
};

/// It holds its share of the node, and its job's prolog has yet to succeed.
struct AwaitingProlog {
  pb::Launch launch;
};

/// Its bitstream is being read, or its devices are being made ready.
struct Preparing {
  Preparation work;
};

/// Its own devices are ready, but one of a peer's, which it may open, is not.
struct AwaitingPeers {
  pb::Launch launch;
};

/// Its cgroup is being made, or the drivers of its shared devices are being given its limits.
struct Limiting {
  pb::Launch launch;
  std::set<std::string> devices;  ///< Their drivers have yet to answer.
  int ticks = 0;
};

/// It has been handed to the machine, and is starting or running.
struct Live {
  std::optional<DeviceRules> rules;           ///< Those that the machine was last given.
  ProbeNode probe;                            ///< What to try if it cannot start.
  std::string start_failure;                  ///< It is set while a probe decides who is at fault.
  std::unique_ptr<StartContainer> postponed;  ///< A start to try again at the next tick.
  int postponements = 0;
  bool stop_ordered = false;
  bool warned_of_memory = false;
  bool stuck = false;  ///< Some of its processes have survived a kill.
};

/// It has a result, but keeps its devices until they are cleaned up and its epilog has run.
struct CleaningUp {};

/// It holds nothing, and is kept until the scheduler has stored its result.
struct Ended {};

}  // namespace phase

/// One attempt at a task, as its node knows it. Its record has a result in the last two phases.
struct Container {
  [[nodiscard]] ContainerId id() const { return id_of(record.assignment()); }

  template <class Phase>
  [[nodiscard]] bool is() const {
    return std::holds_alternative<Phase>(phase);
  }

  /// Returns null if the container is in another phase.
  template <class Phase>
  Phase* as() {
    return std::get_if<Phase>(&phase);
  }

  pb::ContainerRecord record;
  std::variant<phase::AwaitingLaunch, phase::AwaitingDevices, phase::AwaitingProlog,
               phase::Preparing, phase::AwaitingPeers, phase::Limiting, phase::Live,
               phase::CleaningUp, phase::Ended>
      phase;
  std::optional<pb::ContainerProcess> process;
  std::string note;  ///< What the job's owner should know about it now.
  std::string image_digest;
  bool withholds = false;  ///< The node's status names it as the reason for withholding a device.
};

/// A line about the container for the node's log.
std::string about(ContainerId id, const std::string& text);

/// What the scheduler is told of a container.
pb::ContainerReport report_of(const Container& container);

/// A node's containers, and the files that are staged for their jobs.
///
/// Invariant: a job's files are kept for as long as it has a container here, because the scheduler
/// leaves them out of its further launches meanwhile.
class ContainerTable {
 public:
  /// These two return null if there is no such container.
  Container* find(ContainerId id);
  Container* find_live(ContainerId id);

  /// The new container awaits its launch.
  Container& add(pb::ContainerRecord record);
  void erase(ContainerId id);

  /// Keeps the files that a launch has brought, if it has brought any.
  void keep_files(const pb::Launch& launch);

  /// Returns null for a job that has no files.
  [[nodiscard]] std::shared_ptr<const StagedFiles> files_of(JobId job) const;

  /// These give pairs of an id and a container, in the order of the ids.
  auto begin() { return containers_.begin(); }
  auto end() { return containers_.end(); }
  auto of_job(JobId job) {
    return std::ranges::subrange(containers_.lower_bound({.job = job}),
                                 containers_.lower_bound({.job = JobId{number(job) + 1}}));
  }

 private:
  std::map<ContainerId, Container> containers_;
  std::map<JobId, std::shared_ptr<const StagedFiles>> files_;
};

}  // namespace berth::core
