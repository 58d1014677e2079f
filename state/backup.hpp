#pragma once

#include "state/store.hpp"

namespace berth::state {

/// Creates `folder`, private to this user, with a copy of the running store in `folder/store`. The
/// copy shares no file with the store, and is read back in full. A backup that fails leaves
/// nothing.
Expected<> write_backup(Store& store, const std::filesystem::path& folder);

/// Puts a new store with these records at `folder` in one step, and removes the one that was there.
Expected<> replace_store(const std::filesystem::path& folder,
                         const std::vector<pb::Record>& records);

}  // namespace berth::state
