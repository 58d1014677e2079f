#include "core/node/environment.hpp"

#include <map>
#include <nlohmann/json.hpp>
#include <optional>

#include "base/amounts.hpp"
#include "core/model/peers.hpp"
#include "core/node/card_numbers.hpp"
#include "core/node/share_memory.hpp"

namespace berth::core {
namespace {

constexpr const char* kPeerPaths = "BERTH_PEER_DEVICE_PATHS";
constexpr const char* kMemoryLimit = "BERTH_GPU_MEMORY_LIMIT";

using Values = std::map<std::string, std::string, std::less<>>;

struct Variables {
  Values set;       // These replace the job's.
  Values defaults;  // The job's replace these.
  /// The job's are dropped. It may have got them from another job that submitted it.
  std::set<std::string, std::less<>> unset{kPeerPaths, kMemoryLimit};
};

/// One of the container's own devices, as it is told of it.
struct Own {
  const pb::DeviceShare* share = nullptr;
  const pb::KnownDevice* device = nullptr;  // Null if the node does not know it.
  std::string variable;                     // The one that lists it, if any does.
  std::string address;
  std::optional<std::size_t> number;
};

void append_item(std::string& list, const std::string& item) {
  if (!list.empty()) list += ',';
  list += item;
}

/// Numbered cards come last, in the order of their numbers.
std::vector<Own> own_devices(const pb::Assignment& assignment, const Inventory& inventory,
                             bool isolated) {
  std::map<std::string, CardNumber> numbers;
  if (isolated) numbers = number_cards(assignment, inventory);
  std::vector<Own> owned;
  for (const auto& share : assignment.devices()) {
    Own& own = owned.emplace_back(Own{&share, inventory.find(share.id()), "", share.id()});
    if (const auto found = numbers.find(share.id()); found != numbers.end()) {
      own.variable = found->second.variable;
      own.number = found->second.number;
      own.address = std::to_string(found->second.number);
    } else if (own.device != nullptr) {
      own.variable = own.device->visible_variable();
      if (!own.device->address().empty()) own.address = own.device->address();
    }
  }
  std::ranges::stable_sort(owned, {}, &Own::number);
  return owned;
}

std::string resources_of(const std::vector<Own>& owned) {
  auto resources = nlohmann::json::object();
  std::map<std::string, int> listed;  // By variable.
  for (const Own& own : owned) {
    auto& kind = resources[own.share->kind()];
    kind["addresses"].push_back(own.address);
    kind["ids"].push_back(own.share->id());
    if (own.number) kind["ordinals"].push_back(std::to_string(listed[own.variable]++));
    kind["share"] = static_cast<double>(own.share->share()) / kWhole;
  }
  for (auto& kind : resources) {
    if (kind.contains("ordinals") && kind["ordinals"].size() != kind["ids"].size())
      kind.erase("ordinals");
  }
  return resources.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

void add_paths(const pb::Assignment& assignment, const std::vector<Own>& owned,
               const Inventory& inventory, Variables& variables) {
  std::set<std::string_view> listed;
  const auto add = [&](const pb::KnownDevice* device, const char* variable) {
    if (device == nullptr) return;
    for (const auto& file : device->files()) {
      if (!file.path().empty() && listed.insert(file.path()).second)
        append_item(variables.set[variable], file.path());
    }
  };
  variables.set["BERTH_DEVICE_PATHS"] = "";
  for (const Own& own : owned) add(own.device, "BERTH_DEVICE_PATHS");
  for (const auto* share : openable_devices(assignment))
    add(inventory.find(share->id()), kPeerPaths);
}

void add_vendors_variables(const std::vector<Own>& owned, const Inventory& inventory,
                           Variables& variables) {
  for (const Own& own : owned) {
    if (!own.variable.empty()) append_item(variables.set[own.variable], own.address);
    // By default CUDA counts the fastest card first.
    if (own.number && own.variable == kCudaVariable)
      variables.set["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID";
  }
  for (const auto* device : inventory.devices()) {
    const std::string& variable = device->visible_variable();
    if (variable.empty() || device->gone()) continue;
    const auto is_like = [&](const Own& own) {
      return own.device != nullptr && own.device->kind() == device->kind();
    };
    const auto is_unlistable = [&](const Own& own) {
      return is_like(own) && own.device->plugin() == device->plugin() && own.variable.empty();
    };
    variables.unset.insert(variable);
    if (std::ranges::any_of(owned, is_unlistable)) variables.set.erase(variable);
    if (std::ranges::none_of(owned, is_like)) variables.set.try_emplace(variable);
  }
}

/// Left to themselves, TensorFlow takes all of a card's memory at its start, and JAX most of it.
void add_share_variables(const std::vector<Own>& owned, Variables& variables) {
  for (const Own& own : owned) {
    if (own.share->kind() != "gpu" || own.share->share() >= kWhole) continue;
    variables.defaults["TF_FORCE_GPU_ALLOW_GROWTH"] = "true";
    variables.defaults["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false";
    if (own.device == nullptr) continue;
    if (const auto bytes = memory_of_share(*own.device, own.share->share()))
      variables.set[kMemoryLimit] = std::to_string(*bytes);
  }
}

}  // namespace

std::vector<std::string> job_environment(const pb::Launch& launch, const Inventory& inventory,
                                         const pb::NodeStatus& machine) {
  const pb::Assignment& assignment = launch.assignment();
  const bool isolated = !machine.isolation().empty() && machine.isolation() != "off";
  const std::vector<Own> owned = own_devices(assignment, inventory, isolated);
  Variables variables{.set = {{"BERTH_JOB_ID", std::to_string(assignment.container().job())},
                              {"BERTH_TASK_INDEX", std::to_string(assignment.container().index())},
                              {"BERTH_ATTEMPT", std::to_string(assignment.container().attempt())},
                              {"BERTH_RESOURCES", resources_of(owned)}}};
  add_paths(assignment, owned, inventory, variables);
  add_vendors_variables(owned, inventory, variables);
  add_share_variables(owned, variables);

  std::vector<std::string> environment;
  for (const auto& entry : launch.environment()) {
    const auto name = std::string_view(entry).substr(0, entry.find('='));
    if (variables.set.contains(name) || variables.unset.contains(name)) continue;
    environment.push_back(entry);
    if (const auto given = variables.defaults.find(name); given != variables.defaults.end())
      variables.defaults.erase(given);
  }
  variables.set.merge(variables.defaults);
  for (const auto& [name, value] : variables.set)
    environment.push_back(fmt::format("{}={}", name, value));
  return environment;
}

}  // namespace berth::core
