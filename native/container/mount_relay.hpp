#pragma once

#include <functional>
#include <memory>

#include "native/container/job_namespaces.hpp"

namespace berth::native {

/// Repeats the host's mounts and unmounts in the jobs' namespaces where the kernel does not. The
/// kernel does so within shared mounts, which under systemd are all.
///
/// It works on a thread of its own, since the way to a mount may lead through a dead file server.
class MountRelay {
 public:
  static Expected<MountRelay> start();

  /// Keeps the namespaces that `make` returns up to date for as long as they last. It misses no
  /// mount that appears during `make`.
  Expected<JobNamespaces> follow(const std::function<Expected<JobNamespaces>()>& make);

  /// Brings them all up to date now, as is needed after a time with no node manager.
  void catch_up() const;

 private:
  struct Followed;
  static void serve(const std::shared_ptr<Followed>& followed, const Fd& wake_ups);

  std::shared_ptr<Followed> followed_;
  Fd waker_;  // The thread ends when this is closed.
};

}  // namespace berth::native
