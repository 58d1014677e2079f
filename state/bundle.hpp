#pragma once

// A store's work grows with the number of its entries, and most jobs have one task and a handful of
// events. Such a job keeps them in a pb::Bundle inside the entry of its status. That halves its
// entries, and saves a busy scheduler about 30% of its CPU time. Nothing outside state/ sees a
// bundle: `Bundler` makes them on the way in, and `unbundle` takes them apart on the way out.

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/failure.hpp"
#include "proto/bundle.pb.h"
#include "state/batch.hpp"

namespace berth::state {

/// Appends the plain records that a stored one stands for: itself, and those in its bundle.
void unbundle(pb::Record stored, std::vector<pb::Record>& records);

/// Turns the batches for one store into the entries that the store holds.
///
/// A job is bundled from its first event on, unless it has staged files. Once a second task begins
/// or its events outgrow the bundle, its records move to their own keys for good.
///
/// Invariant: a job whose status has a bundle has no task under a key of its own, and the bundle
/// has its newest events. `live_` agrees with the store, provided that every result is committed.
class Bundler {
 public:
  /// Reads an entry as the store has it now.
  using Read = std::function<Expected<std::optional<pb::Record>>(std::string_view key)>;

  /// Passes the entries to `write`. Of two with the same key, the later one counts. The store is
  /// read only to take a bundle apart, and for a job that this object has not yet seen.
  Expected<> encode(const Batch& batch, const Read& read, const Batch::Visitor& write);

  /// Must be called if the entries of an `encode` do not reach the store.
  void reset() { live_.clear(); }

 private:
  struct Entry;
  struct Changes;

  struct Bundle {
    pb::OpaqueBundle parts;
    std::string task_id;  // As in the task's key. Empty until the task begins.
    bool is_all = false;  // The job is known to have no other events, and no staged files.
  };

  /// Takes the job's bundle from `live_`, or else from the store. A new job gets an empty one.
  Expected<std::optional<Bundle>> take_bundle(core::JobId job, const Changes& changes,
                                              const Read& read);
  static Expected<> dissolve_if_stored(core::JobId job, const Bundle& bundle, const Read& read,
                                       const Batch::Visitor& write);
  static bool fits(const Changes& changes, const Bundle& bundle);
  static void absorb(const Changes& changes, Bundle& bundle);

  /// Unfinished jobs that have been written, with their bundles if they have any.
  std::unordered_map<core::JobId, std::optional<Bundle>> live_;
};

}  // namespace berth::state
