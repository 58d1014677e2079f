#include "core/scheduler/api/holds.hpp"

#include "core/scheduler/explain/wait_text.hpp"
#include "core/scheduler/lifecycle/adoption.hpp"

namespace berth::core {

Failure for_admins_only() {
  return {Failure::Code::denied,
          "only an admin may do this: root, the scheduler's own user, or the holder of an admin's "
          "certificate"};
}

const Job* Holds::controlled_by(const Query& query) const {
  const Job* job = jobs_.find(query.subject());
  return job != nullptr && may_control(query.caller, job->record().user()) ? job : nullptr;
}

void Holds::hold(Query query) {
  if (controlled_by(query) != nullptr) {
    editor_.edit(query.subject(), [&](Job& job) {
      pb::Hold hold;
      hold.set_by(label_of(user_of(query.caller)));
      hold.set_by_owner(same_user(user_of(query.caller), job.record().user()));
      if (!job.status().has_stop() && (!job.status().has_hold() || !hold.by_owner()))
        job.set_hold(std::move(hold));
    });
    // Other jobs may have waited behind it.
    txn_.agenda().tries_all = true;
  }
  txn_.answer_from_store(std::move(query));
}

Expected<> Holds::check_release(const Job& job, const Query& query) const {
  const bool held_by_admin = job.status().has_hold() && !job.status().hold().by_owner();
  if (!query.caller.admin && (job.is_quarantined() || held_by_admin))
    return tl::unexpected(for_admins_only());
  if (!job.is_quarantined() || query.request.release().force()) return {};
  const std::vector<std::string> nodes = unconfirmed_nodes(cluster_, nodes_, sessions_);
  if (nodes.empty()) return {};
  return fail(Failure::Code::unavailable,
              "{} has not reported since the restore, and may be running job {}; wait for it, "
              "remove it, or give --force",
              first_of(nodes), number(job.id()));
}

void Holds::release(Query query) {
  if (const Job* held = controlled_by(query)) {
    if (const auto allowed = check_release(*held, query); !allowed) {
      txn_.refuse(query, allowed.error());
      return;
    }
    if (held->is_quarantined() || held->status().has_hold())
      txn_.log(fmt::format("job {} is released by {}", number(held->id()),
                           label_of(user_of(query.caller))),
               Remedy::released_job);
    editor_.edit(held->id(), [&](Job& job) {
      job.set_hold(std::nullopt);
      if (job.is_quarantined()) job.lift_quarantine(txn_.now(), txn_.writes());
    });
  }
  txn_.answer_from_store(std::move(query));
}

}  // namespace berth::core
