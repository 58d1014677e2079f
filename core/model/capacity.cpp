#include "core/model/capacity.hpp"

#include <algorithm>
#include <set>

#include "base/amounts.hpp"
#include "core/model/users.hpp"

namespace berth::core {
namespace {

const pb::Assignment* find_in(const auto& holders, const auto& key) {
  const auto found = holders.find(key);
  return found == holders.end() ? nullptr : &found->second;
}

std::vector<const pb::Assignment*> of_job(const Capacity::Containers& containers, JobId job) {
  std::vector<const pb::Assignment*> found;
  for (auto next = containers.lower_bound({job});
       next != containers.end() && next->first.job == job; ++next)
    found.push_back(&next->second);
  return found;
}

/// `holder` may be null.
std::int64_t share_of(const pb::Assignment* holder, const std::string& device) {
  if (holder == nullptr) return 0;
  const auto found = std::ranges::find(holder->devices(), device, &pb::DeviceShare::id);
  return found == holder->devices().end() ? 0 : found->share();
}

}  // namespace

std::string describe(const pb::DrainOrder& drain) {
  return fmt::format("drained by {}{}{}", drain.by(), drain.reason().empty() ? "" : ": ",
                     drain.reason());
}

Expected<> admits_user(const pb::NodeStatus& node, std::uint32_t uid, const std::string& name) {
  if (node.remote() && name.empty()) {
    return fail("uid {} has no account, and a node on another host knows users only by name", uid);
  }
  const bool by_name = node.remote() || uid == kNoUid;
  if (node.has_only_uid() && (by_name ? node.only_user() != name : node.only_uid() != uid)) {
    return fail("the node manager is not root, so it runs only the jobs of its own user (uid {})",
                node.only_uid());
  }
  if ((uid == 0 || name == "root") && !node.allow_root_jobs()) {
    return fail(
        "jobs as root are refused; submit as another user, or set allow_root_jobs in the "
        "node's configuration");
  }
  return {};
}

const pb::Assignment* Capacity::find(HolderId id) const {
  if (const auto container = id.container()) {
    const pb::Assignment* present = find_in(containers_, *container);
    return present != nullptr ? present : find_in(kept_, *container);
  }
  const auto executor = id.executor();
  return executor ? find_in(executors_, *executor) : nullptr;
}

std::vector<const pb::Assignment*> Capacity::containers_of(JobId job) const {
  return of_job(containers_, job);
}

void Capacity::add_container(const pb::Assignment& assignment) {
  const ContainerId id = id_of(assignment);
  if (!containers_.emplace(id, assignment).second) return;
  if (is_occupant(assignment)) take(assignment);
  if (!assignment.peers().empty() || has_peers(id.job)) keep_for_peers(id.job);
}

/// A peer that is present may still lack a device, as when a restored scheduler has given it
/// others.
void Capacity::keep_for_peers(JobId job) {
  for (const pb::Assignment* kept : of_job(kept_, job)) {
    if (is_occupant(*kept)) give(*kept);
    kept_.erase(id_of(*kept));
  }
  jobs_with_peers_.erase(job);
  for (const pb::Assignment* container : containers_of(job)) {
    for (const pb::Assignment& peer : container->peers()) {
      jobs_with_peers_.insert(job);
      const ContainerId id = id_of(peer);
      for (const auto& device : peer.devices()) {
        if (share_of(find_in(containers_, id), device.id()) > 0 ||
            share_of(find_in(kept_, id), device.id()) > 0)
          continue;
        pb::Assignment& kept = kept_[id];
        *kept.mutable_container() = peer.container();
        *kept.mutable_user() = container->user();
        if (peer.has_executor()) *kept.mutable_executor() = peer.executor();
        *kept.add_devices() = device;
      }
    }
  }
  for (const pb::Assignment* kept : of_job(kept_, job)) {
    if (is_occupant(*kept)) take(*kept);
  }
}

void Capacity::add_executor(const pb::Assignment& assignment) {
  const ExecutorId id = executor_id_of(assignment);
  if (!executors_.emplace(id, assignment).second) return;
  take(assignment);
  for (const auto* task : tasks_in(id)) give(*task);
}

void Capacity::remove(ContainerId id) {
  const auto entry = containers_.extract(id);
  if (!entry) return;
  if (is_occupant(entry.mapped())) give(entry.mapped());
  if (has_peers(id.job)) keep_for_peers(id.job);
}

void Capacity::remove(ExecutorId id) {
  const auto entry = executors_.extract(id);
  if (!entry) return;
  give(entry.mapped());
  for (const auto* task : tasks_in(id)) take(*task);
}

std::vector<const pb::Assignment*> Capacity::occupants() const {
  std::vector<const pb::Assignment*> found;
  found.reserve(executors_.size() + containers_.size());
  for (const auto& [id, assignment] : executors_) found.push_back(&assignment);
  for (const Containers* holders : {&containers_, &kept_}) {
    for (const auto& [id, assignment] : *holders) {
      if (is_occupant(assignment)) found.push_back(&assignment);
    }
  }
  return found;
}

const pb::Assignment* Capacity::find_occupant(HolderId id) const {
  const pb::Assignment* found = find(id);
  return found != nullptr && is_occupant(*found) ? found : nullptr;
}

std::vector<const pb::Assignment*> Capacity::tasks_in(ExecutorId executor) const {
  std::vector<const pb::Assignment*> found = containers_of(executor.job);
  std::ranges::copy(of_job(kept_, executor.job), std::back_inserter(found));
  std::erase_if(found, [&](const pb::Assignment* task) { return executor_of(*task) != executor; });
  return found;
}

Room Capacity::room_in(ExecutorId executor) const {
  Room room = inside(executors_.at(executor));
  for (const auto* task : tasks_in(executor)) room.take(*task);
  return room;
}

Expected<> Capacity::check(const pb::Assignment& assignment) const {
  const auto& user = assignment.user();
  if (auto admitted = admits_user(status(), user.uid(), user.name()); !admitted) return admitted;
  if (status().disk_full()) return fail("its disk is full");
  if (!status().fault().empty()) return fail("it is out of service: {}", status().fault());
  if (assignment.cpu() > free_cpu()) return fail("not enough cpu is free");
  if (assignment.memory_bytes() > std::max<std::int64_t>(0, free_memory())) {
    return fail("not enough memory is free");
  }
  Expected<> fits = check_devices(assignment, false);
  for (const auto& peer : assignment.peers())
    fits = fits.and_then([&] { return check_devices(peer, true); });
  return fits;
}

/// What is already taken in the name of `wanted` need not be free.
Expected<> Capacity::check_devices(const pb::Assignment& wanted, bool is_peer) const {
  const pb::Assignment* present = is_peer ? find_in(containers_, id_of(wanted)) : nullptr;
  const pb::Assignment* kept = find_in(kept_, id_of(wanted));
  std::set<std::string_view> seen;
  for (const auto& share : wanted.devices()) {
    const auto device = std::ranges::find(status().devices(), share.id(), &pb::Device::id);
    if (device == status().devices().end()) return fail("there is no device {}", share.id());
    if (!device->healthy()) return fail("{} is unhealthy: {}", share.id(), device->reason());
    if (!is_usable(*device)) return fail("{} is withheld: {}", share.id(), device->withheld());
    if (share.share() < kWhole && device->whole_only())
      return fail("{} admits one process at a time, so it is not shared", share.id());
    const std::int64_t taken = share_of(present, share.id()) + share_of(kept, share.id());
    if (share.share() <= 0 || share.share() - taken > free_share(*device) ||
        !seen.insert(share.id()).second) {
      return fail("{} is already in use", share.id());
    }
  }
  return {};
}

}  // namespace berth::core
