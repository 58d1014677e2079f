#include "core/scheduler/jobs/job_table.hpp"

#include <algorithm>

#include "core/spec/training.hpp"

namespace berth::core {

std::string dns_name_of(const Job& job) {
  if (std::ranges::none_of(job.spec().groups(), &pb::GroupSpec::listens)) return {};
  return dns_label(job.spec().name()) + '.' + dns_label(job.account().user);
}

const Job* JobTable::find(JobId id) const {
  const auto found = jobs_.find(id);
  return found == jobs_.end() ? nullptr : &found->second;
}

const pb::Attempt* JobTable::open_attempt_on(const std::string& node, ContainerId id) const {
  const Job* job = find(id.job);
  const pb::Attempt* attempt = job == nullptr ? nullptr : job->open_attempt(id);
  return attempt != nullptr && attempt->node() == node ? attempt : nullptr;
}

JobTable::Footprint JobTable::footprint_of(const std::string& user) const {
  const auto found = footprints_.find(user);
  return found == footprints_.end() ? Footprint() : found->second;
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved into `jobs_`.
void JobTable::add(Job job, Duration uptime) {
  const JobId id = job.id();
  Footprint& footprint = footprints_[job.account().user];
  ++footprint.jobs;
  footprint.bytes += job.bytes();
  count_priority(job);
  if (job.priority().own > 0) urgent_.insert(id);
  if (job.spec().attached()) attached_[id] = uptime;
  if (const std::string name = dns_name_of(job); !name.empty()) by_dns_name_[name].insert(id);
  reindex(jobs_.try_emplace(id, std::move(job)).first->second, uptime);
}

void JobTable::remove(JobId id) {
  const Job& job = jobs_.at(id);
  const auto footprint = footprints_.find(job.account().user);
  footprint->second.bytes -= job.bytes();
  if (const auto pool = pool_bytes_.extract(id)) footprint->second.bytes -= pool.mapped();
  if (--footprint->second.jobs == 0) footprints_.erase(footprint);
  uncount_priority(job);
  urgent_.erase(id);
  open_pools_.erase(id);
  attached_.erase(id);
  if (const auto named = by_dns_name_.find(dns_name_of(job)); named != by_dns_name_.end()) {
    named->second.erase(id);
    if (named->second.empty()) by_dns_name_.erase(named);
  }
  jobs_.erase(id);
}

void JobTable::set_priority(JobId id, Priority priority) {
  Job& job = jobs_.at(id);
  uncount_priority(job);
  job.set_priority(priority);
  count_priority(job);
}

void JobTable::reindex(const Job& job, Duration uptime) {
  if (!job.spec().has_pool()) return;
  if (job.is_open()) {
    open_pools_[job.id()] = uptime;
  } else {
    open_pools_.erase(job.id());
  }
  std::size_t& bytes = footprints_.at(job.account().user).bytes;
  bytes -= std::exchange(pool_bytes_[job.id()], job.queue_memory());
  bytes += job.queue_memory();
}

void JobTable::count_priority(const Job& job) {
  ++priorities_[job.account().queue][job.priority()];
}

void JobTable::uncount_priority(const Job& job) {
  PriorityCounts& counts = priorities_.at(job.account().queue);
  if (--counts.at(job.priority()) == 0) counts.erase(job.priority());
  if (counts.empty()) priorities_.erase(job.account().queue);
}

}  // namespace berth::core
