#include "core/scheduler/jobs/task_feed.hpp"

#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kMaxQueuedBytes = 64 * kMiB;
/// What a queued task takes in memory beyond its encoded size.
constexpr std::size_t kBytesPerQueuedTask = 256;

}  // namespace

void TaskFeed::load(const pb::QueuedTask& queued) {
  queued_[queued.index()] = queued.task();
  bytes_ += queued.task().ByteSizeLong();
}

Expected<> TaskFeed::add(std::uint32_t first, const pb::Feed& request, Writes& writes) {
  if (std::cmp_greater(request.tasks_size(), kMaxTasksPerJob - first))
    return fail("a pool takes at most {} tasks; open another", kMaxTasksPerJob);
  if (bytes_ + request.ByteSizeLong() > kMaxQueuedBytes) {
    return fail("the commands that wait in a pool have reached the limit of {}; let some start",
                format_size(kMaxQueuedBytes));
  }
  for (const pb::FedTask& task : request.tasks()) {
    pb::QueuedTask& queued = *put(writes).mutable_queued_task();
    queued.set_job(number(job_));
    queued.set_index(first++);
    *queued.mutable_task() = task;
    load(queued);
  }
  return {};
}

std::optional<pb::FedTask> TaskFeed::take(std::uint32_t index, Writes& writes) {
  auto taken = queued_.extract(index);
  if (!taken) return std::nullopt;
  bytes_ -= taken.mapped().ByteSizeLong();
  pb::QueuedTask& gone = *erase(writes).mutable_queued_task();
  gone.set_job(number(job_));
  gone.set_index(index);
  return std::move(taken.mapped());
}

void TaskFeed::clear(Writes& writes) {
  while (!queued_.empty()) take(queued_.begin()->first, writes);
}

std::size_t TaskFeed::memory() const {
  return bytes_ + (queued_.size() * kBytesPerQueuedTask);
}

std::size_t TaskFeed::memory_of(const pb::Feed& request) {
  return request.ByteSizeLong() +
         (static_cast<std::size_t>(request.tasks_size()) * kBytesPerQueuedTask);
}

}  // namespace berth::core
