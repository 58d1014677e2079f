#include "core/node/service_faults.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/backoff.hpp"

namespace berth::core {
namespace {

/// The pauses are in ticks, and the longest is about a minute.
constexpr Backoff<int> kBackoff{1, 32};

std::string describe_failure(const pb::DeviceWork& work) {
  return fmt::format("{} it failed: {}; it returns once that works again", verb_of(work.action()),
                     work.error());
}

}  // namespace

void ServiceFaults::Countdown::start_pause() {
  pause_ = kBackoff.after(pause_);
  left_ = pause_;
}

ServiceFaults::Probes ServiceFaults::take_due() {
  Probes due;
  if (node_backoff_.is_due()) due.node = begin_probe(node_probe_);
  for (auto& [id, fault] : devices_) {
    if (fault.backoff.is_due()) due.devices.push_back(fault.probe);
  }
  return due;
}

std::vector<std::string> ServiceFaults::clear(const std::string& device) {
  if (device.empty()) start_fault_.clear();
  std::vector<std::string> files;
  std::erase_if(devices_, [&](const auto& entry) {
    if (!device.empty() && entry.first != device) return false;
    files.push_back(entry.second.probe.bitstream_file());
    last_failed_.erase(entry.first);
    return true;
  });
  std::erase_if(files,
                [&](const std::string& file) { return file.empty() || needs_bitstream(file); });
  return files;
}

std::string ServiceFaults::of_node() const {
  if (!rule_faults_.empty()) {
    const auto& [id, error] = *rule_faults_.begin();
    return fmt::format("it cannot apply the device rules of container {}: {}", to_string(id),
                       error);
  }
  return start_fault_.empty() ? script_fault_ : "it cannot start containers: " + start_fault_;
}

void ServiceFaults::note_scripts(const pb::NodeSelfRecord& self) {
  std::vector<std::string> faults;
  if (!self.health_fault().empty())
    faults.push_back(self.health_fault() + "; it opens once the check passes");
  if (!self.script_fault().empty())
    faults.push_back(self.script_fault() + "; it opens with 'berth resume'");
  script_fault_ = fmt::to_string(fmt::join(faults, "; also "));
}

std::optional<ProbeNode> ServiceFaults::begin_probe(const ProbeNode& probe) {
  if (std::exchange(probing_node_, true)) return std::nullopt;
  node_probe_ = {probe.staged, probe.in_image || !image_fault_.empty()};
  return node_probe_;
}

void ServiceFaults::end_probe(const Expected<>& outcome, bool only_images) {
  probing_node_ = false;
  start_fault_ = outcome || only_images ? "" : outcome.error().message;
  if (outcome || only_images) image_fault_ = outcome ? "" : outcome.error().message;
  if (outcome) {
    node_backoff_ = {};
  } else {
    node_backoff_.start_pause();
  }
}

bool ServiceFaults::note_rules(ContainerId id, const std::string& error) {
  if (error.empty()) return rule_faults_.erase(id) > 0;
  return std::exchange(rule_faults_[id], error) != error;
}

std::string ServiceFaults::of_device(const std::string& id) const {
  const auto found = devices_.find(id);
  return found == devices_.end() ? "" : found->second.reason;
}

void ServiceFaults::note_loaded(const std::string& device, const std::string& sha256) {
  loaded_.emplace(device, sha256);
}

bool ServiceFaults::blame_device(const pb::DeviceWork& failed, const std::string& sha256) {
  const std::string& device = failed.device().id();
  const bool programs = failed.action() == pb::DeviceWork::PROGRAM;
  const bool bitstream_is_good = loaded_.contains({device, sha256});
  if (programs && !bitstream_is_good && !failed.device_at_fault()) return false;
  if (devices_.contains(device)) return true;
  const JobId job = id_of(failed.assignment()).job;
  if (std::exchange(last_failed_[device], job) == job) return false;

  DeviceFault& fault = devices_[device];
  fault.reason = describe_failure(failed);
  fault.bitstream_is_good = bitstream_is_good;
  fault.probe.set_action(failed.action());
  *fault.probe.mutable_device() = failed.device();
  *fault.probe.mutable_assignment()->mutable_user() = node_user_;
  if (programs) fault.probe.set_bitstream_file(failed.bitstream_file());
  fault.backoff.start_pause();
  return true;
}

/// A device that has been prepared is cleaned up again, as after a container.
ServiceFaults::ProbeOutcome ServiceFaults::take_probed(const pb::DeviceWork& done) {
  const auto found = devices_.find(done.device().id());
  if (found == devices_.end()) return {};
  DeviceFault& fault = found->second;
  if (done.action() == pb::DeviceWork::CLEAN_UP) {
    fault.probe_failed = fault.probe_failed || !done.error().empty();
  } else {
    // A card is well if it only turns down a bitstream that it has never been seen to accept.
    fault.probe_failed =
        !done.error().empty() && (done.action() == pb::DeviceWork::PREPARE ||
                                  fault.bitstream_is_good || done.device_at_fault());
    if (fault.probe_failed) fault.reason = describe_failure(done);
  }
  ProbeOutcome outcome;
  if (done.action() == pb::DeviceWork::PREPARE && done.device().needs_clean_up()) {
    outcome.next_step = fault.probe;
    outcome.next_step->set_action(pb::DeviceWork::CLEAN_UP);
  } else if (fault.probe_failed) {
    fault.backoff.start_pause();
  } else {
    outcome.recovered = true;
    const std::string file = devices_.extract(found).mapped().probe.bitstream_file();
    if (!needs_bitstream(file)) outcome.spare_bitstream = file;
  }
  return outcome;
}

bool ServiceFaults::needs_bitstream(const std::string& file) const {
  return std::ranges::any_of(
      devices_, [&](const auto& entry) { return entry.second.probe.bitstream_file() == file; });
}

}  // namespace berth::core
