// `berth endpoints`

#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/spec/training.hpp"
#include "core/views/jobs.hpp"
#include "tools/berth/jobs/job_names.hpp"
#include "tools/common/json.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

/// With `job` 0 it lists those of all jobs, or only those that `name` resolves to.
int list_endpoints(std::uint64_t job, const std::string& name, bool json) {
  Client client;
  pb::ListEndpoints request;
  request.set_job(job);
  request.set_name(name);
  const auto known = job == 0 ? client::Result<void>()
                              : client.protocol().show(job, 0).map([](const pb::JobView&) {});
  const auto found = known.and_then([&] { return client.protocol().list_endpoints(request); });
  if (!found) return complain(found.error().message);
  Table table({"NAME", "ADDRESS", "NODE", "JOB"});
  for (const auto& endpoint : found->endpoints()) {
    table.add({endpoint.name(), core::address_of(endpoint.host(), endpoint.port()), endpoint.node(),
               std::to_string(endpoint.job())});
  }
  json ? print_json(views::endpoints_json(found->endpoints()))
       : print(found->endpoints().empty() ? "No such task is running.\n" : table.render());
  return 0;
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
    const auto id =
        job.empty() ? std::optional<std::uint64_t>(0) : find_job(job, NameLookup::any_user);
    return id ? list_endpoints(*id, name, json) : 1;
  });
}

}  // namespace

extern const Command kEndpointsCommand{"endpoints",
                                       "List the names, hosts and ports of training jobs' tasks",
                                       "  berth endpoints\n  berth endpoints mnist\n"
                                       "  berth endpoints --name worker-0.mnist.$USER.berth",
                                       endpoints};

}  // namespace berth::tools
