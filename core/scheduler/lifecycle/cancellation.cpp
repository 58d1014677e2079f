#include "core/scheduler/lifecycle/cancellation.hpp"

namespace berth::core {

void Cancellation::cancel(Query query) {
  const JobId id{query.request.cancel().job()};
  if (const Job* job = jobs_.find(id)) {
    if (may_control(query.caller, job->record().user())) stop(*job, query);
    txn_.answer_from_store(std::move(query));
  } else if (given_up_.node_of(id) != nullptr) {
    given_up_.park_cancel(id, std::move(query));
  } else {
    cancel_strays(std::move(query));
  }
}

void Cancellation::stop(const Job& job, const Query& query) {
  // Nodes that return later are then told to kill what they have of a job that only they knew.
  if (job.record().outline_only() && !job.status().has_stop())
    cluster_.edit_restore().add_accounted_for(number(job.id()));
  const bool by_owner = same_user(user_of(query.caller), job.record().user());
  editor_.edit(job.id(), [&](Job& own) {
    own.cancel(query.request.cancel().manner(), ending::cancelled(by_owner), txn_.now(),
               txn_.writes());
    for (const auto* attempt : own.open_attempts()) sessions_.stop(own, *attempt);
  });
  // Other jobs may have waited behind it.
  txn_.agenda().tries_all = true;
}

void Cancellation::cancel_strays(Query query) {
  const JobId id{query.request.cancel().job()};
  if (query.caller.admin) {
    for (const auto& [name, node] : nodes_.all()) {
      const auto& containers = node.capacity.containers();
      for (auto stray = containers.lower_bound({id});
           stray != containers.end() && stray->first.job == id; ++stray) {
        txn_.warn(fmt::format("killing container {} on {}, which belongs to no unfinished job",
                              to_string(stray->first), name));
        attempts_.fence(name, stray->first);
      }
    }
  }
  txn_.answer_from_store(std::move(query));
}

}  // namespace berth::core
