// Gives tasks their hosts and ports, and is the registry of their names.

#include <algorithm>

#include "base/text.hpp"
#include "core/scheduler/scheduler.hpp"
#include "core/spec/training.hpp"

namespace berth::core {

void Scheduler::add_addresses(const Job& job, Plan& plan) {
  const auto listens = [&](const pb::Slot& slot) {
    const std::uint32_t group = slot.assignment().container().group();
    return !is_executor_group(group) && job.group_spec(group).listens();
  };
  if (std::ranges::none_of(plan, listens)) return;
  const auto caller_on = [&](const pb::Slot& slot) -> const Caller& {
    const auto& link = nodes_.at(slot.node()).link;
    static const Caller nobody;
    return link ? peers_.at(link->connection()).caller : nobody;
  };
  // A node on the scheduler's host is reached where the other nodes reach the scheduler.
  std::string own_host = "127.0.0.1";
  for (const pb::Slot& slot : plan) {
    if (!caller_on(slot).reached_at.empty()) own_host = caller_on(slot).reached_at;
  }
  for (pb::Slot& slot : plan) {
    if (!listens(slot)) continue;
    const Node& node = nodes_.at(slot.node());
    std::string host = node.record.status().address();
    if (host.empty()) host = caller_on(slot).host;
    slot.mutable_assignment()->set_host(host.empty() ? own_host : host);
    slot.mutable_assignment()->set_port(next_port(node));
  }
}

/// One round through the range serves all nodes, since several may share a host. A node refuses a
/// port that is taken all the same, which costs the job no retry.
std::uint32_t Scheduler::next_port(const Node& node) {
  const IndexRange range = shares_.settings().ports;
  // Neither a restart nor a second cluster on the host begins where this one is.
  if (ports_given_ == 0)
    ports_given_ =
        std::hash<std::string>()(fmt::format("{} {}", cluster_.cluster_id(), now_.wall_ms)) %
        range.count;
  std::uint32_t port = 0;
  const auto has_it = [&](const auto& held) { return held.second.port() == port; };
  for (std::uint32_t tries = 0;
       tries < range.count && (tries == 0 || std::ranges::any_of(node.capacity.held(), has_it));
       ++tries) {
    port = range.first + static_cast<std::uint32_t>(++ports_given_ % range.count);
  }
  return port;
}

/// Empty for a job whose tasks have no ports.
std::string Scheduler::registry_name(const Job& job) {
  if (std::ranges::none_of(job.spec().groups(), &pb::GroupSpec::listens)) return {};
  return dns_label(job.spec().name()) + '.' + dns_label(job.account().user);
}

/// Of one user's unfinished jobs with one name, the oldest has it. Each also goes by its id.
std::vector<pb::Endpoint> Scheduler::endpoints_of(const Job& job) const {
  std::string name = registry_name(job);
  if (name.empty()) return {};
  if (*registry_.at(name).begin() != job.id())
    name.replace(0, name.find('.'), std::to_string(number(job.id())));
  std::vector<pb::Endpoint> endpoints;
  for (const auto* attempt : job.open_attempts()) {
    const pb::Assignment& held = attempt->assignment();
    if (held.port() == 0) continue;
    pb::Endpoint& endpoint = endpoints.emplace_back();
    endpoint.set_job(number(job.id()));
    endpoint.set_role(job.group_spec(held.container().group()).name());
    endpoint.set_index(held.container().index());
    endpoint.set_name(fmt::format("{}-{}.{}.{}", dns_label(endpoint.role()), endpoint.index(), name,
                                  shares_.settings().domain));
    endpoint.set_node(attempt->node());
    endpoint.set_host(held.host());
    endpoint.set_port(held.port());
  }
  return endpoints;
}

pb::Envelope Scheduler::list_endpoints(const Caller& caller,
                                       const pb::ListEndpoints& request) const {
  pb::Envelope reply;
  auto& list = *reply.mutable_endpoint_list();
  const auto add = [&](JobId id, const std::string& task) {
    const auto job = jobs_.find(id);
    if (job == jobs_.end() || !may_control(caller, job->second.record().user())) return;
    for (auto& endpoint : endpoints_of(job->second)) {
      if (task.empty() || task == dns_label(endpoint.role()) ||
          endpoint.name().starts_with(task + '.'))
        *list.add_endpoints() = std::move(endpoint);
    }
  };
  if (request.name().empty()) {
    if (request.job() != 0) add(JobId{request.job()}, "");
    for (const auto& [name, ids] : request.job() == 0 ? registry_ : decltype(registry_)()) {
      for (const JobId id : ids) add(id, "");
    }
    return reply;
  }
  std::string name = to_lower(request.name());
  if (name.ends_with('.')) name.pop_back();
  const std::string suffix = '.' + shares_.settings().domain;
  const auto dot = name.find('.');
  if (!name.ends_with(suffix) || dot == 0 || dot + suffix.size() >= name.size()) return reply;
  const std::string task = task_name(name.substr(0, dot));
  const std::string owner = name.substr(dot + 1, name.size() - suffix.size() - dot - 1);
  const auto by_id =
      jobs_.find(JobId{parse_count(owner.substr(0, owner.find('.')), UINT64_MAX).value_or(0)});
  if (by_id != jobs_.end() && owner == fmt::format("{}.{}", number(by_id->first),
                                                   dns_label(by_id->second.account().user))) {
    add(by_id->first, task);
  } else if (const auto named = registry_.find(owner); named != registry_.end()) {
    add(*named->second.begin(), task);
  }
  return reply;
}

}  // namespace berth::core
