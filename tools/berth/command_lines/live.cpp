#include "tools/berth/command_lines.hpp"
#include "tools/berth/live_commands.hpp"

namespace berth::tools {
namespace {

int events(Flags& flags) {
  EventOptions options;
  flags.flag("-f,--follow", options.follow, "Go on until the job ends");
  flags.option("--after", options.after, "N", "Only those after this sequence number");
  flags.flag("--json", options.json, "Print a line of JSON for each");
  return on_job(flags, Whose::anyones,
                [&](std::uint64_t job) { return print_events(job, options); });
}

int top(Flags& flags) {
  return flags.then(show_top);
}

}  // namespace

std::vector<Command> live_commands() {
  return {
      {"events", "Print what has happened to a job, in order",
       "  berth events 12\n  berth events -f --json --after 40 12", events},
      {"top", "Watch the devices and the queue",
       "  berth top\n  berth top | cat    (one frame)\n\n"
       "Keys: q quits, d switches between devices and nodes, n and p turn the page.\n"
       "EACH is what each task needs; RUN and DONE count the tasks of an array or a pool.",
       top},
  };
}

}  // namespace berth::tools
