#include "client/include/berth/client.hpp"
#include "client/include/berth/protocol.hpp"
#include "core/spec/job_spec.hpp"
#include "core/spec/training.hpp"
#include "tools/berth/commands.hpp"
#include "tools/berth/views.hpp"
#include "tools/common/table.hpp"
#include "tools/common/terminal.hpp"

namespace berth::tools {
namespace {

constexpr std::uint64_t kEverything = UINT64_MAX;
constexpr std::uint64_t kRecentJobs = 20;
constexpr std::uint64_t kShownTasks = 32;

int print_nodes(bool json, Json (*as_json)(const pb::NodeList&),
                std::string (*as_text)(const pb::NodeList&)) {
  const auto nodes = Client().protocol().list_nodes();
  if (!nodes) return complain(nodes.error().message);
  json ? print_json(as_json(*nodes)) : print(as_text(*nodes));
  return 0;
}

}  // namespace

int list_jobs(bool all, const std::string& name, bool json) {
  pb::ListJobs filter;
  filter.set_name(name);
  Client client;
  // Unfinished first: a job that ends in between is then in both lists, not in neither.
  auto unfinished = client.protocol().list_jobs(filter, kEverything);
  if (!unfinished) return complain(unfinished.error().message);
  filter.set_finished(true);
  auto finished = client.protocol().list_jobs(filter, all || json ? kEverything : kRecentJobs);
  if (!finished) return complain(finished.error().message);

  std::map<std::uint64_t, pb::JobView*> by_id;
  for (auto* list : {&*unfinished, &*finished}) {
    for (auto& job : *list->mutable_jobs()) by_id[job.status().id()] = &job;
  }
  std::vector<pb::JobView> jobs;
  jobs.reserve(by_id.size());
  for (const auto& [id, job] : by_id) jobs.push_back(std::move(*job));
  if (json) {
    Json list = Json::array();
    for (const auto& job : jobs) list.push_back(job_summary_json(job));
    print_json(list);
    return 0;
  }
  print(jobs.empty() && !name.empty() ? "No job has that name.\n" : jobs_text(jobs));
  if (finished->more()) print("Older jobs are not shown; --all lists them.\n");
  return 0;
}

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
  json ? print_json(endpoints_json(found->endpoints()))
       : print(found->endpoints().empty() ? "No such task is running.\n" : table.render());
  return 0;
}

int list_nodes(bool json) {
  return print_nodes(json, nodes_json, nodes_text);
}

int list_devices(bool json) {
  return print_nodes(json, devices_json, devices_text);
}

int show_job(std::uint64_t job, bool json) {
  const auto view = Client().protocol().show(job, json ? kEverything : kShownTasks);
  if (!view) return complain(view.error().message);
  json ? print_json(job_json(*view)) : print(job_text(*view));
  return 0;
}

int explain_job(std::uint64_t job, bool json) {
  const auto view = Client().protocol().show(job, kShownTasks);
  if (!view) return complain(view.error().message);
  pb::JobStatus status = view->status();
  status.set_reason(reason_of(*view));
  status.clear_expected_at();
  if (json) {
    print_json(views::why_json(*view, this_host()));
  } else {
    print(printable(outcome_sentence(status)) + '\n');
  }
  return 0;
}

}  // namespace berth::tools
