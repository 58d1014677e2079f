#pragma once

#include <string>

#include "proto/plugin.pb.h"

namespace berth::core {

/// What a node remembers of its devices and no plugin can tell it: the faults that have been seen,
/// and the bitstream that each FPGA holds. It lasts until the machine reboots.
///
/// Invariant: a card is said to hold a bitstream only if it has had no hardware fault, and no other
/// user's job, since that bitstream was loaded.
class DeviceStates {
 public:
  using Records = google::protobuf::RepeatedPtrField<pb::DeviceState>;

  explicit DeviceStates(Records stored = {}) : records_(std::move(stored)) {}

  [[nodiscard]] const Records& records() const { return records_; }

  /// The state is empty for a device of which nothing is remembered.
  [[nodiscard]] const pb::DeviceState& of(const std::string& id) const;

  void set_bitstream(const std::string& id, const std::string& sha256, const std::string& name);
  void forget_bitstream(const std::string& id);

  /// Notes whose job has the card now, and returns whether that is another user than before. A job
  /// can load any bitstream by itself, so another user cannot rely on what the card holds.
  bool pass_to(const std::string& id, const pb::User& user);

  /// Remembers the faults in a plugin's successful answer; a card's fault is its parts' too. Clears
  /// the fault of each device that has been well for the answer's `fault_hold_ms`, unless that
  /// fault lasts.
  void note_faults(const pb::Discovery& found);

  /// Sets a fault that only `clear_faults` removes.
  void set_lasting_fault(const std::string& id, const std::string& fault);

  /// A card's id means its parts too, and an empty one every fault that does not last.
  void clear_faults(const std::string& id);

 private:
  pb::DeviceState& edit(const std::string& id);

  Records records_;
};

/// Whether the device has a fault that only an admin can clear.
inline bool has_lasting_fault(const pb::DeviceState& state) {
  return !state.fault().empty() && state.fault_at() == 0;
}

}  // namespace berth::core
