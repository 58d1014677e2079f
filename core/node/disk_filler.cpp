#include "core/node/disk_filler.hpp"

#include <algorithm>
#include <ranges>
#include <tuple>

namespace berth::core {
namespace {

/// Files are measured below this much room, or when the pace would use it up in so many looks.
constexpr std::int64_t kLow = 1024 * kMiB;
constexpr std::int64_t kLooksAhead = 8;
/// A smaller loss of room is blamed on nobody.
constexpr std::int64_t kLeastLoss = 16 * kMiB;
/// Samples lie at least this far apart, so that few are held.
constexpr std::int64_t kStep = 4 * kMiB;
/// Room that went longer than this ago counts only if it went from the reserve.
constexpr std::int64_t kBurstMs = 10'000;
/// Files are taken until there is this much room.
constexpr std::int64_t kEnough = 3 * DiskFiller::kReserve / 2;
/// A file system's clock lags the wall clock by a tick.
constexpr std::int64_t kTickMs = 20;

/// Whether `part` is so far below the mean that taking it would gain next to nothing.
bool is_slight(std::int64_t part, std::int64_t total, std::int64_t parts) {
  return part < total / parts / 4;
}

}  // namespace

struct DiskFiller::Growth {
  struct OfFile {
    Cut cut;
    std::int64_t bytes = 0;
    bool is_result = true;
  };

  const Task* task = nullptr;
  std::int64_t bytes = 0;  ///< Less what the task has freed.
  std::vector<OfFile> files;

  /// Temporary files go first, and then those that have grown most.
  std::vector<Cut> take(std::int64_t& lacking) {
    std::ranges::sort(files, {},
                      [](const OfFile& file) { return std::pair(file.is_result, -file.bytes); });
    std::vector<Cut> cuts;
    for (const OfFile& file : files) {
      if (lacking <= 0 || (file.is_result && is_slight(file.bytes, bytes, std::ssize(files))))
        break;
      cuts.push_back(file.cut);
      lacking -= file.bytes;
    }
    return cuts;
  }
};

DiskFiller::Verdict DiskFiller::look(std::int64_t wall_ms, std::int64_t free,
                                     const std::function<std::vector<Task>()>& measure) {
  const std::int64_t lost = samples_.empty() ? 0 : samples_.back().free - free;
  if (free >
      std::max(kLow, std::clamp<std::int64_t>(lost, 0, INT64_MAX / kLooksAhead) * kLooksAhead)) {
    samples_ = {{wall_ms, wall_ms, free}};
    return {};
  }
  if (free > kReserve && !samples_.empty() && samples_.back().folders && std::abs(lost) < kMiB) {
    samples_.back().held_until_ms = wall_ms;
    return {};
  }

  const std::vector<Task> tasks = measure();
  const Sample* before = free <= kReserve ? baseline(wall_ms, free) : nullptr;
  Verdict verdict = before != nullptr ? judge(tasks, *before, free) : Verdict();
  // The files are about to change, so this look is no baseline for another.
  if (!verdict.empty()) return verdict;

  std::map<std::string, Folder> folders;
  for (const Task& task : tasks) {
    Folder& folder = folders[task.container];
    for (const File& file : task.files) {
      folder.files[file.path] = {file.size, file.disk_bytes};
      if (!file.born_ms) folder.inodes.insert(file.inode);
    }
  }
  remember({wall_ms, wall_ms, free, std::move(folders)});
  return verdict;
}

/// The newest sample since which enough room has gone to blame somebody.
const DiskFiller::Sample* DiskFiller::baseline(std::int64_t wall_ms, std::int64_t free) const {
  bool is_before_reserve = false;
  for (const Sample& sample : std::views::reverse(samples_)) {
    if (is_before_reserve && wall_ms - sample.held_until_ms > kBurstMs) break;
    if (sample.free - free >= kLeastLoss) return &sample;
    is_before_reserve = sample.free > kReserve;
  }
  return nullptr;
}

void DiskFiller::remember(Sample sample) {
  while (!samples_.empty() && samples_.back().free <= sample.free) samples_.pop_back();
  if (samples_.size() > 1 && samples_.rbegin()[1].free - samples_.back().free < kStep &&
      (samples_.back().free > kReserve) == (sample.free > kReserve))
    samples_.pop_back();
  samples_.push_back(std::move(sample));
  while (samples_.size() > 1 && samples_[1].free - samples_.back().free >= kLeastLoss)
    samples_.pop_front();
}

/// A file that `before` does not have counts only if it is certain to be new, and not just renamed
/// or never measured.
DiskFiller::Growth DiskFiller::growth_of(const Task& task, const Sample& before) {
  static const Folder kEmpty;
  const Folder& then = before.folders && before.folders->contains(task.container)
                           ? before.folders->at(task.container)
                           : kEmpty;
  Growth growth{&task};
  std::int64_t net = 0;
  for (const auto& [path, extent] : then.files) net -= extent.disk_bytes;
  for (const File& file : task.files) {
    net += file.disk_bytes;
    Growth::OfFile grown{{file.path}, 0, file.is_result};
    if (const auto known = then.files.find(file.path); known != then.files.end()) {
      grown.cut.size = known->second.size;
      grown.bytes = file.disk_bytes - known->second.disk_bytes;
    } else if (file.born_ms ? *file.born_ms >= before.taken_ms - kTickMs
                            : before.folders && !then.inodes.contains(file.inode)) {
      grown.bytes = file.disk_bytes;
    }
    if (grown.bytes <= 0) continue;
    growth.bytes += grown.bytes;
    growth.files.push_back(std::move(grown));
  }
  growth.bytes = std::min(growth.bytes, net);
  return growth;
}

/// Tasks are to blame only if together they account for half of the room that has gone, so that
/// none is stopped for what others have written. As few are stopped as will free the reserve.
DiskFiller::Verdict DiskFiller::judge(const std::vector<Task>& tasks, const Sample& before,
                                      std::int64_t free) {
  std::vector<Growth> grown;
  std::map<std::uint32_t, std::int64_t> by_user;
  std::map<std::uint64_t, std::int64_t> by_job;
  std::int64_t total = 0;
  for (const Task& task : tasks) {
    Growth growth = growth_of(task, before);
    if (growth.bytes <= 0) continue;
    total += growth.bytes;
    by_user[task.user] += growth.bytes;
    by_job[task.job] += growth.bytes;
    grown.push_back(std::move(growth));
  }
  if (total < (before.free - free) / 2) return {};

  std::ranges::stable_sort(grown, std::greater(), [&](const Growth& one) {
    return std::tuple(by_user.at(one.task->user), by_job.at(one.task->job), one.bytes);
  });
  Verdict verdict;
  std::int64_t blamed = 0;
  std::int64_t lacking = kEnough - free;
  for (Growth& one : grown) {
    if (blamed >= total / 2 && free + blamed > kReserve) break;
    if (is_slight(one.bytes, total, std::ssize(grown))) continue;
    blamed += one.bytes;
    verdict[one.task->container] = one.take(lacking);
  }
  return verdict;
}

}  // namespace berth::core
