// Which records a job writes. With a bundle, its task and its events go where its status does.

#include "core/model/encoding.hpp"
#include "core/scheduler/jobs/job.hpp"

namespace berth::core {

void Job::write_description(Writes& writes) {
  write_record(writes);
  if (!files_.files().empty()) *put(writes).mutable_job_files() = files_;
  if (Bundle::suits(spec())) bundle_.emplace();
}

void Job::write_record(Writes& writes) const {
  std::string record = record_.SerializeAsString();
  append_field(record, pb::JobRecord::kSpecFieldNumber, environment_);
  put(writes).mutable_job()->set_id(record_.id());
  writes.back().encoded = as_field(pb::Record::kJobFieldNumber, record);
}

void Job::write_task(const pb::Task& task, Writes& writes) const {
  if (!bundle_) *put(writes).mutable_task() = task;
}

void Job::write_finished_task(pb::Task task, Writes& writes) {
  if (bundle_) {
    bundle_->keep_finished(task);
  } else {
    *put(writes).mutable_task() = std::move(task);
  }
}

void Job::write_status(Now now, Writes& writes) {
  if (pb::JobEvents news = std::exchange(events_, {}); !news.events().empty()) {
    news.set_job(record_.id());
    for (pb::JobEvent& event : *news.mutable_events()) event.set_at(now.wall_ms);
    if (bundle_) {
      bundle_->add(news, writes);
    } else {
      *put(writes).mutable_job_events() = std::move(news);
    }
  }
  pb::JobStatus& keyed = *put(writes).mutable_job_status();
  keyed.set_id(status_.id());
  keyed.set_state(status_.state());
  std::string& encoded = writes.back().encoded;
  encoded = as_field(pb::Record::kJobStatusFieldNumber, status_.SerializeAsString());
  if (bundle_) bundle_->append_to(encoded, tasks_.empty() ? nullptr : &tasks_.begin()->second);
}

bool Job::has_two_records() const {
  return bundle_ && bundle_->has_all_events() && files_.files().empty();
}

}  // namespace berth::core
