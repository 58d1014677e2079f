#include "core/scheduler/api/submissions.hpp"

#include <algorithm>

#include "core/scheduler/api/request_hash.hpp"
#include "core/scheduler/dispatch/feasibility.hpp"
#include "core/spec/catalog.hpp"
#include "core/spec/frameworks.hpp"
#include "core/spec/inheritance.hpp"
#include "core/spec/stages.hpp"
#include "core/spec/surroundings.hpp"

namespace berth::core {
namespace {

using Code = Failure::Code;

pb::Envelope submitted(JobId id) {
  pb::Envelope reply;
  reply.mutable_submitted()->set_job(number(id));
  return reply;
}

pb::Envelope fed(std::uint32_t first_index) {
  pb::Envelope reply;
  reply.mutable_fed()->set_first_index(first_index);
  return reply;
}

/// Checks the spec and applies the configuration's names to it.
Expected<pb::JobSpec> resolve(const SharingSettings& settings, pb::JobSpec given,
                              std::vector<std::string>& notices) {
  // This first check bounds what the profiles are merged into.
  auto spec = normalize(std::move(given));
  if (!spec) return spec;
  const bool changes = std::ranges::any_of(shapes_of(*spec), [](const pb::Resources* shape) {
    return !shape->profile().empty() || !shape->counted().empty();
  });
  auto resolved = resolve_resources(settings, *spec);
  if (!resolved) return tl::unexpected(resolved.error());
  notices = std::move(*resolved);
  if (changes) spec = normalize(std::move(*spec));
  if (!spec) return spec;
  resolve_images(settings, *spec);
  drop_needless_inherited_names(*spec);
  if (const auto checked = check_mounts_have_images(*spec); !checked)
    return tl::unexpected(checked.error());
  std::ranges::move(executor_notices(*spec), std::back_inserter(notices));
  std::ranges::move(training_notices(*spec), std::back_inserter(notices));
  return spec;
}

/// It takes the files out of the request, and leaves the record as it was.
Job job_from(pb::JobRecord& record, pb::Submit& request) {
  // The job packs the environment into one block, so a copy of each variable would be wasted.
  Words environment;
  environment.Swap(record.mutable_spec()->mutable_environment());
  Job job(record);
  job.set_environment(environment);
  environment.Swap(record.mutable_spec()->mutable_environment());

  pb::JobFiles files;
  if (!request.files().empty()) files.set_job(record.id());
  files.mutable_files()->Swap(request.mutable_files());
  job.set_files(std::move(files));
  return job;
}

Expected<> check_tasks(const pb::Feed& request) {
  for (const auto& task : request.tasks()) {
    if (const auto checked = check_command("a task", task.command(), task.environment()); !checked)
      return checked.map_error(with_code(Code::invalid));
  }
  return {};
}

}  // namespace

Failure disk_full() {
  return {Code::disk_full,
          "the scheduler's disk is full, so nothing was done; running jobs go on, and service "
          "resumes when an admin makes room"};
}

void Submissions::submit(Query query) {
  pb::Submit& request = *query.request.mutable_submit();
  const auto key = RequestKeys::key_of(query.caller, request.request_key());
  if (key && !keys_.contains(*key) && needs_the_store(query)) {
    txn_.answer_from_store(std::move(query));
    return;
  }
  const std::uint64_t body_hash = request.request_key().empty() ? 0 : hash_of(request);
  const auto earlier =
      key.and_then([&](const RequestKeys::Key& known) { return keys_.find(known, body_hash); });
  if (!earlier || earlier->has_value()) {
    txn_.reply(query, earlier ? submitted(earlier->value_or(RequestKeys::Outcome()).job)
                              : refusal(earlier.error()));
    return;
  }
  std::vector<std::string> notices;
  auto record = record_for(query.caller, request, notices);
  auto job = record.map([&](pb::JobRecord& made) { return job_from(made, request); });
  const auto checked =
      job.and_then([&](const Job& made) { return check_job(made, request.queue_anyway()); });
  if (!checked) {
    txn_.refuse(query, checked.error());
    return;
  }
  const JobId id = job->id();
  keys_.remember(*key, {.job = id, .body_hash = body_hash});
  accept(std::move(*job), std::move(*record));
  unacknowledged_ = {std::move(query), id, std::move(notices)};
}

/// Whether the job is to come after finished jobs, which the store has to vouch for first.
bool Submissions::needs_the_store(const Query& query) const {
  const auto ids = dependencies_of(query.request.submit().spec());
  const auto is_unfinished = [&](std::uint64_t id) { return view_.jobs.contains(JobId{id}); };
  if (query.dependencies_known || std::ranges::all_of(ids, is_unfinished)) return false;
  // An id that was never issued is refused without the store.
  return *ids.begin() != 0 && *ids.rbegin() <= cluster_.record().last_job_id();
}

/// It takes the spec out of the request.
Expected<pb::JobRecord> Submissions::record_for(const Caller& caller, pb::Submit& request,
                                                std::vector<std::string>& notices) const {
  auto spec = resolve(view_.settings(), std::move(*request.mutable_spec()), notices);
  const auto checked =
      spec.and_then([&](const pb::JobSpec&) { return check_staged_files(request.files()); });
  if (!checked) return tl::unexpected(with_code(Code::invalid)(checked.error()));
  const auto queue = choose_queue(view_.settings(), caller, *spec);
  if (!queue) return tl::unexpected(with_code(Code::denied)(queue.error()));
  spec->set_queue(*queue);

  pb::JobRecord record;
  record.set_id(cluster_.record().last_job_id() + 1);
  *record.mutable_user() = user_of(caller);
  record.set_submitted_at(txn_.now().wall_ms);
  record.set_by_admin(caller.admin);
  *record.mutable_spec() = std::move(*spec);
  return record;
}

Expected<> Submissions::check_job(const Job& job, bool queue_anyway) const {
  if (cluster_.disk() != Disk::ok) return tl::unexpected(disk_full());
  const std::string& user = job.account().user;
  if (const auto jobs = view_.jobs.footprint_of(user).jobs;
      jobs > 0 && jobs >= cluster_.settings().max_pending_jobs) {
    return fail(Code::limit,
                "{} has {} unfinished jobs, which is the scheduler's max_pending_jobs; wait for "
                "some, or submit many tasks as one --array",
                user, jobs);
  }
  if (auto fits = check_bytes(user, job.bytes()); !fits) return fits;
  for (const std::uint64_t awaited : job.status().waits_for()) {
    if (awaited == 0 || awaited > cluster_.record().last_job_id())
      return fail(Code::not_found, "it is to come after job {}, and there is no such job", awaited);
  }
  if (queue_anyway) return {};
  for (const Claimant claimant : job.claimants()) {
    if (auto possible = could_ever_start(view_, job.claim(claimant)); !possible) return possible;
  }
  return {};
}

Expected<> Submissions::check_bytes(const std::string& user, std::size_t more) const {
  const std::size_t most = cluster_.settings().max_pending_bytes;
  if (more + view_.jobs.footprint_of(user).bytes + parked_.bytes_of(user) <= most) return {};
  return fail(Code::limit,
              "the commands, environments and files of the unfinished jobs of {} have reached the "
              "limit of {}; wait for some, or submit many tasks as one --array",
              user, format_size(static_cast<std::int64_t>(most)));
}

void Submissions::accept(Job job, pb::JobRecord record) {
  const JobId id = job.id();
  cluster_.edit_record().set_last_job_id(number(id));
  job.write_description(std::move(record), txn_.writes());
  statistics_.note_submitted();
  editor_.add(std::move(job));
  dependencies_.await_those_of(view_.jobs.at(id));
  editor_.edit(id, [](Job& added) { added.note(pb::JobEvent::SUBMITTED); });
}

void Submissions::acknowledge() {
  const std::optional<Accepted> accepted = std::exchange(unacknowledged_, std::nullopt);
  if (!accepted) return;
  const Job* job = view_.jobs.find(accepted->job);
  pb::Envelope answer = submitted(accepted->job);
  answer.mutable_submitted()->set_waiting(job != nullptr && job->has_unplaced_task());
  answer.mutable_submitted()->mutable_notices()->Add(accepted->notices.begin(),
                                                     accepted->notices.end());
  txn_.reply(accepted->query, std::move(answer));
}

void Submissions::feed(Query query) {
  const pb::Feed& request = query.request.feed();
  const JobId id{request.job()};
  const std::uint64_t body_hash = hash_of(request);
  const auto key = check_tasks(request).and_then(
      [&] { return RequestKeys::key_of(query.caller, request.request_key(), id); });
  const auto earlier =
      key.and_then([&](const RequestKeys::Key& known) { return keys_.find(known, body_hash); });
  if (!earlier || earlier->has_value()) {
    txn_.reply(query, earlier ? fed(earlier->value_or(RequestKeys::Outcome()).first_index)
                              : refusal(earlier.error()));
    return;
  }
  const Job* pool = view_.jobs.find(id);
  if (pool == nullptr || !pool->is_open() ||
      !same_user(user_of(query.caller), pool->record().user())) {
    txn_.answer_from_store(std::move(query));
    return;
  }
  const auto first = add_tasks(*pool, request);
  if (first) keys_.remember(*key, {id, *first, body_hash});
  txn_.reply(query, first ? fed(*first) : refusal(first.error()));
}

/// Returns the index of the first.
Expected<std::uint32_t> Submissions::add_tasks(const Job& pool, const pb::Feed& request) {
  if (!request.tasks().empty()) {
    if (cluster_.disk() != Disk::ok)
      return fail(Code::disk_full,
                  "the scheduler's disk is full, so it takes no tasks until an admin makes room");
    if (const auto fits = check_bytes(pool.account().user, TaskFeed::memory_of(request)); !fits)
      return tl::unexpected(fits.error());
  }
  Expected<std::uint32_t> first;
  editor_.edit(pool.id(), [&](Job& job) {
    first = job.feed(request, txn_.writes()).map_error(with_code(Code::limit));
    if (first && request.close()) job.close("closed by its owner", txn_.now());
  });
  return first;
}

void Submissions::close_idle_pools() {
  const auto& pools = view_.jobs.open_pools();
  for (auto next = pools.begin(); next != pools.end();) {
    const auto [id, changed_at] = *next++;
    const Job& pool = view_.jobs.at(id);
    const Duration limit(pool.spec().pool().idle_limit_ms());
    if (txn_.now().uptime - changed_at < limit ||
        ended_tasks(pool.status()) < task_count(pool.spec()))
      continue;
    editor_.edit(id, [&](Job& job) {
      job.close(fmt::format("it had nothing to run for {}", format_duration(limit)), txn_.now());
    });
  }
}

}  // namespace berth::core
