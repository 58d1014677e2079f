#include "tools/berth/doctor/burn_in/test_bed.hpp"

#include <algorithm>
#include <cstring>
#include <set>

#include "core/views/nodes.hpp"
#include "native/sys/spawn.hpp"

namespace berth::tools::doctor {
namespace {

/// A plain file has no rule.
void add_device_files(const pb::Device& device, std::set<std::string>& paths) {
  for (const auto& file : device.files()) {
    if (file.has_number() && !file.path().empty()) paths.insert(file.path());
  }
}

std::set<std::string> device_files_of(const pb::NodeView& node) {
  std::set<std::string> paths;
  for (const auto& device : node.status().devices()) add_device_files(device, paths);
  return paths;
}

}  // namespace

std::string TestBed::obstacle(const pb::Device& device) const {
  if (views::drain_of(node_, device) != nullptr) return "it is drained";
  if (!device.healthy()) return "it is unhealthy: " + device.reason();
  if (!device.withheld().empty()) return device.withheld();
  const auto owners = views::owners_of(node_, device);
  if (owners.empty()) return "";
  return fmt::format("job {} has it", owners.front().assignment->container().job());
}

Devices TestBed::free_devices(const std::string& kind) const {
  Devices devices;
  for (const auto& device : node_.status().devices()) {
    if (device.kind() == kind && obstacle(device).empty()) devices.push_back(&device);
  }
  return devices;
}

Trial::Job TestBed::probing(ProbeOrder order, std::size_t tasks) const {
  std::ranges::copy(device_files_of(node_), std::back_inserter(order.files));
  const std::string text =
      nlohmann::json(order).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  return {.command = {native::sibling_program("berth"), "doctor", "--probe", text}, .tasks = tasks};
}

Expected<std::vector<Probed>> TestBed::results_of(Trial& trial) const {
  return trial.reports().and_then(
      [&](const std::vector<Trial::Report>& reports) -> Expected<std::vector<Probed>> {
        const auto& devices = node_.status().devices();
        std::vector<Probed> results;
        for (const auto& [id, said] : reports) {
          const auto device = std::ranges::find(devices, id, &pb::Device::id);
          if (!id.empty() && device == devices.end()) return fail("{} is new on the node", id);
          results.push_back({id.empty() ? nullptr : &*device, said});
        }
        return results;
      });
}

Expected<std::vector<Probed>> TestBed::probe(const Trial::Job& job) const {
  Trial trial = start(job);
  return results_of(trial);
}

std::vector<std::string> TestBed::wrong_files(const Probed& task, const Devices& allowed) const {
  std::set<std::string> own;
  for (const pb::Device* device : allowed) add_device_files(*device, own);
  const std::string who =
      "the task with " + (task.device == nullptr ? "no device" : task.device->id());
  std::vector<std::string> faults;
  std::vector<std::string> foreign;
  for (const auto& path : device_files_of(node_)) {
    const auto closed = task.report.closed.find(path);
    const int error = closed == task.report.closed.end() ? 0 : closed->second;
    // A busy device answers only once the rule has let the call through.
    const bool gets_through = error == 0 || error == EBUSY;
    if (own.contains(path) && !gets_through)
      faults.push_back(fmt::format("{} cannot open {}: {}", who, path, std::strerror(error)));
    if (!own.contains(path) && gets_through) foreign.push_back(path);
  }
  if (!foreign.empty()) faults.push_back(fmt::format("{} opens {}", who, fmt::join(foreign, ", ")));
  return faults;
}

bool are_nvidias(const Devices& devices) {
  return std::ranges::all_of(devices,
                             [](const pb::Device* device) { return device->plugin() == "nvidia"; });
}

Finding not_tried(const std::string& check, const Failure& cause) {
  return {check, Status::failure, "the trial did not finish: " + cause.message,
          "see 'berth show' and 'berth logs' of the job, and run this while the node is idle"};
}

}  // namespace berth::tools::doctor
