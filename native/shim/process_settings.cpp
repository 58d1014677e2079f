#include "native/shim/process_settings.hpp"

#include <linux/ioprio.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>

#include "native/sys/files.hpp"

namespace berth::native {
namespace {

struct Limit {
  const char* name;
  decltype(RLIMIT_AS) resource;
  rlim_t soft = RLIM_INFINITY;
  rlim_t hard = RLIM_INFINITY;  ///< At least. 0: it depends on the host, and stays as it is.
};

/// As systemd sets them, but with room for the descriptors of a data loader. RDMA needs
/// unlimited locked memory.
constexpr auto kLimits = std::to_array<Limit>({{"as", RLIMIT_AS},
                                               {"core", RLIMIT_CORE, 0},
                                               {"cpu", RLIMIT_CPU},
                                               {"data", RLIMIT_DATA},
                                               {"fsize", RLIMIT_FSIZE},
                                               {"memlock", RLIMIT_MEMLOCK},
                                               {"nofile", RLIMIT_NOFILE, 65'536, 524'288},
                                               {"nproc", RLIMIT_NPROC, RLIM_INFINITY, 0},
                                               {"stack", RLIMIT_STACK, 8U << 20U}});

}  // namespace

void reset_process_settings(bool has_reserved_memory) {
  const sched_param ordinary{};
  ::sched_setscheduler(0, SCHED_OTHER, &ordinary);
  ::setpriority(PRIO_PROCESS, 0, 0);
  ::syscall(SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_CLASS_NONE);
  write_setting("/proc/self/oom_score_adj", has_reserved_memory ? "0" : "1000");
  for (const Limit& limit : kLimits) {
    rlimit now{};
    if (::getrlimit(limit.resource, &now) != 0 || now.rlim_max >= limit.hard) continue;
    now.rlim_max = limit.hard;
    ::setrlimit(limit.resource, &now);
  }
}

void limit_user_processes(std::int64_t most) {
  rlimit now{};
  if (::getrlimit(RLIMIT_NPROC, &now) != 0) return;
  now.rlim_cur = now.rlim_max = std::min(now.rlim_max, static_cast<rlim_t>(most));
  ::setrlimit(RLIMIT_NPROC, &now);
}

void set_soft_limits(const std::map<std::string, std::uint64_t>& limits) {
  for (const Limit& limit : kLimits) {
    rlimit now{};
    if (::getrlimit(limit.resource, &now) != 0) continue;
    const auto given = limits.find(limit.name);
    now.rlim_cur = std::min(now.rlim_max, given == limits.end() ? limit.soft : given->second);
    ::setrlimit(limit.resource, &now);
  }
}

}  // namespace berth::native
