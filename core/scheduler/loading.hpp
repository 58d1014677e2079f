#pragma once

#include <span>

#include "core/scheduler/scheduler.hpp"

namespace berth::core {

/// Builds the scheduler's memory from its store; see `Scheduler::load`.
Expected<> load_records(SchedulerParts& parts, std::span<const pb::Record> records,
                        const Scheduler::Describe& describe);

}  // namespace berth::core
