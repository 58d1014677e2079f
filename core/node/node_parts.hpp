#pragma once

#include <utility>

#include "core/node/drained_cards.hpp"
#include "core/node/endings.hpp"
#include "core/node/health_check.hpp"
#include "core/node/job_scripts.hpp"
#include "core/node/memory_watch.hpp"
#include "core/node/node_state.hpp"
#include "core/node/reporter.hpp"
#include "core/node/start_failures.hpp"
#include "core/node/starts.hpp"

namespace berth::core {

/// The classes that make up a node. Each is given only classes that are listed before it.
struct NodeParts {
  explicit NodeParts(NodeState initial) : state(std::move(initial)) {}
  NodeParts(const NodeParts&) = delete;
  NodeParts& operator=(const NodeParts&) = delete;

  NodeState state;
  Reporter reporter{state};
  DrainedCards drained{state};
  HealthCheck health{state, reporter};
  JobScripts scripts{state, reporter};
  MemoryWatch memory{state, reporter};
  Endings endings{state, reporter, drained, scripts};
  Starts starts{state, reporter, scripts, memory, endings};
  StartFailures failures{state, reporter, drained, endings};
};

}  // namespace berth::core
