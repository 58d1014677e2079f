#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/failure.hpp"
#include "core/model/ids.hpp"
#include "core/node/node_actions.hpp"

namespace berth::core {

/// The job id in the work that probes a device. No job has it.
inline constexpr JobId kProbeJob{0};

/// The failures of its own that a node has met while starting containers. Each keeps the node or a
/// device out of service until a probe passes, and probes come at lengthening intervals. Nothing
/// here is stored: after a restart, the next container finds the fault again at no cost to its job.
class ServiceFaults {
 public:
  /// Devices are probed as `node_user`, who runs the node manager.
  explicit ServiceFaults(pb::User node_user) : node_user_(std::move(node_user)) {}

  struct Probes {
    std::optional<ProbeNode> node;
    std::vector<pb::DeviceWork> devices;
  };

  /// Returns the probes to send now. Call it at every tick of the node.
  Probes take_due();

  /// Forgets the fault of one device or, with an empty id, those of all devices and of starting
  /// containers. Returns the bitstream files that no probe needs any more.
  std::vector<std::string> clear(const std::string& device);

  // ---- The whole node ----

  /// Why the node takes no work. It is empty if it does.
  [[nodiscard]] std::string of_node() const;

  /// Why it takes no task in an image. It is empty if it does.
  [[nodiscard]] const std::string& of_images() const { return image_fault_; }

  /// Returns the probe to send, unless one is under way.
  std::optional<ProbeNode> begin_probe(const ProbeNode& probe);
  void end_probe(const Expected<>& outcome, bool only_images);

  /// An empty error says that the container's rules are in force, or that it has gone. Returns
  /// whether that changes anything.
  bool note_rules(ContainerId id, const std::string& error);

  /// Takes over the faults that the operator's scripts have found, which `NodeSelf` stores.
  void note_scripts(const pb::NodeSelfRecord& self);

  // ---- Devices ----

  /// Why the device takes no work. It is empty if it does.
  [[nodiscard]] std::string of_device(const std::string& id) const;

  void note_loaded(const std::string& device, const std::string& sha256);

  /// Judges failed work for a container, and returns whether the device is at fault. It is not if
  /// the bitstream has never been loaded into it, or if the same job has failed on it before and a
  /// probe has passed since.
  bool blame_device(const pb::DeviceWork& failed, const std::string& sha256);

  struct ProbeOutcome {
    std::optional<pb::DeviceWork> next_step;
    bool recovered = false;       ///< The device is in service again.
    std::string spare_bitstream;  ///< A file that no probe needs any more.
  };
  ProbeOutcome take_probed(const pb::DeviceWork& done);

  /// The device's probe that was due has not been sent, so it is due again after a pause.
  void skip_probe(const std::string& device) { devices_.at(device).backoff.start_pause(); }

  /// Whether the probe of some device loads this file, so that it has to be kept.
  [[nodiscard]] bool needs_bitstream(const std::string& file) const;

 private:
  /// Counts the ticks until the next probe. It stands still while a probe is under way.
  class Countdown {
   public:
    void start_pause();
    bool is_due() {
      if (left_ <= 0) return false;
      return --left_ == 0;
    }

   private:
    int pause_ = 0;
    int left_ = 0;
  };

  struct DeviceFault {
    std::string reason;
    pb::DeviceWork probe;
    bool bitstream_is_good = false;
    bool probe_failed = false;
    Countdown backoff;
  };

  pb::User node_user_;
  std::string start_fault_;
  std::string image_fault_;
  std::string script_fault_;
  ProbeNode node_probe_;
  bool probing_node_ = false;
  Countdown node_backoff_;
  std::map<ContainerId, std::string> rule_faults_;
  std::map<std::string, DeviceFault> devices_;
  std::map<std::string, JobId> last_failed_;              // By device.
  std::set<std::pair<std::string, std::string>> loaded_;  // Device ids and bitstreams' hashes.
};

}  // namespace berth::core
