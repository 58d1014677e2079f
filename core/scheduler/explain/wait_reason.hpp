#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/scheduler/explain/shortage.hpp"
#include "core/scheduler/queues/shares.hpp"

namespace berth::core {

/// The causes for which an unfinished job makes no progress. To add one, add its struct here and to
/// `WaitCause`, with a new `pb::Wait::Kind`. Then return it from the Explainer, and give it its
/// words in wait_text.cpp. One without a kind or without words does not compile.
namespace wait {

/// All its tasks run.
struct Nothing {
  static constexpr auto kKind = pb::Wait::NOTHING;
};

struct StoreUnwritable {
  static constexpr auto kKind = pb::Wait::STORE_UNWRITABLE;
};

struct DiskFull {
  static constexpr auto kKind = pb::Wait::DISK_FULL;
};

/// An attempt is on a node that is offline.
struct NodeOffline {
  static constexpr auto kKind = pb::Wait::NODE_OFFLINE;
  std::string node;
  Duration lost_after{0};
};

/// It has been told to stop, and will be killed if it does not.
struct Stopping {
  static constexpr auto kKind = pb::Wait::STOPPING;
  std::string why;
};

struct Interrupted {
  static constexpr auto kKind = pb::Wait::INTERRUPTED;
};

/// It may have run after the backup that the store was restored from.
struct Quarantined {
  static constexpr auto kKind = pb::Wait::QUARANTINED;
  JobId job{};
  bool outline_only = false;
  std::vector<std::string> unconfirmed_nodes;
};

struct Held {
  static constexpr auto kKind = pb::Wait::HELD;
  JobId job{};
  pb::Hold hold;
};

/// It cannot start unless the cluster or its settings change.
struct Never {
  static constexpr auto kKind = pb::Wait::NEVER;
  Failure why;
};

struct AfterJobs {
  static constexpr auto kKind = pb::Wait::AFTER_JOBS;
  std::vector<JobId> jobs;
};

struct AfterJobThatNeverEnds {
  static constexpr auto kKind = pb::Wait::AFTER_JOB_THAT_NEVER_ENDS;
  JobId job{};
};

struct AfterLostJob {
  static constexpr auto kKind = pb::Wait::AFTER_LOST_JOB;
  JobId job{};
  std::string node;
};

/// Its tasks have their room, and none runs yet.
struct Starting {
  static constexpr auto kKind = pb::Wait::STARTING;
  std::string node;
  std::string note;  ///< What the node is doing, such as which image it fetches.
};

struct AfterStages {
  static constexpr auto kKind = pb::Wait::AFTER_STAGES;
  std::vector<std::string> stages;
};

struct GangStopping {
  static constexpr auto kKind = pb::Wait::GANG_STOPPING;
};

struct MaxRunning {
  static constexpr auto kKind = pb::Wait::MAX_RUNNING;
  std::uint32_t waiting = 0;
  std::uint32_t most = 0;
};

struct ExecutorsFull {
  static constexpr auto kKind = pb::Wait::EXECUTORS_FULL;
  std::uint32_t waiting = 0;
  std::uint32_t executors = 0;
};

struct AtLimit {
  static constexpr auto kKind = pb::Wait::AT_LIMIT;
  Limit limit;
};

/// A better-ranked job waits for a limit that both count against.
struct BehindAtLimit {
  static constexpr auto kKind = pb::Wait::BEHIND_AT_LIMIT;
  JobId job{};
  Limit limit;
};

/// A better-ranked job wants the same room.
struct JobAhead {
  enum class Why : std::uint8_t {
    older,
    queue_below_share,
    queue_below_guarantee,
    priority,
    reservation,
    user_below_share,
    own_priority,  ///< The waiting job's user gave `own_first` a higher priority.
  };

  JobId job{};
  Why why = Why::older;
  Account account;
  /// The other job's share or priority, and the waiting job's.
  double theirs = 0;
  double ours = 0;
  JobId own_first{};
};

/// It would fit, were it not for these jobs' reservations.
struct ReservedForOthers {
  std::vector<JobId> jobs;
  /// A job with a time limit under this could use the room. It is 0 if none could.
  Duration backfill_limit{0};
  bool lends_to_limited = false;  ///< Any job with a time limit under a week could.
};

struct OwnReservation {
  std::vector<std::string> nodes;
  std::vector<JobId> victims;    ///< The jobs that it is preempting.
  std::int64_t expected_at = 0;  ///< By when it is free, or 0 if the time limits do not tell.
};

struct NoRoom {
  static constexpr auto kKind = pb::Wait::NO_ROOM;
  std::shared_ptr<const Shortage> shortage;
  std::variant<Nothing, JobAhead, ReservedForOthers, OwnReservation> prospect;
};

}  // namespace wait

using WaitCause =
    std::variant<wait::Nothing, wait::StoreUnwritable, wait::DiskFull, wait::NodeOffline,
                 wait::Stopping, wait::Interrupted, wait::Quarantined, wait::Held, wait::Never,
                 wait::AfterJobs, wait::AfterJobThatNeverEnds, wait::AfterLostJob, wait::Starting,
                 wait::AfterStages, wait::GangStopping, wait::MaxRunning, wait::ExecutorsFull,
                 wait::AtLimit, wait::BehindAtLimit, wait::NoRoom>;

struct WaitReason {
  WaitCause cause;
  std::string stage;  ///< The stage that it is about, if the job has several.

  [[nodiscard]] pb::Wait::Kind kind() const {
    return std::visit([]<class Cause>(const Cause&) { return Cause::kKind; }, cause);
  }

  [[nodiscard]] bool is_never() const {
    return std::holds_alternative<wait::Never>(cause) ||
           std::holds_alternative<wait::AfterJobThatNeverEnds>(cause);
  }

  [[nodiscard]] std::int64_t expected_at() const {
    const auto* no_room = std::get_if<wait::NoRoom>(&cause);
    const auto* own =
        no_room == nullptr ? nullptr : std::get_if<wait::OwnReservation>(&no_room->prospect);
    return own == nullptr ? 0 : own->expected_at;
  }
};

}  // namespace berth::core
