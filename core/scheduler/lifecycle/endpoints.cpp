#include "core/scheduler/lifecycle/endpoints.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "core/spec/training.hpp"

namespace berth::core {

void Endpoints::add_addresses(const Job& job, Plan& plan) {
  const auto listens = [&](const pb::Slot& slot) {
    const auto group = claimant_of(slot).group();
    return group && job.group_spec(*group).listens();
  };
  if (std::ranges::none_of(plan, listens)) return;
  // A node on the scheduler's host is reached where the other nodes reach the scheduler.
  std::string own_host = "127.0.0.1";
  for (const pb::Slot& slot : plan) {
    if (const std::string& ours = sessions_.peer_of(slot.node()).reached_at; !ours.empty())
      own_host = ours;
  }
  for (pb::Slot& slot : plan) {
    if (!listens(slot)) continue;
    const NodeEntry& node = nodes_.at(slot.node());
    std::string host = node.record.status().address();
    if (host.empty()) host = sessions_.peer_of(slot.node()).host;
    slot.mutable_assignment()->set_host(host.empty() ? own_host : host);
    slot.mutable_assignment()->set_port(next_port(node));
  }
}

/// One round through the range serves all nodes, since several may share a host. A node refuses a
/// port that is taken all the same, which costs the job no retry.
std::uint32_t Endpoints::next_port(const NodeEntry& node) {
  const IndexRange range = cluster_.settings().sharing.ports;
  // Neither a restart nor a second cluster on the host begins where this one is.
  if (ports_given_ == 0) {
    const std::string seed =
        fmt::format("{} {}", cluster_.record().cluster_id(), txn_.now().wall_ms);
    ports_given_ = std::hash<std::string>()(seed) % range.count;
  }
  std::uint32_t port = 0;
  const auto has_it = [&](const auto& held) { return held.second.port() == port; };
  for (std::uint32_t tries = 0; tries < range.count; ++tries) {
    port = range.first + static_cast<std::uint32_t>(++ports_given_ % range.count);
    if (std::ranges::none_of(node.capacity.containers(), has_it)) break;
  }
  return port;
}

std::vector<pb::Endpoint> Endpoints::of(const Job& job) const {
  std::string name = dns_name_of(job);
  if (name.empty()) return {};
  if (*jobs_.by_dns_name().at(name).begin() != job.id())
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
                                  cluster_.settings().sharing.domain));
    endpoint.set_node(attempt->node());
    endpoint.set_host(held.host());
    endpoint.set_port(held.port());
  }
  return endpoints;
}

std::optional<JobId> Endpoints::job_named(const std::string& name) const {
  const JobId id{parse_count(name.substr(0, name.find('.')), UINT64_MAX).value_or(0)};
  if (const Job* job = jobs_.find(id);
      job != nullptr && name == fmt::format("{}.{}", number(id), dns_label(job->account().user)))
    return id;
  const auto named = jobs_.by_dns_name().find(name);
  return named == jobs_.by_dns_name().end() ? std::nullopt : std::optional(*named->second.begin());
}

pb::EndpointList Endpoints::list(const Caller& caller, const pb::ListEndpoints& request) const {
  pb::EndpointList list;
  const auto add = [&](JobId id, const std::string& task) {
    const Job* job = jobs_.find(id);
    if (job == nullptr || !may_control(caller, job->record().user())) return;
    for (auto& endpoint : of(*job)) {
      if (task.empty() || task == dns_label(endpoint.role()) ||
          endpoint.name().starts_with(task + '.'))
        *list.add_endpoints() = std::move(endpoint);
    }
  };
  if (request.name().empty() && request.job() != 0) {
    add(JobId{request.job()}, "");
  } else if (request.name().empty()) {
    for (const auto& [name, ids] : jobs_.by_dns_name()) {
      for (const JobId id : ids) add(id, "");
    }
  } else {
    // The name is TASK.JOB.USER.DOMAIN.
    std::string name = to_lower(request.name());
    if (name.ends_with('.')) name.pop_back();
    const std::string suffix = '.' + cluster_.settings().sharing.domain;
    const auto dot = name.find('.');
    if (!name.ends_with(suffix) || dot == 0 || dot + suffix.size() >= name.size()) return list;
    if (const auto id = job_named(name.substr(dot + 1, name.size() - suffix.size() - dot - 1)))
      add(*id, task_name(name.substr(0, dot)));
  }
  return list;
}

}  // namespace berth::core
