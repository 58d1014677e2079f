#include "state/description_reader.hpp"

#include "state/keys.hpp"
#include "state/scheduler_store.hpp"

namespace berth::state {
namespace {

/// A description may have 1 MiB.
constexpr std::size_t kJobsPerPage = 128;
/// With fewer the reader would often wait for a thread that has yet to get a processor.
constexpr std::size_t kPagesAhead = 4;

}  // namespace

DescriptionReader::DescriptionReader(const Store& store, std::span<const pb::Record> live)
    : view_(store) {
  for (const pb::Record& record : live) {
    if (record.has_job_status()) ids_.push_back(core::JobId{record.job_status().id()});
  }
  for (std::size_t page = 0; page < kPagesAhead; ++page) read_ahead(page * kJobsPerPage);
}

void DescriptionReader::read_ahead(std::size_t from) {
  if (from >= ids_.size()) return;
  std::vector<std::string> keys;
  for (std::size_t i = from; i < std::min(from + kJobsPerPage, ids_.size()); ++i)
    keys.push_back(job_key(ids_[i]));
  // A thread is not worth its memory to a small cluster.
  const auto how = ids_.size() > 2 * kJobsPerPage ? std::launch::async : std::launch::deferred;
  next_pages_.push_back(
      std::async(how, [this, keys = std::move(keys)] { return view_.get_all(keys); }));
}

Expected<std::vector<pb::Record>> DescriptionReader::take(core::JobId id) {
  if (taken_ == ids_.size() || ids_[taken_] != id) return description_of(view_, id);
  const std::size_t place = taken_++ % kJobsPerPage;
  if (place == 0) {
    page_ = next_pages_.front().get();
    next_pages_.pop_front();
    read_ahead(taken_ - 1 + (kPagesAhead * kJobsPerPage));
  }
  if (!page_) return page_;
  return with_files(view_, std::move((*page_)[place]));
}

}  // namespace berth::state
