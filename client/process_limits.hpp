#pragma once

#include <sys/resource.h>

#include <cstdint>
#include <initializer_list>
#include <utility>

#include "proto/model.pb.h"

namespace berth::client {

/// Gives the job the soft limits that this process has now.
inline void pass_on_limits(pb::JobSpec& spec) {
  spec.clear_limits();
  for (const auto& [name, resource] : {std::pair{"as", RLIMIT_AS},
                                       {"core", RLIMIT_CORE},
                                       {"cpu", RLIMIT_CPU},
                                       {"data", RLIMIT_DATA},
                                       {"fsize", RLIMIT_FSIZE},
                                       {"nofile", RLIMIT_NOFILE},
                                       {"nproc", RLIMIT_NPROC},
                                       {"stack", RLIMIT_STACK}}) {
    rlimit own{};
    if (::getrlimit(resource, &own) != 0) continue;
    pb::ProcessLimit& limit = *spec.add_limits();
    limit.set_name(name);
    limit.set_soft(own.rlim_cur == RLIM_INFINITY ? UINT64_MAX : own.rlim_cur);
  }
}

}  // namespace berth::client
