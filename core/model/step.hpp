#pragma once

// What a state machine hands to whoever runs it: a daemon's actor, a test or a simulator.

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "base/amounts.hpp"
#include "core/model/ids.hpp"
#include "core/model/remedy.hpp"
#include "proto/records.pb.h"
#include "proto/wire.pb.h"

namespace berth::core {

struct Now {
  std::int64_t wall_ms = 0;  ///< Since 1970. Recorded; only estimates and usage are made from it.
  Duration uptime{0};        ///< Of this process. Drives every deadline.
};

struct Write {
  pb::Record record;
  bool erase = false;  ///< Remove the record with this one's key.
};

using Writes = std::vector<Write>;

/// Appends a write and returns its record to fill in.
inline pb::Record& put(Writes& writes) {
  return writes.emplace_back().record;
}

inline pb::Record& erase(Writes& writes) {
  return writes.emplace_back(Write{.erase = true}).record;
}

/// The outcome of events. Actions may be carried out only once these writes and all earlier ones
/// are synced, and only in order.
template <class Action>
struct Step {
  Writes writes;
  std::vector<Action> actions;
};

struct Send {
  ConnectionId connection{};
  pb::Envelope envelope;
};

struct Close {
  ConnectionId connection{};
};

struct Log {
  bool warning = false;
  std::string text;
  Remedy remedy = Remedy::none;
};

/// The attempt that a request for output, files, input or an Exec is about.
inline const pb::ContainerRef& container_of(const pb::Envelope& request) {
  if (request.has_exec()) return request.exec().container();
  if (request.has_read_files()) return request.read_files().container();
  return request.has_send_input() ? request.send_input().container()
                                  : request.read_output().container();
}

inline pb::Envelope failure(pb::Failure::Code code, std::string message) {
  pb::Envelope envelope;
  envelope.mutable_failure()->set_code(code);
  envelope.mutable_failure()->set_message(std::move(message));
  return envelope;
}

}  // namespace berth::core
