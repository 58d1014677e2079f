// `berth queues` and `berth usage`.

#include <set>

#include "base/amounts.hpp"
#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/views/sharing.hpp"
#include "tools/berth/command_line/flags.hpp"
#include "tools/common/json.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

using Row = pb::QueueView::Row;

std::string quantity_text(const Row& row, std::int64_t amount) {
  if (row.has_unit()) return format_quantity(amount, row.unit());
  return row.resource() == "memory" ? format_size(std::min(amount, kMaxBytes))
                                    : format_amount(amount);
}

std::string queues_text(const pb::QueueList& queues) {
  Table table({"QUEUE", "JOBS", "HOLDS", "GUARANTEE", "CEILING", "USER LIMIT", "WEIGHT", "NOTE"});
  for (const auto& queue : queues.queues()) {
    std::vector<std::string> cells{queue.name(), std::to_string(queue.jobs()), "", "", "", ""};
    for (const Row& row : queue.rows()) {
      auto cell = cells.begin() + 2;
      for (const auto& [key, amount] : views::columns_of(row)) {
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

std::string usage_text(const views::Hours& hours) {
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

int list_queues(bool json) {
  const auto queues = Client().protocol().list_queues();
  if (!queues) return complain(queues.error().message);
  json ? print_json(views::queues_json(*queues)) : print(queues_text(*queues));
  return 0;
}

int list_usage(const std::string& by, bool json) {
  const auto usage = Client().protocol().list_usage();
  if (!usage) return complain(usage.error().message);
  const auto hours = views::hours_of(*usage, by);
  json ? print_json(views::usage_json(hours)) : print(usage_text(hours));
  return 0;
}

int queues(Flags& flags) {
  bool json = false;
  flags.json(json);
  return flags.then([&] { return list_queues(json); });
}

int usage(Flags& flags) {
  std::string by;
  bool json = false;
  flags.option("--by", by, "WHAT", "Add up by user or by queue").one_of({"user", "queue"});
  flags.json(json);
  return flags.then([&] { return list_usage(by, json); });
}

}  // namespace

extern const Command kQueuesCommand{
    "queues", "List the queues: what they hold, and what they are entitled to", "  berth queues",
    queues};

extern const Command kUsageCommand{"usage", "List the device-hours of each user and queue",
                                   "  berth usage\n  berth usage --by user --json", usage};

}  // namespace berth::tools
