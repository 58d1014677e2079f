#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "core/node/inventory.hpp"
#include "core/node/node_actions.hpp"
#include "core/node/service_faults.hpp"

namespace berth::core {

/// What work on devices has changed, which the node then has to store or to tell the scheduler.
struct DeviceChanges {
  bool inventory = false;
  bool service_faults = false;
};

/// Makes one container's devices ready before it starts. Each device is programmed and then
/// prepared, as far as it needs either, and different devices are worked on side by side. Nothing
/// here is stored: after a crash the launch comes again, and the work begins anew.
///
/// Invariant: at most one step is under way on each device. A failure or a stop cancels only the
/// steps that have not begun, since an interruption could leave a card half programmed. A card's
/// bitstream counts as unknown from before its programming begins until that has succeeded.
class Preparation {
 public:
  explicit Preparation(pb::Launch launch) : launch_(std::move(launch)) {}

  /// The bitstream that has to be read before `begin`, if there is one.
  [[nodiscard]] std::optional<ReadBitstream> bitstream_to_read(const Inventory& inventory) const;

  /// Orders the first step on each device. `bitstream` is empty if the job names none.
  [[nodiscard]] DeviceChanges begin(Bitstream bitstream, Inventory& inventory, NodeStep& step);

  /// Whether this is the answer to a step that is under way, and not a repeated or a late one.
  [[nodiscard]] bool awaits(const pb::DeviceWork& done) const;

  /// Takes an answer that it `awaits`, and orders the next step on that device.
  [[nodiscard]] DeviceChanges take(const pb::DeviceWork& done, Inventory& inventory,
                                   ServiceFaults& faults, NodeStep& step);

  /// Only the first reason is kept.
  void note_failure(std::string reason);
  void stop() { stopped_ = true; }

  [[nodiscard]] bool is_working() const { return !steps_.empty(); }

  /// Says what is under way, for the job's owner.
  [[nodiscard]] std::string progress() const;

  // The outcome, once it is no longer working.
  [[nodiscard]] bool stopped() const { return stopped_; }
  [[nodiscard]] const std::string& failure() const { return failure_; }
  [[nodiscard]] bool device_at_fault() const { return device_at_fault_; }
  [[nodiscard]] const Bitstream& bitstream() const { return bitstream_; }
  pb::Launch take_launch() { return std::move(launch_); }

 private:
  void order(pb::DeviceWork::Action action, const pb::KnownDevice& device, NodeStep& step) const;
  DeviceChanges take_failure(const pb::DeviceWork& failed, Inventory& inventory,
                             ServiceFaults& faults);

  pb::Launch launch_;
  Bitstream bitstream_;
  /// The steps that are left, by device. The first of each is under way.
  std::map<std::string, std::deque<pb::DeviceWork::Action>> steps_;
  std::string failure_;
  bool device_at_fault_ = false;
  bool stopped_ = false;
};

}  // namespace berth::core
