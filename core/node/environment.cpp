#include "core/node/environment.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "core/amounts.hpp"

namespace berth::core {
namespace {

void append_item(std::string& list, const std::string& item) {
  if (!list.empty()) list += ',';
  list += item;
}

}  // namespace

std::vector<std::string> job_environment(const pb::Launch& launch, const Inventory& inventory) {
  const auto& container = launch.assignment().container();
  std::map<std::string, std::string, std::less<>> ours{
      {"BERTH_JOB_ID", std::to_string(container.job())},
      {"BERTH_TASK_INDEX", std::to_string(container.index())},
      {"BERTH_ATTEMPT", std::to_string(container.attempt())},
      {"BERTH_DEVICE_PATHS", ""}};
  for (const auto* device : inventory.devices()) {
    if (!device->visible_variable().empty()) ours.try_emplace(device->visible_variable());
  }
  auto resources = nlohmann::json::object();
  for (const auto& share : launch.assignment().devices()) {
    resources[share.kind()]["addresses"].push_back(share.id());
    resources[share.kind()]["share"] = static_cast<double>(share.share()) / kWhole;
    const auto* device = inventory.find(share.id());
    if (device == nullptr) continue;
    for (const auto& file : device->files()) append_item(ours["BERTH_DEVICE_PATHS"], file.path());
    if (!device->visible_variable().empty()) {
      append_item(ours[device->visible_variable()], device->id());
    }
  }
  ours["BERTH_RESOURCES"] = resources.dump();

  std::vector<std::string> environment;
  for (const auto& entry : launch.environment()) {
    if (!ours.contains(std::string_view(entry).substr(0, entry.find('=')))) {
      environment.push_back(entry);
    }
  }
  for (const auto& [name, value] : ours) environment.push_back(fmt::format("{}={}", name, value));
  return environment;
}

}  // namespace berth::core
