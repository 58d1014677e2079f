#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>

#include "native/container/container_files.hpp"

namespace berth::native {

inline constexpr const char* kSharedMemoryFolder = "/dev/shm";
inline constexpr const char* kMessageQueueFolder = "/dev/mqueue";

/// The mount and IPC namespaces that give one job a /dev/shm, System V objects and POSIX message
/// queues of its own. All other mounts follow the host's. Nothing is mounted on the host, so the
/// kernel frees all that they hold once no process and no descriptor refers to them. Needs root.
class JobNamespaces {
 public:
  static Expected<JobNamespaces> create();

  /// Takes up those of a running job from its process `pid`. Fails unless that has them, since a
  /// job may have made further namespaces of its own.
  static Expected<JobNamespaces> adopt(pid_t pid, const NamespaceIds& ids);

  [[nodiscard]] const std::shared_ptr<const Fd>& mounts() const { return mounts_; }
  [[nodiscard]] const Fd& ipc() const { return ipc_; }
  [[nodiscard]] const NamespaceIds& ids() const { return ids_; }

  /// The bytes in its /dev/shm and its System V segments, which outlast the job's processes.
  [[nodiscard]] std::int64_t bytes_held() const;

  /// Whether they hold nothing and their mounts have not changed, so that another job can have
  /// them.
  [[nodiscard]] bool is_as_new() const;

  /// Closes the descriptors that only `is_as_new` needs. From then on it returns false.
  void rule_out_reuse();

 private:
  Expected<> open_own();

  std::shared_ptr<const Fd> mounts_;
  Fd ipc_;
  Fd folder_;
  Fd queues_;
  Fd mount_table_;
  NamespaceIds ids_;
};

}  // namespace berth::native
