#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "core/model/ids.hpp"
#include "core/model/room.hpp"

namespace berth::core {

/// "drained by NAME: REASON"
std::string describe(const pb::DrainOrder& drain);

/// Why the node does not run this user's jobs, if it does not.
Expected<> admits_user(const pb::NodeStatus& node, std::uint32_t uid, const std::string& name = {});

/// What one node has and who holds it. The scheduler picks from it and the node checks the pick
/// against its own, so both count the same way. Only the scheduler's knows of executors: a
/// container draws on its executor where that is known, and otherwise on the node.
///
/// Invariant: every device that a container may open is taken. Where the peer that it belongs to
/// has ended or is yet to come, it is *kept* in that peer's name, and counts like a container.
class Capacity : public Room {
 public:
  using Containers = std::map<ContainerId, pb::Assignment>;
  using Executors = std::map<ExecutorId, pb::Assignment>;

  [[nodiscard]] const Room& room() const { return *this; }

  [[nodiscard]] const Containers& containers() const { return containers_; }
  [[nodiscard]] const Executors& executors() const { return executors_; }
  /// What is kept for absent peers. Each has only its devices, its user and its executor.
  [[nodiscard]] const Containers& kept() const { return kept_; }
  [[nodiscard]] std::vector<const pb::Assignment*> containers_of(JobId job) const;
  /// Whether one of the job's containers here has a peer.
  [[nodiscard]] bool has_peers(JobId job) const { return jobs_with_peers_.contains(job); }
  /// The holder's assignment, or what is kept in its name, or null.
  [[nodiscard]] const pb::Assignment* find(HolderId id) const;

  /// These record facts, so they never refuse. A holder that is added twice counts once.
  void add_container(const pb::Assignment& assignment);
  void add_executor(const pb::Assignment& assignment);
  void remove(ContainerId id);
  void remove(ExecutorId id);

  /// Those that draw on the node itself: the executors, and the containers outside them.
  [[nodiscard]] std::vector<const pb::Assignment*> occupants() const;
  [[nodiscard]] const pb::Assignment* find_occupant(HolderId id) const;

  [[nodiscard]] std::vector<const pb::Assignment*> tasks_in(ExecutorId executor) const;
  [[nodiscard]] Room room_in(ExecutorId executor) const;

  /// Why `assignment` cannot be added, if it cannot.
  [[nodiscard]] Expected<> check(const pb::Assignment& assignment) const;

 private:
  [[nodiscard]] bool is_occupant(const pb::Assignment& assignment) const {
    const auto executor = executor_of(assignment);
    return !executor || !executors_.contains(*executor);
  }

  void keep_for_peers(JobId job);
  [[nodiscard]] Expected<> check_devices(const pb::Assignment& wanted, bool is_peer) const;

  Containers containers_;
  Containers kept_;
  Executors executors_;
  std::set<JobId> jobs_with_peers_;
};

}  // namespace berth::core
