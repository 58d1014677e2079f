#include "core/scheduler/explain/wait_text.hpp"

#include <algorithm>
#include <span>

#include "core/spec/catalog.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kMaxNamed = 3;

std::string some_of(const std::vector<std::string>& names) {
  const auto shown = std::span(names).first(std::min(names.size(), kMaxNamed));
  return fmt::format(
      "{}{}", fmt::join(shown, ", "),
      names.size() > kMaxNamed ? fmt::format(" and {} more", names.size() - kMaxNamed) : "");
}

std::string some_jobs(const std::vector<JobId>& ids) {
  std::vector<std::string> names;
  std::ranges::transform(ids, std::back_inserter(names),
                         [](JobId id) { return std::to_string(number(id)); });
  return (names.size() == 1 ? "job " : "jobs ") + some_of(names);
}

std::string why_ahead(const wait::JobAhead& ahead) {
  using enum wait::JobAhead::Why;
  switch (ahead.why) {
    case queue_below_share:
      return fmt::format("queue {} has less than its share", ahead.account.queue);
    case queue_below_guarantee:
      return fmt::format("queue {} has {:.0f}% of its guarantee", ahead.account.queue,
                         100 * ahead.theirs);
    case priority:
      return fmt::format("it has priority {:.0f}, against {:.0f}", ahead.theirs, ahead.ours);
    case reservation:
      return "it has a reservation";
    case user_below_share:
      return fmt::format("{} has {:.0f}% of the cluster, against {:.0f}%", ahead.account.user,
                         100 * ahead.theirs, 100 * ahead.ours);
    case own_priority:
      return fmt::format("this job waits behind job {}, to which its user gave a higher priority",
                         number(ahead.own_first));
    case older:
      break;
  }
  return "it is older";
}

/// It has an overload for each cause, so one without words does not compile.
struct Wording {
  const SharingSettings& settings;

  std::string operator()(wait::Nothing) const { return {}; }
  std::string operator()(wait::StoreUnwritable) const {
    return "the scheduler's disk is full, so this is as last stored";
  }
  std::string operator()(wait::DiskFull) const {
    return "the scheduler's disk is full; it starts when there is room";
  }
  std::string operator()(const wait::NodeOffline& cause) const {
    return fmt::format("{} is offline; its work is given up after {} of silence", cause.node,
                       format_duration(cause.lost_after));
  }
  std::string operator()(const wait::Stopping& cause) const {
    return cause.why + "; waiting for it to stop";
  }
  std::string operator()(wait::Interrupted) const { return "it was sent SIGINT"; }

  std::string operator()(const wait::Quarantined& cause) const {
    if (!cause.unconfirmed_nodes.empty()) {
      return fmt::format("held: {} has not reported since the restore, and may be running it",
                         first_of(cause.unconfirmed_nodes));
    }
    if (cause.outline_only) {
      return fmt::format(
          "held: it is newer than the restored store, and no node has reported some of its tasks; "
          "'berth release {}' declares those lost",
          number(cause.job));
    }
    return fmt::format(
        "held: it was unfinished in the restored store, and may have run since; an admin can "
        "start it with 'berth release {}'",
        number(cause.job));
  }

  std::string operator()(const wait::Held& cause) const {
    return fmt::format("held by {}; {}'berth release {}' lets it go on", cause.hold.by(),
                       cause.hold.by_owner() ? "" : "an admin's ", number(cause.job));
  }
  std::string operator()(const wait::Never& cause) const { return cause.why.message; }
  std::string operator()(const wait::AfterJobs& cause) const {
    return fmt::format("waits for {} to end", some_jobs(cause.jobs));
  }
  std::string operator()(wait::AfterJobThatNeverEnds cause) const {
    return fmt::format("it waits for job {}, which can never end", number(cause.job));
  }
  std::string operator()(const wait::AfterLostJob& cause) const {
    return fmt::format(
        "waits for job {}, which was lost with {} and may yet succeed if that returns within a day",
        number(cause.job), cause.node);
  }
  std::string operator()(const wait::Starting& cause) const { return cause.note; }
  std::string operator()(const wait::AfterStages& cause) const {
    return "waits for stage " + some_of(cause.stages);
  }
  std::string operator()(wait::GangStopping) const {
    return "its gang starts again once all of it has stopped";
  }
  std::string operator()(wait::MaxRunning cause) const {
    return fmt::format("{} more wait, since max_running is {}", cause.waiting, cause.most);
  }
  std::string operator()(wait::ExecutorsFull cause) const {
    return fmt::format("{} more wait for room in its executors, of which it has {}", cause.waiting,
                       cause.executors);
  }
  std::string operator()(const wait::AtLimit& cause) const {
    return describe(cause.limit, settings);
  }
  std::string operator()(const wait::BehindAtLimit& cause) const {
    return fmt::format(
        "job {} goes first, and waits for {} within a limit of {} that both count against",
        number(cause.job), cause.limit.resource,
        format_resource(settings, cause.limit.resource, cause.limit.most));
  }
  std::string operator()(const wait::NoRoom& cause) const {
    return cause.shortage->describe() + std::visit(*this, cause.prospect);
  }

