// `berth events`

#include "base/amounts.hpp"
#include "client/include/berth/client.hpp"
#include "tools/berth/jobs/job_names.hpp"
#include "tools/common/json.hpp"
#include "tools/common/names.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

struct EventOptions {
  bool follow = false;
  std::string after = "0";
  bool json = false;
};

std::string json_line(const Event& event) {
  const Json json{{"sequence", event.sequence},
                  {"at", views::time_json(event.at.time_since_epoch().count())},
                  {"kind", to_string(event.kind)},
                  {"group", views::text_or_null(event.group)},
                  {"index", event.index ? Json(*event.index) : Json()},
                  {"attempt", views::value_or_null(event.attempt != 0, event.attempt)},
                  {"node", views::text_or_null(event.node)},
                  {"state", event.state ? Json(to_string(*event.state)) : Json()},
                  {"exit_code", event.exit_code ? Json(*event.exit_code) : Json()},
                  {"reason", event.reason}};
  return views::to_text(json);
}

/// Returns a phrase such as "task 3, attempt 2 on node-1". It is empty for the job itself.
std::string subject_of(const Event& event) {
  if (!event.index) return {};
  if (event.group.empty()) return fmt::format("executor {} on {}", *event.index, event.node);
  return fmt::format(
      "task {}{}{} on {}", event.group == "main" ? "" : event.group + '-', *event.index,
      event.attempt > 1 ? fmt::format(", attempt {}", event.attempt) : "", event.node);
}

std::string text_line(const Event& event) {
  std::vector<std::string> parts{subject_of(event)};
  if (event.state && has_ended(*event.state)) parts.push_back(to_string(*event.state));
  parts.push_back(event.reason);
  std::erase(parts, "");
  const std::string line = fmt::format("{:<5} {}  {:<16}  {}", event.sequence,
                                       local_time(event.at.time_since_epoch().count()),
                                       to_string(event.kind), fmt::join(parts, ": "));
  return printable(trim(line));
}

int print_events(std::uint64_t job, const EventOptions& options) {
  const auto after = parse_count(options.after, UINT64_MAX);
  if (!after) return complain("--after: " + after.error().message, kExitUsage);
  auto events = Client().events(job, *after, options.follow);
  if (!events) return complain(events.error().message);
  while (std::ferror(stdout) == 0) {
    const auto next = events->next();
    if (!next) {
      return complain(fmt::format("{}; --after {} goes on from here", next.error().message,
                                  events->position()));
    }
    const std::optional<Event>& event = *next;
    if (!event) break;
    print((options.json ? json_line(*event) : text_line(*event)) + '\n');
    if (options.follow) std::fflush(stdout);
  }
  return 0;
}

int events(Flags& flags) {
  EventOptions options;
  flags.flag("-f,--follow", options.follow, "Go on until the job ends");
  flags.option("--after", options.after, "N", "Only those after this sequence number");
  flags.flag("--json", options.json, "Print a line of JSON for each");
  return on_job(flags, NameLookup::any_user,
                [&](std::uint64_t job) { return print_events(job, options); });
}

}  // namespace

extern const Command kEventsCommand{"events", "Print what has happened to a job, in order",
                                    "  berth events 12\n  berth events -f --json --after 40 12",
                                    events};

}  // namespace berth::tools
