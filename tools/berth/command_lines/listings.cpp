#include "tools/berth/command_lines.hpp"

namespace berth::tools {
namespace {

template <int (*List)(bool json)>
int plain(Flags& flags) {
  bool json = false;
  flags.json(json);
  return flags.then([&] { return List(json); });
}

int jobs(Flags& flags) {
  bool all = false;
  std::string name;
  bool json = false;
  flags.flag("-a,--all", all, "List the whole history");
  flags.option("--name", name, "NAME", "Only the jobs of this name").not_empty();
  flags.json(json);
  return flags.then([&] { return list_jobs(all, name, json); });
}

int endpoints(Flags& flags) {
  std::string job;
  std::string name;
  bool json = false;
  const Flag only_job = flags.option("JOB", job, "", "Only this job's").names_job();
  flags.option("--name", name, "NAME", "Only what this name resolves to")
      .not_empty()
      .excludes(only_job);
  flags.json(json);
  return flags.then([&] {
    const auto id = job.empty() ? std::optional<std::uint64_t>(0) : find_job(job, Whose::anyones);
    return id ? list_endpoints(*id, name, json) : 1;
  });
}

int usage(Flags& flags) {
  std::string by;
  bool json = false;
  flags.option("--by", by, "WHAT", "Add up by user or by queue").one_of({"user", "queue"});
  flags.json(json);
  return flags.then([&] { return list_usage(by, json); });
}

int resources(Flags& flags) {
  std::string kind;
  flags.option("KIND", kind, "", "Such as gpu").required();
  return flags.then([&] { return print_resources(kind); });
}

int topology(Flags& flags) {
  std::string node;
  bool json = false;
  flags.option("NODE", node, "", "The node").required();
  flags.json(json);
  return flags.then([&] { return show_topology(node, json); });
}

}  // namespace

std::vector<Command> listing_commands() {
  return {
      {"jobs", "List the unfinished jobs and the latest finished ones",
       "  berth jobs\n  berth jobs --all --json", jobs},
      {"endpoints", "List the names, hosts and ports of training jobs' tasks",
       "  berth endpoints\n  berth endpoints mnist\n"
       "  berth endpoints --name worker-0.mnist.$USER.berth",
       endpoints},
      {"nodes", "List the nodes", "  berth nodes\n  berth nodes --json", plain<list_nodes>},
      {"devices", "List the devices and their owners", "  berth devices\n  berth devices --json",
       plain<list_devices>},
      {"queues", "List the queues: what they hold, and what they are entitled to", "  berth queues",
       plain<list_queues>},
      {"usage", "List the device-hours of each user and queue",
       "  berth usage\n  berth usage --by user --json", usage},
      {"resources", "Inside a job: print its devices as a Spark discovery script does",
       "  berth resources gpu", resources},
      {"topology", "Show how a node's devices are linked", "  berth topology node-1", topology},
  };
}

}  // namespace berth::tools
