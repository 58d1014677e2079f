// Accepts or refuses jobs, counts them for their users and queues, and remembers the keys by which
// a repeated request is known.

#include "core/scheduler/api/catalog.hpp"
#include "core/scheduler/api/request_hash.hpp"
#include "core/scheduler/scheduler.hpp"
#include "core/spec/inheritance.hpp"
#include "core/spec/stages.hpp"
#include "core/spec/surroundings.hpp"

namespace berth::core {
namespace {

/// Longer than any client goes on repeating a submission.
constexpr Duration kRequestKeyLife = std::chrono::minutes(15);
constexpr std::size_t kMaxRequestKeyBytes = 128;

pb::Envelope submitted(JobId id, bool waiting) {
  pb::Envelope reply;
  reply.mutable_submitted()->set_job(number(id));
  reply.mutable_submitted()->set_waiting(waiting);
  return reply;
}

}  // namespace

std::optional<pb::Envelope> Scheduler::refuse_job(const Caller& caller, const Job& job,
                                                  bool queue_anyway) const {
  if (disk_ != Disk::ok) return disk_full();
  if (const auto own = pending_.find(job.account().user);
      own != pending_.end() && own->second.jobs >= max_pending_jobs_) {
    return failure(
        pb::Failure::LIMIT,
        fmt::format("{} has {} unfinished jobs, which is the scheduler's max_pending_jobs; wait "
                    "for some, or submit many tasks as one --array",
                    own->first, own->second.jobs));
  }
  if (auto refusal = refuse_bytes(job.account().user, job.bytes())) return refusal;
  for (const std::uint64_t awaited : job.status().waits_for()) {
    if (awaited == 0 || awaited > cluster_.last_job_id()) {
      return failure(pb::Failure::NOT_FOUND,
                     fmt::format("it is to come after job {}, and there is no such job", awaited));
    }
  }
  for (const std::uint32_t claimant :
       queue_anyway ? std::vector<std::uint32_t>() : job.claimants()) {
    const Claim claim = job.claim(claimant);
    const auto possible = could_ever_start(claim);
    if (possible) continue;
    if (sizes_.shuts_out(caller.uid, caller.name))
      return failure(pb::Failure::DENIED, possible.error().message);
    return failure(shares_.exceeded(claim, Shares::Beside::nothing) ? pb::Failure::LIMIT
                                                                    : pb::Failure::NEVER_FITS,
                   possible.error().message);
  }
  return std::nullopt;
}

std::optional<pb::Envelope> Scheduler::refuse_bytes(const std::string& user,
                                                    std::size_t more) const {
  if (const auto own = pending_.find(user); own != pending_.end()) more += own->second.bytes;
  if (const auto own = parked_bytes_.find(user); own != parked_bytes_.end()) more += own->second;
  if (more <= max_pending_bytes_) return std::nullopt;
  return failure(
      pb::Failure::LIMIT,
      fmt::format("the commands, environments and files of the unfinished jobs of {} have "
                  "reached the limit of {}; wait for some, or submit many tasks as one --array",
                  user, format_size(static_cast<std::int64_t>(max_pending_bytes_))));
}

void Scheduler::count_in(Job& job) {
  Pending& pending = pending_[job.account().user];
  ++pending.jobs;
  pending.bytes += job.bytes();
  job.set_priority(shares_.priority_of(job.spec(), job.record().by_admin()));
  count_priority(job, true);
  if (job.priority().own > 0) urgent_.insert(job.id());
}

void Scheduler::count_out(const Job& job) {
  const auto pending = pending_.find(job.account().user);
  pending->second.bytes -= job.bytes();
  if (const auto pool = pending->second.pool_bytes.extract(job.id()))
    pending->second.bytes -= pool.mapped();
  if (--pending->second.jobs == 0) pending_.erase(pending);
  count_priority(job, false);
  urgent_.erase(job.id());
}

void Scheduler::count_priority(const Job& job, bool in) {
  auto& priorities = priorities_by_queue_[job.account().queue];
  if (in) {
    ++priorities[job.priority()];
  } else if (--priorities.at(job.priority()) == 0) {
    priorities.erase(job.priority());
    if (priorities.empty()) priorities_by_queue_.erase(job.account().queue);
  }
}

void Scheduler::review_priorities() {
  for (const JobId id : urgent_) {
    Job& job = jobs_.at(id);
    const Priority priority = shares_.priority_of(job.spec(), job.record().by_admin());
    if (priority == job.priority()) continue;
    count_priority(job, false);
    job.set_priority(priority);
    count_priority(job, true);
    requeue(job);
  }
}

pb::Envelope Scheduler::submit(const Caller& caller, pb::Submit request) {
  const auto key = request_key_of(caller, request.request_key());
  if (!key) return failure(pb::Failure::INVALID, key.error().message);
  const std::uint64_t body_hash = key->second.empty() ? 0 : hash_of(request);
  if (const auto known = request_keys_.find(*key); known != request_keys_.end())
    return refuse_other_body(known->second, body_hash)
        .value_or(submitted(known->second.job, false));
  // The first pass bounds what the profiles are merged into.
  std::vector<std::string> notices;
  auto spec = normalize(std::move(*request.mutable_spec())).and_then([&](pb::JobSpec checked) {
    const bool changes = std::ranges::any_of(shapes_of(checked), [](const pb::Resources* shape) {
      return !shape->profile().empty() || !shape->counted().empty();
    });
    return resolve_resources(shares_.settings(), checked)
        .and_then([&](std::vector<std::string> found) -> Expected<pb::JobSpec> {
          notices = std::move(found);
          if (changes) return normalize(std::move(checked));
          return std::move(checked);
        });
  });
  if (!spec) return failure(pb::Failure::INVALID, spec.error().message);
  resolve_images(shares_.settings(), *spec);
  drop_needless_inherited_names(*spec);
  if (const auto checked = check_mounts_have_images(*spec).and_then(
          [&] { return check_staged_files(request.files()); });
      !checked) {
    return failure(pb::Failure::INVALID, checked.error().message);
  }
  const auto queue = choose_queue(shares_.settings(), caller, *spec);
  if (!queue) return failure(pb::Failure::DENIED, queue.error().message);
  spec->set_queue(*queue);
  std::ranges::move(executor_notices(*spec), std::back_inserter(notices));

  const JobId id{cluster_.last_job_id() + 1};
  pb::JobRecord record;
  record.set_id(number(id));
  *record.mutable_user() = user_of(caller);
  record.set_submitted_at(now_.wall_ms);
  record.set_by_admin(caller.admin);
  *record.mutable_spec() = std::move(*spec);
  Job made(std::move(record));
  pb::JobFiles files;
  if (!request.files().empty()) files.set_job(number(id));
  files.mutable_files()->Swap(request.mutable_files());
  made.set_files(std::move(files));
  if (auto refusal = refuse_job(caller, made, request.queue_anyway())) return std::move(*refusal);

  cluster_.set_last_job_id(number(id));
  cluster_changed_ = true;
  made.write_description(step_.writes);
  remember_request(*key, {.job = id, .body_hash = body_hash});
  statistics_.note_submitted();

  Job& job = add_job(std::move(made));
  job.note(pb::JobEvent::SUBMITTED);
  await_dependencies(job);
  touch(job);
  settle();
  pb::Envelope answer = submitted(id, job.has_unplaced_task());
  answer.mutable_submitted()->mutable_notices()->Add(notices.begin(), notices.end());
  return answer;
}

Expected<Scheduler::RequestKey> Scheduler::request_key_of(const Caller& caller,
                                                          const std::string& key) {
  if (key.size() > kMaxRequestKeyBytes)
    return fail("a request key has at most {} bytes", kMaxRequestKeyBytes);
  // Users with certificates share one uid.
  return RequestKey{caller.uid, caller.remote && !key.empty() ? caller.name + '\0' + key : key};
}

/// It undoes `request_key_of`, and the prefix between two zero bytes that `feed` adds.
Scheduler::KeyOwner Scheduler::owner_of(const RequestKey& key) {
  const auto& [uid, text] = key;
  if (uid != kNoUid) return {uid, ""};
  const std::size_t name = text.starts_with('\0') ? text.find('\0', 1) + 1 : 0;
  return {uid, text.substr(name, text.find('\0', name) - name)};
}

std::optional<pb::Envelope> Scheduler::refuse_other_body(const Request& first,
                                                         std::uint64_t body_hash) {
  if (first.body_hash == 0 || first.body_hash == body_hash) return std::nullopt;
  return failure(pb::Failure::INVALID,
                 fmt::format("this key was used for another request, for job {}; nothing was done, "
                             "and a new request needs a new key",
                             number(first.job)));
}

void Scheduler::remember_request(const RequestKey& key, const Request& request) {
  if (key.second.empty()) return;
  auto& stored = *put(step_.writes).mutable_request_key();
  stored.set_uid(key.first);
  stored.set_key(key.second);
  stored.set_job(number(request.job));
  stored.set_first_index(request.first_index);
  stored.set_body_hash(request.body_hash);
  request_keys_[key] = request;
  request_key_ages_[owner_of(key)].emplace_back(now_.uptime, key);
  if (request_keys_.size() > kMaxRequestKeys) expire_request_keys();
}

void Scheduler::forget_oldest_key_of(const KeyOwner& owner) {
  auto& ages = request_key_ages_.at(owner);
  const RequestKey& key = ages.front().second;
  auto& stored = *erase(step_.writes).mutable_request_key();
  stored.set_uid(key.first);
  stored.set_key(key.second);
  request_keys_.erase(key);
  ages.pop_front();
}

void Scheduler::expire_request_keys() {
  for (const auto& [owner, ages] : request_key_ages_) {
    while (!ages.empty() && now_.uptime - ages.front().first > kRequestKeyLife)
      forget_oldest_key_of(owner);
  }
  const auto count = [](const auto& entry) { return entry.second.size(); };
  while (request_keys_.size() > kMaxRequestKeys)
    forget_oldest_key_of(std::ranges::max_element(request_key_ages_, {}, count)->first);
  std::erase_if(request_key_ages_, [](const auto& entry) { return entry.second.empty(); });
}

}  // namespace berth::core
