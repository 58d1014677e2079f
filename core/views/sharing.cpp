#include "core/views/sharing.hpp"

namespace berth::views {
namespace {

using Row = pb::QueueView::Row;

constexpr double kSecondsPerHour = 3600;

}  // namespace

std::vector<QueueColumn> columns_of(const Row& row) {
  const auto only_if = [](bool has, std::int64_t amount) {
    return has ? std::optional(amount) : std::nullopt;
  };
  return {{"held", row.held()},
          {"guarantee", only_if(row.has_guarantee(), row.guarantee())},
          {"ceiling", only_if(row.has_ceiling(), row.ceiling())},
          {"user_limit", only_if(row.has_user_limit(), row.user_limit())}};
}

Json quantity_json(const Row& row, std::int64_t amount) {
  return row.has_unit() || row.resource() == "memory" ? Json(amount) : amount_json(amount);
}

Json queues_json(const pb::QueueList& queues) {
  Json list = Json::array();
  for (const auto& queue : queues.queues()) {
    Json json{{"name", queue.name()},
              {"configured", queue.configured()},
              {"open", queue.open_to_caller()},
              {"jobs", queue.jobs()},
              {"weight", queue.weight()}};
    for (const auto& [key, amount] : columns_of({})) json[key] = Json::object();
    for (const Row& row : queue.rows()) {
      for (const auto& [key, amount] : columns_of(row)) {
        if (amount) json[key][row.resource()] = quantity_json(row, *amount);
      }
    }
    list.push_back(std::move(json));
  }
  return list;
}

Hours hours_of(const pb::UsageList& usage, const std::string& by) {
  Hours hours;
  for (const auto& entry : usage.entries()) {
    auto& sums = hours[{by == "queue" ? "" : entry.user(), by == "user" ? "" : entry.queue()}];
    for (const auto& [kind, seconds] : entry.seconds()) sums[kind] += seconds / kSecondsPerHour;
  }
  return hours;
}

Json usage_json(const Hours& hours) {
  Json list = Json::array();
  for (const auto& [who, used] : hours)
    list.push_back(
        {{"user", text_or_null(who.first)}, {"queue", text_or_null(who.second)}, {"hours", used}});
  return list;
}

Json token_json(const pb::Token& token, const Viewer& viewer) {
  return {{"id", token.digest()},
          {"name", token.name()},
          {"user", viewer.name_of(token.user())},
          {"admin", token.admin()},
          {"created_at", time_json(token.created_at())},
          {"expires_at", time_json(token.expires_at())}};
}

Json tokens_json(const pb::TokenList& tokens, const Viewer& viewer) {
  Json list = Json::array();
  for (const auto& token : tokens.tokens()) list.push_back(token_json(token, viewer));
  return list;
}

}  // namespace berth::views
