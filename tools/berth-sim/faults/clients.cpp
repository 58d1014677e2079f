#include "tools/berth-sim/faults/clients.hpp"

#include "tools/berth-sim/faults/machine.hpp"

namespace berth::sim {
namespace {

using Kind = core::Incident::Kind;

/// There are two users, so that one can borrow the other's reservation.
const std::array<core::Caller, 2> kUsers{{{.uid = 1000, .gid = 1000}, {.uid = 1001, .gid = 1001}}};
constexpr std::uint32_t kMaxShows = 12;
constexpr std::array<std::int64_t, 6> kAmounts{0, 1000, 3000, 7000, kWhole, 2 * kWhole};

void ask_for(std::int64_t amount, pb::Resources& resources) {
  auto& gpus = *resources.add_devices();
  gpus.set_kind("gpu");
  gpus.set_amount(amount);
}

}  // namespace

void Clients::describe_array(pb::JobSpec& spec) {
  auto& group = *spec.add_groups();
  group.set_count(1 + world_.below(3));
  const std::int64_t amount = world_.pick(kAmounts);
  ask_for(amount, *group.mutable_resources());
  // Every gang fits on one node.
  spec.set_gang(amount * group.count() <= Machine::kGpus * kWhole && amount != 7000 &&
                world_.one_in(3));
}

void Clients::describe_stages(pb::JobSpec& spec) {
  auto& executors = *spec.add_executors();
  executors.set_count(1 + world_.below(2));
  ask_for(kWhole, *executors.mutable_resources());
  for (const char* name : {"map", "reduce"}) {
    auto& stage = *spec.add_groups();
    stage.set_name(name);
    stage.set_executors(1);
    stage.set_barrier(world_.one_in(3));
    stage.set_count(1 + world_.below(stage.barrier() ? 2 * executors.count() : 3));
    ask_for(kWhole / 2, *stage.mutable_resources());
  }
  spec.mutable_groups(1)->add_after("map");
}

void Clients::submit() {
  const std::string request = fmt::format("request-{}", ++requests_);
  pb::Envelope envelope;
  auto& submit = *envelope.mutable_submit();
  submit.set_request_key(request);
  submit.set_queue_anyway(true);
  auto& spec = *submit.mutable_spec();
  spec.set_name(request);
  spec.set_retries(world_.below(2));
  spec.set_queue(world_.pick(kQueues));
  spec.set_priority(world_.one_in(4) ? 1 : 0);
  world_.one_in(4) ? describe_stages(spec) : describe_array(spec);
  for (int i = 0; i < spec.groups_size(); ++i) {
    spec.mutable_groups(i)->add_command(request);
    if (spec.gang() || spec.groups(i).barrier()) world_.gangs.emplace(request, i);
  }
  if (const auto& known = world_.seen.acknowledged; !known.empty() && world_.one_in(8)) {
    (world_.one_in(2) ? spec.mutable_after_ok() : spec.mutable_after_any())
        ->Add(number(world_.pick(known).job));
  }
  unanswered_.insert(request);
  submit_until_answered(envelope);
}

void Clients::submit_until_answered(const pb::Envelope& submission) {
  const std::string& request = submission.submit().request_key();
  const core::Caller& user = kUsers.at(static_cast<std::size_t>(request.back()) % kUsers.size());
  scheduler_.request(user, submission, [this, request, user](const pb::Envelope& reply) {
    // A restore has removed the job that this one depends on.
    if (reply.failure().code() == pb::Failure::NOT_FOUND) unanswered_.erase(request);
    // Now and then the answer is lost on its way.
    if (!reply.has_submitted() || world_.one_in(10)) return;
    world_.seen.acknowledged.push_back(
        {request, core::JobId{reply.submitted().job()}, world_.now()});
    unanswered_.erase(request);
    watch(user, reply.submitted().job(), 1 + world_.below(kMaxShows));
  });
  world_.after(world_.up_to(3s), [this, submission] {
    if (unanswered_.contains(submission.submit().request_key())) submit_until_answered(submission);
  });
}

void Clients::watch(const core::Caller& user, std::uint64_t job, std::uint32_t times) {
  world_.after(world_.up_to(world_.one_in(2) ? 50ms : 2s), [this, user, job, times] {
    pb::Envelope envelope;
    envelope.mutable_show_job()->set_job(job);
    envelope.mutable_show_job()->set_wait(times == 1);
    scheduler_.request(user, std::move(envelope));
    if (times > 1) watch(user, job, times - 1);
  });
}

bool Clients::cancel() {
  const auto& known = world_.seen.acknowledged;
  if (known.empty()) return false;
  const auto age = world_.below(std::min<std::size_t>(known.size(), 3));
  const core::JobId job = known[known.size() - 1 - age].job;
  world_.note({.kind = Kind::cancel, .job = job});
  pb::Envelope envelope;
  envelope.mutable_cancel()->set_job(number(job));
  scheduler_.request(kAdmin, std::move(envelope));
  return true;
}

void Clients::drain(const std::string& node, const std::string& device, bool resume) {
  pb::Envelope envelope;
  envelope.mutable_drain()->set_node(node);
  envelope.mutable_drain()->set_device(device);
  envelope.mutable_drain()->set_resume(resume);
  scheduler_.request(kAdmin, std::move(envelope));
}

void Clients::resume_and_release_all() {
  for (const auto& record : scheduler_.store().records("live/node/")) {
    for (const auto& order : record.node().drains()) {
      drain(record.node().name(), order.device(), true);
    }
  }
  for (const auto& record : scheduler_.store().records("live/status/")) {
    if (!record.job_status().held() || !scheduler_.is_up()) continue;
    world_.note({.kind = Kind::release, .job = core::JobId{record.job_status().id()}});
    pb::Envelope envelope;
    envelope.mutable_release()->set_job(record.job_status().id());
    scheduler_.request(kAdmin, std::move(envelope));
  }
}

}  // namespace berth::sim
