#include "core/scheduler/catalog.hpp"
#include "core/scheduler/scheduler.hpp"

namespace berth::core {

pb::Envelope Scheduler::list_unfinished(const Query& query) const {
  const pb::ListJobs& request = query.request.list_jobs();
  pb::Envelope reply;
  auto& page = *reply.mutable_job_list();
  Shortages shortages;
  for (auto entry = std::reverse_iterator(jobs_.lower_bound(listing_bound(request)));
       entry != jobs_.rend(); ++entry) {
    if (!is_listed(query, entry->second.record())) continue;
    pb::JobStatus status = entry->second.status();
    add_outlook(entry->second, shortages, status);
    if (!add_to_page(page, request, entry->second.record(), status)) break;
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

pb::Envelope Scheduler::list_nodes() const {
  pb::Envelope reply;
  auto& list = *reply.mutable_node_list();
  for (const auto& [name, node] : nodes_) *list.add_nodes() = view_of(node);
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
