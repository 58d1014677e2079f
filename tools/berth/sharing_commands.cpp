// `berth queues` and `berth usage`.

#include <set>

#include "client/client.hpp"
#include "core/amounts.hpp"
#include "tools/berth/commands.hpp"
#include "tools/common/json.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

using Row = pb::QueueView::Row;

constexpr double kSecondsPerHour = 3600;

struct Column {
  const char* key;
  std::optional<std::int64_t> amount;
};

std::vector<Column> columns_of(const Row& row) {
  const auto only_if = [](bool has, std::int64_t amount) {
    return has ? std::optional(amount) : std::nullopt;
  };
  return {{"held", row.held()},
          {"guarantee", only_if(row.has_guarantee(), row.guarantee())},
          {"ceiling", only_if(row.has_ceiling(), row.ceiling())},
          {"user_limit", only_if(row.has_user_limit(), row.user_limit())}};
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
        if (amount)
          json[key][row.resource()] =
              row.has_unit() || row.resource() == "memory" ? Json(*amount) : amount_json(*amount);
      }
    }
    list.push_back(std::move(json));
  }
  return list;
}

std::string quantity_text(const Row& row, std::int64_t amount) {
  if (row.has_unit()) return core::format_quantity(amount, row.unit());
  return row.resource() == "memory" ? core::format_size(std::min(amount, core::kMaxBytes))
                                    : core::format_amount(amount);
}

std::string queues_text(const pb::QueueList& queues) {
  Table table({"QUEUE", "JOBS", "HOLDS", "GUARANTEE", "CEILING", "USER LIMIT", "WEIGHT", "NOTE"});
  for (const auto& queue : queues.queues()) {
    std::vector<std::string> cells{queue.name(), std::to_string(queue.jobs()), "", "", "", ""};
    for (const Row& row : queue.rows()) {
      auto cell = cells.begin() + 2;
      for (const auto& [key, amount] : columns_of(row)) {
        if (amount && (*amount > 0 || cell != cells.begin() + 2)) {
          *cell += fmt::format("{}{} {}", cell->empty() ? "" : ", ", quantity_text(row, *amount),
                               row.resource());
        }
        ++cell;
      }
    }
    cells.push_back(queue.weight() == 1 ? "" : std::to_string(queue.weight()));
    const char* closed = queue.configured() ? "not open to you" : "no longer configured";
    cells.emplace_back(queue.open_to_caller() ? "" : closed);
    table.add(std::move(cells));
  }
  return table.render();
}

/// By user and queue, and then by resource.
using Hours = std::map<std::pair<std::string, std::string>, std::map<std::string, double>>;

std::string usage_text(const Hours& hours) {
  if (hours.empty()) return "Nothing has run yet.\n";
  std::set<std::string> kinds;
  for (const auto& [who, used] : hours) {
    for (const auto& [kind, amount] : used) kinds.insert(kind);
  }
  std::vector<std::string> headings{"USER", "QUEUE"};
  for (std::string heading : kinds) {
    std::ranges::transform(heading, heading.begin(), ::toupper);
    headings.push_back(heading + " HOURS");
  }
  Table table(std::move(headings));
  for (const auto& [who, used] : hours) {
    std::vector<std::string> cells{who.first, who.second};
    for (const auto& kind : kinds) {
      const double amount = used.contains(kind) ? used.at(kind) : 0;
      cells.push_back(amount == 0 ? "" : fmt::format("{:.{}f}", amount, amount < 1 ? 4 : 1));
    }
    table.add(std::move(cells));
  }
  return table.render();
}

}  // namespace

int list_queues(bool json) {
  const auto queues = client::Client(client::find_scheduler()).list_queues();
  if (!queues) return complain(queues.error().message);
  json ? print_json(queues_json(*queues)) : print(queues_text(*queues));
  return 0;
}

int list_usage(const std::string& by, bool json) {
  const auto usage = client::Client(client::find_scheduler()).list_usage();
  if (!usage) return complain(usage.error().message);
  Hours hours;
  for (const auto& entry : usage->entries()) {
    auto& sums = hours[{by == "queue" ? "" : entry.user(), by == "user" ? "" : entry.queue()}];
    for (const auto& [kind, seconds] : entry.seconds()) sums[kind] += seconds / kSecondsPerHour;
  }
  if (!json) {
    print(usage_text(hours));
    return 0;
  }
  Json list = Json::array();
  for (const auto& [who, used] : hours)
    list.push_back(
        {{"user", text_or_null(who.first)}, {"queue", text_or_null(who.second)}, {"hours", used}});
  print_json(list);
  return 0;
}

}  // namespace berth::tools
