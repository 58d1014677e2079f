#include "tools/berth-sim/faults/answer_checker.hpp"

#include "core/spec/job_spec.hpp"

namespace berth::sim {
namespace {

bool is_durable(const pb::JobView& view, const state::MemoryStore& store) {
  const auto stored = store.status(core::JobId{view.status().id()}).value_or(std::nullopt);
  return stored && view.status().events() <= stored->events() &&
         std::cmp_less_equal(view.executors_size(), stored->executors_made());
}

/// A lost job goes on again when its node returns, and that may be stored before a wait is
/// answered.
bool has_returned(std::uint64_t job, const state::MemoryStore& store) {
  core::Query query{.caller = {.admin = true}};
  query.request.mutable_read_events()->set_job(job);
  const pb::Envelope answer = std::get<core::Send>(core::answer(store, query)).envelope;
  return std::ranges::count(answer.event_list().events(), pb::JobEvent::TASK_RETURNED,
                            &pb::JobEvent::kind) > 0;
}

}  // namespace

AnswerChecker::Expectation AnswerChecker::expect(const pb::ShowJob& request) const {
  const auto known = acknowledged_events_.find(request.job());
  if (known == acknowledged_events_.end()) return {request, std::nullopt};
  return {request, known->second};
}

void AnswerChecker::check(const Expectation& expected, const pb::Envelope& answer,
                          const state::MemoryStore& store) {
  const std::uint64_t job = expected.request.job();
  const auto breach = [&](std::string_view what) {
    world_.outcome.breaches.push_back(
        {2, fmt::format("at {} ms, an answer about job {} {}", world_.now(), job, what)});
  };
  if (!answer.has_job_view()) {
    if (expected.acknowledged_events) breach("lacks the job, which was acknowledged");
    return;
  }
  const pb::JobView& view = answer.job_view();
  if (view.status().events() < expected.acknowledged_events.value_or(0))
    breach("misses a change that was acknowledged");
  if (!is_durable(view, store)) breach("shows what is not durable");
  if (expected.request.wait() && !core::is_finished(view.status().state()) &&
      !has_returned(job, store))
    breach("ends a wait before the job's end is durable");
}

void AnswerChecker::note_answer(const pb::Envelope& answer) {
  if (answer.has_submitted()) acknowledged_events_.try_emplace(answer.submitted().job(), 0);
  if (!answer.has_job_view()) return;
  const pb::JobStatus& status = answer.job_view().status();
  std::uint64_t& events = acknowledged_events_[status.id()];
  events = std::max(events, status.events());
}

}  // namespace berth::sim
