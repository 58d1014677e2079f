#include "core/scheduler/api/listings.hpp"

#include "core/scheduler/api/job_page.hpp"
#include "core/scheduler/api/privacy.hpp"
#include "core/spec/catalog.hpp"

namespace berth::core {

pb::NodeView view_of(const ClusterView& view, const NodeEntry& node) {
  pb::NodeView shown;
  shown.set_name(node.name());
  shown.set_online(node.online);
  *shown.mutable_status() = effective_status(view.settings(), node.record);
  *shown.mutable_drains() = node.record.drains();
  *shown.mutable_labels() = node.record.labels();
  for (const auto& [id, assignment] : node.capacity.containers())
    *shown.add_assignments() = assignment;
  for (const auto& [id, assignment] : node.capacity.kept()) *shown.add_assignments() = assignment;
  for (const auto& [id, assignment] : node.capacity.executors())
    *shown.add_executors() = assignment;
  for (const auto serial : node.reservations)
    shown.add_reserved_for(view.reservations().at(serial).record().job());
  return shown;
}

void Listings::add_live_view(Query& query) const {
  const Job* job = view_.jobs.find(query.subject());
  if (job == nullptr) return;
  Explainer(sources_).explain(*job, query.caller, *query.live.mutable_status());
  for (const auto& [id, executor] : job->executors()) *query.live.add_executors() = executor;
  for (auto& endpoint : endpoints_.of(*job)) *query.live.add_endpoints() = std::move(endpoint);
}

pb::Envelope Listings::unfinished_jobs(const Query& query) const {
  const JobTable::Jobs& jobs = view_.jobs.all();
  pb::Envelope reply;
  JobPage page(query, *reply.mutable_job_list());
  Explainer explainer(sources_);
  for (auto entry =
           std::reverse_iterator(jobs.lower_bound(listing_bound(query.request.list_jobs())));
       entry != jobs.rend() && !page.is_complete(); ++entry) {
    const Job& job = entry->second;
    if (auto* status = page.offer(job.record(), job.status()))
      explainer.explain(job, query.caller, *status);
  }
  return reply;
}

pb::Envelope Listings::nodes(const Query& query) const {
  const pb::ListNodes& request = query.request.list_nodes();
  pb::Envelope reply;
  auto& list = *reply.mutable_node_list();
  const auto add = [&](const NodeEntry& node) -> pb::NodeView& {
    pb::NodeView& shown = *list.add_nodes() = view_of(view_, node);
    hide_from(query.caller, shown);
    return shown;
  };
  if (!request.name().empty()) {
    if (const NodeEntry* node = view_.nodes.find(request.name()))
      sources_.sessions.usage_of(node->name()).add_to(add(*node));
    return reply;
  }
  const NodeTable::Nodes& all = view_.nodes.all();
  std::size_t bytes = 0;
  for (auto next = all.upper_bound(request.after()); next != all.end(); ++next) {
    list.set_more(request.limit() != 0 &&
                  (std::cmp_equal(list.nodes_size(), request.limit()) || bytes >= kMaxPageBytes));
    if (list.more()) break;
    bytes += add(next->second).ByteSizeLong();
  }
  return reply;
}

pb::Envelope Listings::queues(const Query& query) const {
  const SharingSettings& settings = view_.settings();
  std::map<std::string, std::uint64_t> jobs;
  if (settings.queues.empty()) jobs[kDefaultQueue] = 0;
  for (const auto& queue : settings.queues) jobs[queue.name] = 0;
  for (const auto& [queue, priorities] : view_.jobs.priorities()) {
    for (const auto& [priority, count] : priorities) jobs[queue] += count;
  }
  pb::Envelope reply;
  for (const auto& [name, count] : jobs) {
    auto& shown = *reply.mutable_queue_list()->add_queues() = view_.shares.view_of(name);
    const QueueSettings* queue = find_queue(settings, name);
    shown.set_jobs(count);
    shown.set_open_to_caller(queue == nullptr ? shown.configured() : may_use(*queue, query.caller));
  }
  return reply;
}

pb::Envelope Listings::endpoints(const Query& query) const {
  pb::Envelope reply;
  *reply.mutable_endpoint_list() = endpoints_.list(query.caller, query.request.list_endpoints());
  return reply;
}

pb::Envelope Listings::usage(const Query& /*query*/) const {
  pb::Envelope reply;
  *reply.mutable_usage_list() = view_.allocator.ledger().usage(view_.now.wall_ms, view_.settings());
  return reply;
}

pb::Envelope Listings::stats(const Query& query) const {
  pb::Envelope reply;
  pb::Stats& stats = *reply.mutable_stats() = statistics_.totals(view_.jobs.all().size());
  stats.set_version(BERTH_VERSION);
  stats.set_cluster_id(view_.cluster.record().cluster_id());
  *stats.mutable_caller() = user_of(query.caller);
  stats.set_caller_is_admin(query.caller.admin);
  stats.set_disk_full(view_.cluster.disk() != Disk::ok);
  stats.set_nodes(view_.nodes.all().size());
  stats.set_nodes_online(sources_.sessions.online_count());
  return reply;
}

}  // namespace berth::core
