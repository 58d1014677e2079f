#include "native/container/job_namespaces.hpp"

#include <fmt/format.h>
#include <sched.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <array>
#include <optional>

#include "native/sys/mounts.hpp"

namespace berth::native {
namespace {

/// A new IPC namespace has the kernel's defaults for these, whatever the operator has set.
constexpr auto kIpcSettings = std::to_array<const char*>(
    {"kernel/msgmax", "kernel/msgmnb", "kernel/msgmni", "kernel/sem", "kernel/shmall",
     "kernel/shmmax", "kernel/shmmni", "kernel/shm_rmid_forced", "fs/mqueue/msg_default",
     "fs/mqueue/msg_max", "fs/mqueue/msgsize_default", "fs/mqueue/msgsize_max",
     "fs/mqueue/queues_max"});

struct stat status_of(const Fd& file) {
  struct stat info {};
  ::fstat(file.get(), &info);
  return info;
}

Fd open_namespace(const std::string& process, const char* kind) {
  return open_file(fmt::format("/proc/{}/ns/{}", process, kind), O_RDONLY).value_or(Fd());
}

Expected<> unshare_ipc() {
  std::map<std::string, std::string> settings;
  for (const char* name : kIpcSettings) {
    const std::string path = join("/proc/sys", name);
    if (auto value = read_file(path)) settings[path] = std::move(*value);
  }
  if (::unshare(CLONE_NEWIPC) != 0) return cannot("make", "an IPC namespace");
  for (const auto& [path, value] : settings) write_setting(path, value);
  return {};
}

/// The copies receive the host's later mounts and pass them on to images, but send none back.
Expected<> unshare_mounts() {
  if (::unshare(CLONE_NEWNS) != 0) return cannot("make", "a mount namespace");
  for (const unsigned long propagation : {MS_SLAVE, MS_SHARED}) {
    if (::mount(nullptr, "/", nullptr, MS_REC | propagation, nullptr) != 0)
      return cannot("change the propagation of", "the mounts");
  }
  // The host's queues would otherwise be reached through their files. Most hosts have this folder.
  ::mount("mqueue", kMessageQueueFolder, "mqueue", MS_NOSUID | MS_NODEV | MS_NOEXEC, nullptr);
  return {};
}

/// It has the size of the host's, and allows programs only if that does.
Expected<> mount_shared_memory() {
  struct statvfs host {};
  ::statvfs(kSharedMemoryFolder, &host);
  const auto options = fmt::format("mode=1777,size={}", host.f_blocks * host.f_frsize);
  const unsigned long flags =
      MS_NOSUID | MS_NODEV | ((host.f_flag & ST_NOEXEC) != 0 ? MS_NOEXEC : 0);
  if (::mount("shm", kSharedMemoryFolder, "tmpfs", flags, options.c_str()) != 0)
    return cannot("mount", kSharedMemoryFolder);
  return {};
}

struct SystemV {
  std::int64_t objects = 0;
  std::int64_t bytes = 0;
};

std::optional<SystemV> look_into(const Fd& ipc) {
  static const Fd home = open_namespace("self", "ipc");
  if (!home || ::setns(ipc.get(), CLONE_NEWIPC) != 0) return std::nullopt;
  shm_info segments{};
  msginfo queues{};
  seminfo semaphores{};
  ::shmctl(0, SHM_INFO, reinterpret_cast<shmid_ds*>(&segments));
  ::msgctl(0, MSG_INFO, reinterpret_cast<msqid_ds*>(&queues));
  ::semctl(0, 0, SEM_INFO, &semaphores);
  ::setns(home.get(), CLONE_NEWIPC);
  return SystemV{segments.used_ids + queues.msgpool + semaphores.semusz,
                 (static_cast<std::int64_t>(segments.shm_rss) * ::getpagesize()) + queues.msgtql};
}

}  // namespace

/// Takes hold of the calling thread's namespaces.
Expected<> JobNamespaces::open_own() {
  mounts_ = std::make_shared<const Fd>(open_namespace("thread-self", "mnt"));
  ipc_ = open_namespace("thread-self", "ipc");
  folder_ = open_file(kSharedMemoryFolder, O_RDONLY | O_DIRECTORY).value_or(Fd());
  if (!*mounts_ || !ipc_ || !folder_) return cannot("open", "the job's namespaces");
  ids_ = {status_of(*mounts_).st_ino, status_of(ipc_).st_ino, status_of(folder_).st_dev};
  // Entering a mount namespace leaves a chroot.
  const ino_t root = status_of(open_file("/", O_PATH).value_or(Fd())).st_ino;
  if (::setns(mounts_->get(), CLONE_NEWNS) != 0) return cannot("enter", "a mount namespace");
  if (status_of(open_file("/", O_PATH).value_or(Fd())).st_ino != root)
    return fail("the node manager runs in a chroot");
  return {};
}

Expected<JobNamespaces> JobNamespaces::create() {
  JobNamespaces made;
  const auto make = [&] {
    return unshare_ipc()
        .and_then(unshare_mounts)
        .and_then(mount_shared_memory)
        .and_then([&] { return made.open_own(); })
        .map([&] {
          made.queues_ = open_message_queues();
          made.mount_table_ = open_mount_table();
        });
  };
  return with_own_namespaces(make).map([&] { return std::move(made); });
}

Expected<JobNamespaces> JobNamespaces::adopt(pid_t pid, const NamespaceIds& ids) {
  const Fd ipc = open_namespace(std::to_string(pid), "ipc");
  const Fd mounts = open_namespace(std::to_string(pid), "mnt");
  JobNamespaces found;
  const auto take_up = [&]() -> Expected<> {
    const Fd host = open_namespace("thread-self", "mnt");
    if (status_of(ipc).st_ino != ids.ipc || ::setns(ipc.get(), CLONE_NEWIPC) != 0 ||
        ::setns(mounts.get(), CLONE_NEWNS) != 0)
      return fail("the process is not in the job's namespaces");
    const Fd memory = copy_mount(open_plainly(kSharedMemoryFolder));
    if (device_of(memory) != ids.device) return fail("the process has another /dev/shm");
    if (status_of(mounts).st_ino == ids.mounts && !has_own_users(mounts)) return found.open_own();
    // A task in an image has mounts of the user's making, so only its /dev/shm is taken.
    if (::setns(host.get(), CLONE_NEWNS) != 0) return cannot("enter", "the host's mounts");
    return unshare_mounts()
        .and_then([&] { return attach_mount(memory, open_plainly(kSharedMemoryFolder)); })
        .and_then([&] { return found.open_own(); });
  };
  return with_own_namespaces(take_up).map([&] { return std::move(found); });
}

std::int64_t JobNamespaces::bytes_held() const {
  struct statvfs files {};
  ::fstatvfs(folder_.get(), &files);
  return static_cast<std::int64_t>((files.f_blocks - files.f_bfree) * files.f_frsize) +
         look_into(ipc_).value_or(SystemV()).bytes;
}

bool JobNamespaces::is_as_new() const {
  // The count of files includes those that are deleted and still open.
  struct statvfs files {};
  if (!queues_ || !mount_table_ || has_changed(mount_table_) ||
      ::fstatvfs(folder_.get(), &files) != 0 || files.f_files - files.f_ffree != 1 ||
      (status_of(folder_).st_mode & ALLPERMS) != (S_ISVTX | ACCESSPERMS))
    return false;
  const auto system_v = look_into(ipc_);
  return system_v && system_v->objects == 0 && list_folder(".", false, queues_.get()).empty();
}

void JobNamespaces::rule_out_reuse() {
  queues_ = Fd();
  mount_table_ = Fd();
}

}  // namespace berth::native
