#include "native/container/mount_relay.hpp"

#include <poll.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <ranges>
#include <set>
#include <thread>

#include "native/sys/mounts.hpp"

namespace berth::native {
namespace {

/// What is the same for a mount in all namespaces. In a set, a folder comes before those within it.
struct Mount {
  std::string point;
  dev_t device = 0;
  std::string root;

  auto operator<=>(const Mount&) const = default;
};
using Mounts = std::set<Mount>;

Mounts own_mounts() {
  Mounts mounts;
  for (const auto& entry : list_mounts()) mounts.insert({entry.point, entry.device, entry.root});
  return mounts;
}

/// Those of the host's mounts that do not reach a job by themselves, and that it should have.
Mounts unshared_mounts() {
  const auto entries = list_mounts();
  std::set<std::string_view> shared;
  for (const auto& entry : entries) {
    if (entry.shared) shared.insert(entry.id);
  }
  Mounts mounts;
  for (const auto& entry : entries) {
    const auto is_in = [&](const char* folder) {
      return (entry.point + '/').starts_with(join(folder, ""));
    };
    if (!shared.contains(entry.parent) && entry.point != "/" && !is_in(kSharedMemoryFolder) &&
        !is_in(kMessageQueueFolder))
      mounts.insert({entry.point, entry.device, entry.root});
  }
  return mounts;
}

/// Returns none if another mount hides it.
Fd open_mount(const Mount& mount) {
  Fd point = open_plainly(mount.point);
  return device_of(point) == mount.device ? std::move(point) : Fd();
}

void update(const Fd& job, const Fd& host, const Mounts& wanted, const Mounts& gone) {
  const auto enter = [](const Fd& space) { return ::setns(space.get(), CLONE_NEWNS) == 0; };
  if (!enter(job)) return;
  for (const Mount& mount : std::views::reverse(gone)) {
    if (const Fd point = open_mount(mount))
      ::umount2(("/proc/self/fd/" + std::to_string(point.get())).c_str(), MNT_DETACH);
  }
  Mounts present = own_mounts();
  for (const Mount& mount : wanted) {
    if (present.contains(mount) || !enter(host)) continue;
    const Fd copy = copy_mount(open_mount(mount));
    if (enter(job) && attach_mount(copy, open_plainly(mount.point))) present = own_mounts();
  }
  enter(host);
}

}  // namespace

struct MountRelay::Followed {
  std::mutex mutex;
  std::vector<std::weak_ptr<const Fd>> namespaces;
  Fd host;
  Fd host_table = open_mount_table();
  Mounts known = unshared_mounts();  // Only the thread uses it.
};

Expected<MountRelay> MountRelay::start() {
  auto pipe = make_pipe();
  if (!pipe) return tl::unexpected(pipe.error());
  auto host = open_file("/proc/thread-self/ns/mnt", O_RDONLY);
  if (!host) return tl::unexpected(host.error());
  MountRelay relay;
  relay.followed_ = std::make_shared<Followed>();
  relay.followed_->host = std::move(*host);
  relay.waker_ = std::move(pipe->write);
  std::thread(serve, relay.followed_, std::move(pipe->read)).detach();
  return relay;
}

Expected<JobNamespaces> MountRelay::follow(const std::function<Expected<JobNamespaces>()>& make) {
  const std::scoped_lock lock(followed_->mutex);
  auto& namespaces = followed_->namespaces;
  if (namespaces.size() == namespaces.capacity())
    std::erase_if(namespaces, [](const auto& space) { return space.expired(); });
  auto made = make();
  if (made) namespaces.push_back(made->mounts());
  return made;
}

void MountRelay::catch_up() const {
  write_all(waker_.get(), "w");
}

void MountRelay::serve(const std::shared_ptr<Followed>& followed, const Fd& wake_ups) {
  if (::unshare(CLONE_FS) != 0) return;
  while (true) {
    std::array<pollfd, 2> polled{
        {{wake_ups.get(), POLLIN, 0}, {followed->host_table.get(), POLLPRI, 0}}};
    if (::poll(polled.data(), polled.size(), -1) <= 0) continue;
    const bool woken = polled[0].revents != 0;
    if (woken && read_all(wake_ups.get(), 1).value_or("").empty()) return;
    const Mounts before = std::exchange(followed->known, unshared_mounts());
    if (followed->known == before && !woken) continue;
    // A mount whose parent has become shared has left `known`, and is still there.
    Mounts gone;
    std::ranges::set_difference(before, own_mounts(), std::inserter(gone, gone.end()));

    std::unique_lock lock(followed->mutex);
    const auto namespaces = followed->namespaces;
    lock.unlock();
    for (const auto& space : namespaces) {
      if (const auto job = space.lock()) update(*job, followed->host, followed->known, gone);
    }
  }
}

}  // namespace berth::native
