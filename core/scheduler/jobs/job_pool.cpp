// A pool is a job whose one group grows, with a command for each task.

#include "core/scheduler/jobs/job.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

/// Of the tasks that have not begun.
constexpr std::size_t kMaxQueuedBytes = 64 * kMiB;
/// What one of them takes in memory beyond its encoded size.
constexpr std::size_t kBytesPerQueuedTask = 256;

}  // namespace

Expected<std::uint32_t> Job::feed(const pb::Feed& request, Writes& writes) {
  const std::uint32_t first = group_spec(0).count();
  if (request.tasks().empty()) return first;
  const auto added = static_cast<std::uint32_t>(request.tasks_size());
  if (added > kMaxTasksPerJob - first)
    return fail("a pool takes at most {} tasks; open another", kMaxTasksPerJob);
  if (queued_bytes_ + request.ByteSizeLong() > kMaxQueuedBytes) {
    return fail("the commands that wait in a pool have reached the limit of {}; let some start",
                format_size(kMaxQueuedBytes));
  }
  for (std::uint32_t i = 0; i < added; ++i) {
    pb::QueuedTask& queued = *put(writes).mutable_queued_task();
    queued.set_job(record_.id());
    queued.set_index(first + i);
    *queued.mutable_task() = request.tasks(static_cast<int>(i));
    restore_queued(queued);
  }
  record_.mutable_spec()->mutable_groups(0)->set_count(first + added);
  write_record(writes);
  return first;
}

void Job::restore_queued(const pb::QueuedTask& queued) {
  queued_[queued.index()] = queued.task();
  queued_bytes_ += queued.task().ByteSizeLong();
}

pb::FedTask Job::take_queued(std::uint32_t index, Writes& writes) {
  pb::FedTask task = std::move(queued_.extract(index).mapped());
  queued_bytes_ -= task.ByteSizeLong();
  pb::QueuedTask& gone = *erase(writes).mutable_queued_task();
  gone.set_job(record_.id());
  gone.set_index(index);
  return task;
}

std::size_t Job::queue_memory() const {
  return queued_bytes_ + (queued_.size() * kBytesPerQueuedTask);
}

std::size_t Job::queue_memory(const pb::Feed& request) {
  return request.ByteSizeLong() +
         (static_cast<std::size_t>(request.tasks_size()) * kBytesPerQueuedTask);
}

void Job::close(std::string reason, Now now) {
  status_.set_closed(true);
  note(pb::JobEvent::CLOSED).set_reason(std::move(reason));
  update_state(now);
}

}  // namespace berth::core
