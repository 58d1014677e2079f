#pragma once

#include <deque>
#include <future>
#include <span>
#include <vector>

#include "state/store.hpp"

namespace berth::state {

/// Gives the descriptions of the unfinished jobs, as `description_of` does. It reads a few hundred
/// ahead on threads of its own, which takes half of a start off the caller's.
class DescriptionReader {
 public:
  /// `live` are the store's live records. The store must outlive the reader.
  DescriptionReader(const Store& store, std::span<const pb::Record> live);

  /// Quick for each job's first turn in the order of their statuses in `live`.
  Expected<std::vector<pb::Record>> take(core::JobId id);

 private:
  using Page = Expected<std::vector<pb::Record>>;

  void read_ahead(std::size_t from);

  Store::View view_;
  std::vector<core::JobId> ids_;
  std::size_t taken_ = 0;
  Page page_;
  std::deque<std::future<Page>> next_pages_;  // Last, so that their threads end first.
};

}  // namespace berth::state
