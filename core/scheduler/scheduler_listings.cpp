#include "core/scheduler/api/catalog.hpp"
#include "core/scheduler/api/privacy.hpp"
#include "core/scheduler/scheduler.hpp"

namespace berth::core {

pb::Envelope Scheduler::list_unfinished(const Query& query) const {
  const pb::ListJobs& request = query.request.list_jobs();
  pb::Envelope reply;
  JobPage page(query, *reply.mutable_job_list());
  Shortages shortages;
  for (auto entry = std::reverse_iterator(jobs_.lower_bound(listing_bound(request)));
       entry != jobs_.rend() && !page.is_complete(); ++entry) {
    const Job& job = entry->second;
    if (auto* status = page.offer(job.record(), job.status()))
      add_outlook(job, query.caller, shortages, *status);
  }
  return reply;
}

pb::NodeView Scheduler::view_of(const Node& node) const {
  pb::NodeView view;
  view.set_name(node.record.name());
  view.set_online(node.link.has_value());
  *view.mutable_status() = effective_status(shares_.settings(), node.record);
  *view.mutable_drains() = node.record.drains();
  *view.mutable_labels() = node.record.labels();
  for (const auto& [id, assignment] : node.capacity.held()) *view.add_assignments() = assignment;
  for (const auto& [id, assignment] : node.capacity.executors()) *view.add_executors() = assignment;
  for (const auto serial : node.reservations)
    view.add_reserved_for(reservations_.at(serial).record().job());
  return view;
}

pb::Envelope Scheduler::list_nodes(const Caller& caller, const pb::ListNodes& request) const {
  pb::Envelope reply;
  auto& list = *reply.mutable_node_list();
  const auto add = [&](const Node& node) -> pb::NodeView& {
    pb::NodeView& view = *list.add_nodes() = view_of(node);
    hide_from(caller, view);
    return view;
  };
  if (!request.name().empty()) {
    if (const auto found = nodes_.find(request.name()); found != nodes_.end())
      found->second.usage.add_to(add(found->second));
    return reply;
  }
  std::size_t bytes = 0;
  for (auto next = nodes_.upper_bound(request.after()); next != nodes_.end(); ++next) {
    list.set_more(request.limit() != 0 &&
                  (std::cmp_equal(list.nodes_size(), request.limit()) || bytes >= kMaxPageBytes));
    if (list.more()) break;
    bytes += add(next->second).ByteSizeLong();
  }
  return reply;
}

pb::Envelope Scheduler::stats(const Caller& caller) const {
  pb::Envelope reply;
  pb::Stats& stats = *reply.mutable_stats() = statistics_.totals(jobs_.size());
  stats.set_version(BERTH_VERSION);
  stats.set_cluster_id(cluster_.cluster_id());
  *stats.mutable_caller() = user_of(caller);
  stats.set_caller_is_admin(caller.admin);
  stats.set_disk_full(disk_ != Disk::ok);
  stats.set_nodes(nodes_.size());
  stats.set_nodes_online(online_.size());
  return reply;
}

pb::Envelope Scheduler::list_queues(const Caller& caller) const {
  const SharingSettings& settings = shares_.settings();
  std::map<std::string, std::uint64_t> jobs;
  if (settings.queues.empty()) jobs[kDefaultQueue] = 0;
  for (const auto& queue : settings.queues) jobs[queue.name] = 0;
  for (const auto& [queue, priorities] : priorities_by_queue_) {
    for (const auto& [priority, count] : priorities) jobs[queue] += count;
  }
  pb::Envelope reply;
  for (const auto& [name, count] : jobs) {
    auto& view = *reply.mutable_queue_list()->add_queues() = shares_.view_of(name);
    const QueueSettings* queue = find_queue(settings, name);
    view.set_jobs(count);
    view.set_open_to_caller(queue == nullptr ? view.configured() : may_use(*queue, caller));
  }
  return reply;
}

}  // namespace berth::core