  // These three go on from the words for a shortage.

  std::string operator()(const wait::JobAhead& ahead) const {
    return fmt::format("; job {} goes first, since {}", number(ahead.job), why_ahead(ahead));
  }

  std::string operator()(const wait::ReservedForOthers& reserved) const {
    std::string text = "; the free room is reserved for " + some_jobs(reserved.jobs);
    if (!reserved.lends_to_limited && reserved.backfill_limit == Duration(0)) return text;
    return fmt::format(
        "{}, and takes only jobs with a time limit under {}", text,
        reserved.lends_to_limited ? "a week" : format_duration(reserved.backfill_limit));
  }

  std::string operator()(const wait::OwnReservation& own) const {
    if (own.victims.empty()) return "; reserved on " + some_of(own.nodes);
    return fmt::format("; it is preempting {} on {}", some_jobs(own.victims), some_of(own.nodes));
  }
};

bool names_bitstream(const pb::Resources& resources) {
  return std::ranges::any_of(resources.devices(),
                             [](const auto& request) { return !request.bitstream().empty(); });
}

}  // namespace

std::string first_of(const std::vector<std::string>& names) {
  return names.size() == 1 ? names.front()
                           : fmt::format("{} (and {} more)", names.front(), names.size() - 1);
}

std::string describe(const WaitReason& reason, const SharingSettings& settings) {
  return (reason.stage.empty() ? "" : reason.stage + ": ") +
         std::visit(Wording{settings}, reason.cause);
}

std::string describe_publicly(const WaitReason& reason, const pb::JobSpec& spec,
                              const SharingSettings& settings) {
  if (const auto* starting = std::get_if<wait::Starting>(&reason.cause))
    return "starting on " + starting->node;
  // These two causes describe what the job asks for, which includes the path of its bitstream.
  if (std::ranges::any_of(spec.groups(), names_bitstream, &pb::GroupSpec::resources) ||
      std::ranges::any_of(spec.executors(), names_bitstream, &pb::ExecutorSpec::resources)) {
    if (std::holds_alternative<wait::Never>(reason.cause)) return "the cluster could never hold it";
    if (std::holds_alternative<wait::NoRoom>(reason.cause))
      return "waits for room on a node with FPGAs";
  }
  return describe(reason, settings);
}

std::string describe(const Limit& limit, const SharingSettings& settings) {
  const auto text = [&](std::int64_t amount) {
    return format_resource(settings, limit.resource, amount);
  };
  std::string what = "the cluster's total";
  if (limit.scope == Limit::Scope::queue) what = "the ceiling of queue " + limit.account.queue;
  if (limit.scope == Limit::Scope::user)
    what = fmt::format("the limit for {} in queue {}", limit.account.user, limit.account.queue);
  std::string use;
  if (limit.needed <= limit.most) {
    use = fmt::format("{} of that in use{}, ", text(limit.used - limit.reserved),
                      limit.reserved > 0
                          ? fmt::format(" and {} reserved for earlier jobs", text(limit.reserved))
                          : "");
  }
  return fmt::format("{} is {} {}, {}and it needs {}", what, text(limit.most), limit.resource, use,
                     text(limit.needed));
}

}  // namespace berth::core
