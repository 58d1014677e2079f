#pragma once

// Tells the repeat of a request from another request with the same key. The hashes are stored, so
// the same request must give the same one in every release. None is 0.

#include <cstdint>

#include "proto/wire.pb.h"

namespace berth::core {

/// It leaves out what a job takes from its submitter's process without being asked to, so that a
/// new process can repeat the request. `request` is changed meanwhile, and left as it was.
std::uint64_t hash_of(pb::Submit& request);

std::uint64_t hash_of(const pb::Feed& request);

}  // namespace berth::core
