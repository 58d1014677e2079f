#include "state/history_trimmer.hpp"

#include "state/keys.hpp"
#include "state/scheduler_store.hpp"

namespace berth::state {
namespace {

/// While the history is being read, each commit reads this many entries more than it wrote, and at
/// most this many bytes of descriptions.
constexpr std::size_t kEntriesPerSlice = 2000;
constexpr std::uint64_t kDescriptionBytesPerSlice = 16 * kMiB;
/// A finished job that the scheduler may take back is kept until this many more jobs have ended.
constexpr std::uint64_t kSparedFor = 10'000;
/// Outcomes are removed in blocks, whose keys differ only in their last two bytes.
constexpr std::uint64_t kOutcomesPerBlock = std::uint64_t{1} << 16U;

std::string outcome_block(std::uint64_t first_id) {
  const std::string key = outcome_key(core::JobId{first_id});
  return key.substr(0, key.size() - 2);
}

/// Completes an entry that a restore or an earlier release wrote. A job whose description cannot be
/// read counts for nobody, so that damage does not stop the trimming.
void add_user_and_bytes(JobDescriptions& descriptions, pb::HistoryEntry& entry) {
  for (const pb::Record& part :
       descriptions.read(core::JobId{entry.job()}).value_or(std::vector<pb::Record>())) {
    if (part.has_job()) entry.set_user(core::label_of(part.job().user()));
    entry.set_bytes(entry.bytes() + part.ByteSizeLong());
  }
}

}  // namespace

Expected<> HistoryTrimmer::after_commit(Store& store, const Batch& batch) {
  ended_ = std::max(ended_, batch.history_position());
  has_unread_ = has_unread_ || batch.history_position() != 0;
  {
    const std::scoped_lock lock(mutex_);
    for (const std::uint64_t position : batch.withdrawn_positions()) {
      shares_.withdraw(position);
      with_more_entries_.erase(position);
    }
    if (!has_unread_) return {};
    const auto all_read = read_slice(store, batch.size() + kEntriesPerSlice);
    if (!all_read) return tl::unexpected(all_read.error());
    has_unread_ = !*all_read;
    if (!has_unread_) shares_.take_excess(ended_, excess_);
  }
  return excess_.empty() ? Expected<>() : remove_excess(store);
}

std::optional<core::HistoryPlace> HistoryTrimmer::spare(std::uint64_t position,
                                                        std::uint64_t ended) {
  const std::scoped_lock lock(mutex_);
  const core::HistoryPlace place{position, ended + kSparedFor};
  return shares_.spare(position, place.forgotten_at) ? std::optional(place) : std::nullopt;
}

Expected<bool> HistoryTrimmer::read_slice(const Store& store, std::size_t max_entries) {
  const Store::View view(store);
  std::optional<JobDescriptions> descriptions;  // Most commits need none.
  std::uint64_t bytes_read = 0;
  bool goes_on = true;
  const auto add = [&](pb::Record record) {
    pb::HistoryEntry& entry = *record.mutable_history_entry();
    if (entry.user().empty()) {
      if (!descriptions) descriptions.emplace(store);
      add_user_and_bytes(*descriptions, entry);
      bytes_read += entry.bytes();
    }
    shares_.add(entry);
    if (!entry.two_records()) with_more_entries_.insert(entry.position());
    goes_on = --max_entries > 0 && bytes_read < kDescriptionBytesPerSlice;
    return goes_on;
  };
  return view.scan_from(kHistoryPrefix, history_key(shares_.next_position()), add).map([&] {
    return goes_on;
  });
}

Expected<> HistoryTrimmer::remove_excess(Store& store) {
  std::vector<std::string> keys;
  std::vector<std::string> prefixes;
  for (const auto& entry : excess_) {
    const core::JobId id = entry.job;
    keys.insert(keys.end(), {history_key(entry.position), job_key(id), status_key(id, true)});
    if (number(id) % kOutcomesPerBlock == 0 && number(id) > kOutcomesKept)
      prefixes.push_back(outcome_block(number(id) - kOutcomesKept - kOutcomesPerBlock));
    if (!with_more_entries_.contains(entry.position)) continue;
    keys.push_back(files_key(id));
    prefixes.insert(prefixes.end(), {task_prefix(id, true), events_prefix(id)});
  }
  return store.remove(keys, prefixes).map([&] {
    for (const auto& entry : excess_) with_more_entries_.erase(entry.position);
    excess_.clear();
  });
}

}  // namespace berth::state
