#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "state/store.hpp"

namespace berth::state {

enum class Descriptions : bool { included, left_out };

/// Opens the scheduler's store, which becomes cluster `new_cluster_id` if it is new. A damaged one
/// is left as it is, and is an error: nothing else knows the queue.
Expected<OpenedStore> open_scheduler_store(const std::filesystem::path& folder,
                                           const std::string& new_cluster_id,
                                           Access access = Access::read_write,
                                           Descriptions descriptions = Descriptions::included);

/// Reads a job's description: its own record and that of its files, as far as they exist. It is
/// quickest for ascending ids, which is how a start reads them. It must not outlive the store.
class JobDescriptions {
 public:
  explicit JobDescriptions(const Store& store) : jobs_(store), files_(store) {}

  Expected<std::vector<pb::Record>> read(core::JobId id);

 private:
  Store::Cursor jobs_;
  Store::Cursor files_;
};

/// Gives the finished jobs their JobOutcome, if none has one, as in a store from before format 3.
/// A job whose status cannot be read gets none.
Expected<> add_missing_outcomes(Store& store);

}  // namespace berth::state
