#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "state/store.hpp"

namespace berth::state {

/// All that can be read of a store, whatever state it is in.
struct PostMortem {
  std::vector<pb::Record> records;
  std::string damage;      ///< Empty if the store is sound.
  bool torn_tail = false;  ///< The last write is incomplete. It was never acknowledged.
  /// The damage may hide statuses of unfinished jobs, but the list of finished jobs is whole.
  bool hides_live_statuses_only = false;
};

/// Changes nothing in `folder`; a damaged store is salvaged from a temporary copy. Fails only for
/// a store that is out of reach or of an unknown format.
Expected<PostMortem> examine_store(const std::filesystem::path& folder);

}  // namespace berth::state
