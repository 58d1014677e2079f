#include "core/node/environment.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "base/amounts.hpp"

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
  std::vector<const pb::KnownDevice*> owned;
  std::vector<std::string> paths;
  auto resources = nlohmann::json::object();
  for (const auto& share : launch.assignment().devices()) {
    const auto* device = inventory.find(share.id());
    const std::string& address =
        device == nullptr || device->address().empty() ? share.id() : device->address();
    resources[share.kind()]["addresses"].push_back(address);
    resources[share.kind()]["share"] = static_cast<double>(share.share()) / kWhole;
    if (device == nullptr) continue;
    owned.push_back(device);
    for (const auto& file : device->files()) {
      if (!file.path().empty() && std::ranges::count(paths, file.path()) == 0)
        append_item(ours["BERTH_DEVICE_PATHS"], paths.emplace_back(file.path()));
    }
    if (!device->visible_variable().empty()) append_item(ours[device->visible_variable()], address);
  }
  std::set<std::string, std::less<>> unset;
  for (const auto* device : inventory.devices()) {
    if (device->visible_variable().empty()) continue;
    const auto is_like = [&](const pb::KnownDevice* own) { return own->kind() == device->kind(); };
    const auto is_unlistable = [&](const pb::KnownDevice* own) {
      return is_like(own) && own->plugin() == device->plugin() && own->visible_variable().empty();
    };
    unset.insert(device->visible_variable());
    if (std::ranges::any_of(owned, is_unlistable)) ours.erase(device->visible_variable());
    if (std::ranges::none_of(owned, is_like)) ours.try_emplace(device->visible_variable());
  }
  ours["BERTH_RESOURCES"] =
      resources.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);

  std::vector<std::string> environment;
  for (const auto& entry : launch.environment()) {
    const auto name = std::string_view(entry).substr(0, entry.find('='));
    if (!ours.contains(name) && !unset.contains(name)) environment.push_back(entry);
  }
  for (const auto& [name, value] : ours) environment.push_back(fmt::format("{}={}", name, value));
  return environment;
}

}  // namespace berth::core
