#include "core/scheduler/jobs/bundle.hpp"

#include "core/model/encoding.hpp"
#include "core/spec/job_spec.hpp"

namespace berth::core {
namespace {

/// Each change to the job writes them again. This is enough for about four attempts.
constexpr std::size_t kMaxEventBytes = 1024;

}  // namespace

bool Bundle::suits(const pb::JobSpec& spec) {
  return task_count(spec) == 1 && !spec.has_pool() && spec.executors().empty();
}

Bundle::Bundle(const pb::Bundle& stored)
    : events_(stored.events().SerializeAsString()),
      has_all_events_(!stored.events().events().empty() &&
                      stored.events().events(0).sequence() == 1) {}

void Bundle::add(const pb::JobEvents& news, Writes& writes) {
  if (events_.size() > kMaxEventBytes) {
    put(writes).mutable_job_events()->ParseFromString(std::exchange(events_, {}));
    has_all_events_ = false;
  }
  news.AppendToString(&events_);
}

void Bundle::append_to(std::string& record, const pb::Task* unfinished) const {
  const std::string task = unfinished != nullptr ? unfinished->SerializeAsString() : finished_task_;
  std::string bundle = as_field(pb::Bundle::kEventsFieldNumber, events_);
  if (!task.empty()) append_field(bundle, pb::Bundle::kTaskFieldNumber, task);
  append_field(record, pb::Record::kBundleFieldNumber, bundle);
}

}  // namespace berth::core
