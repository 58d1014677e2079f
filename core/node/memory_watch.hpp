#pragma once

#include <map>
#include <set>
#include <string>

#include "core/node/reporter.hpp"

namespace berth::core {

/// Has the memory of the shared devices measured, and stops a task that takes more than its share.
/// What a task puts on a peer's device counts against its gang's shares of that device.
///
/// Invariant: a task is stopped only if what is known to be its own has exceeded its limit in two
/// measurements in a row, and only once the figures are stored. Doubt leads to a warning alone.
class MemoryWatch {
 public:
  MemoryWatch(NodeState& state, Reporter& reporter) : state_(state), reporter_(reporter) {}

  /// Lists the devices on which a new container could exceed a limit. A container is watched only
  /// on those, so one that has started without a limit is never stopped for it.
  void plan(pb::ContainerRecord& record) const;

  /// Call it for a container that has started or been adopted. It repeats an earlier stop.
  void follow(const Container& container);

  /// Orders a measurement of each watched device that has none under way.
  void measure();
  void take(const pb::DeviceWork& measured);

 private:
  struct Device {
    int rounds_waited = 0;  ///< It is 0 while no measurement is under way.
    int rounds_in_doubt = 0;
    std::set<ContainerId> exceeding;  ///< At the latest measurement.
  };

  [[nodiscard]] std::vector<const pb::KnownDevice*> devices_to_watch(
      const Container& container) const;
  void order_measurement(const pb::KnownDevice& device);
  void measure_later();
  void note_doubt(const std::string& device, const std::string& doubt);
  void act_on(Container& container, const std::string& breach);
  void stop(const Container& container);

  NodeState& state_;
  Reporter& reporter_;
  std::map<std::string, Device> devices_;
  bool measures_later_ = false;
};

}  // namespace berth::core
