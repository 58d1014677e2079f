#include "core/node/service_faults.hpp"

#include <algorithm>

namespace berth::core {
namespace {

/// About a minute.
constexpr int kLongestPauseTicks = 32;

std::string describe_failure(const pb::DeviceWork& work) {
  const char* verb = work.action() == pb::DeviceWork::PROGRAM ? "programming" : "preparing";
  return fmt::format("{} it failed: {}; it returns once that works again", verb, work.error());
}

}  // namespace

void ServiceFaults::Backoff::rest() {
  pause_ = std::clamp(2 * pause_, 1, kLongestPauseTicks);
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
  std::vector<std::string> images;
  std::erase_if(devices_, [&](const auto& entry) {
    if (!device.empty() && entry.first != device) return false;
    images.push_back(entry.second.probe.image_file());
    last_failed_.erase(entry.first);
    return true;
  });
  std::erase_if(images, [&](const std::string& file) { return file.empty() || needs_image(file); });
  return images;
}

std::string ServiceFaults::of_node() const {
  if (!rule_faults_.empty()) {
    const auto& [id, error] = *rule_faults_.begin();
    return fmt::format("it cannot apply the device rules of container {}: {}", to_string(id),
                       error);
  }
  return start_fault_.empty() ? "" : "it cannot start containers: " + start_fault_;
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
    node_backoff_.rest();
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

bool ServiceFaults::blame_device(const pb::DeviceWork& failed, const std::string& sha256,
                                 const pb::User& owner) {
  const std::string& device = failed.device().id();
  const bool programs = failed.action() == pb::DeviceWork::PROGRAM;
  const bool image_is_good = loaded_.contains({device, sha256});
  if (programs && !image_is_good && !failed.device_at_fault()) return false;
  if (devices_.contains(device)) return true;
  const JobId job = id_of(failed.assignment()).job;
  if (std::exchange(last_failed_[device], job) == job) return false;

  DeviceFault& fault = devices_[device];
  fault.reason = describe_failure(failed);
  fault.image_is_good = image_is_good;
  fault.probe.set_action(failed.action());
  *fault.probe.mutable_device() = failed.device();
  *fault.probe.mutable_assignment()->mutable_user() = owner;
  if (programs) fault.probe.set_image_file(failed.image_file());
  fault.backoff.rest();
  return true;
}

/// A device that has been prepared is released again, as after a container.
ServiceFaults::Sequel ServiceFaults::take_probed(const pb::DeviceWork& done) {
  const auto found = devices_.find(done.device().id());
  if (found == devices_.end()) return {};
  DeviceFault& fault = found->second;
  if (done.action() == pb::DeviceWork::RELEASE) {
    fault.probe_failed = fault.probe_failed || !done.error().empty();
  } else {
    // A card that takes the command, and turns down an image of unknown worth, is well.
    fault.probe_failed = !done.error().empty() && (done.action() == pb::DeviceWork::PREPARE ||
                                                   fault.image_is_good || done.device_at_fault());
    if (fault.probe_failed) fault.reason = describe_failure(done);
  }
  Sequel sequel;
  if (done.action() == pb::DeviceWork::PREPARE && done.device().needs_release()) {
    sequel.work = fault.probe;
    sequel.work->set_action(pb::DeviceWork::RELEASE);
  } else if (fault.probe_failed) {
    fault.backoff.rest();
  } else {
    sequel.recovered = true;
    const std::string image = devices_.extract(found).mapped().probe.image_file();
    if (!needs_image(image)) sequel.spare_image = image;
  }
  return sequel;
}

bool ServiceFaults::needs_image(const std::string& file) const {
  return std::ranges::any_of(
      devices_, [&](const auto& entry) { return entry.second.probe.image_file() == file; });
}

}  // namespace berth::core
