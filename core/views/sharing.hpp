#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/views/json.hpp"
#include "core/views/viewer.hpp"
#include "proto/wire.pb.h"

namespace berth::views {

struct QueueColumn {
  const char* key;
  std::optional<std::int64_t> amount;
};

/// What is held, and then the guarantee, the ceiling and the limit for each user.
std::vector<QueueColumn> columns_of(const pb::QueueView::Row& row);

/// In whole CPUs and devices, in bytes for memory, and in a counted resource's own unit.
Json quantity_json(const pb::QueueView::Row& row, std::int64_t amount);

Json queues_json(const pb::QueueList& queues);

/// By user and queue, and then by resource.
using Hours = std::map<std::pair<std::string, std::string>, std::map<std::string, double>>;

/// `by` is "user", "queue", or empty for both.
Hours hours_of(const pb::UsageList& usage, const std::string& by);
Json usage_json(const Hours& hours);

/// As listings have it, with its id in place of its digest.
Json token_json(const pb::Token& token, const Viewer& viewer);
Json tokens_json(const pb::TokenList& tokens, const Viewer& viewer);

}  // namespace berth::views
