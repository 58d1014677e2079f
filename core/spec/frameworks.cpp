#include "core/spec/frameworks.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "core/spec/training.hpp"

namespace berth::core {
namespace {

using Variables = std::vector<std::pair<const char*, std::string>>;

constexpr std::array<std::string_view, 23> kVariables{"JAX_COORDINATOR_ADDRESS",
                                                      "JAX_LOCAL_DEVICE_IDS",
                                                      "JAX_NUM_PROCESSES",
                                                      "JAX_PROCESS_ID",
                                                      "LOCAL_RANK",
                                                      "MASTER_ADDR",
                                                      "MASTER_PORT",
                                                      "NODE_RANK",
                                                      "OMPI_COMM_WORLD_LOCAL_RANK",
                                                      "OMPI_COMM_WORLD_RANK",
                                                      "OMPI_COMM_WORLD_SIZE",
                                                      "OMPI_MCA_orte_hnp_uri",
                                                      "PET_MASTER_ADDR",
                                                      "PET_MASTER_PORT",
                                                      "PET_NNODES",
                                                      "PET_NODE_RANK",
                                                      "PET_NPROC_PER_NODE",
                                                      "PET_RDZV_ENDPOINT",
                                                      "RANK",
                                                      "TF_CONFIG",
                                                      "WORLD_SIZE",
                                                      "_TASK_INDEX",
                                                      "_TASK_TYPE"};

const std::string& role_of(const pb::JobSpec& spec, const pb::Assignment& task) {
  return spec.groups(static_cast<int>(task.container().group())).name();
}

/// A task's place in a job that has only a chief and workers.
struct Place {
  const pb::Assignment& chief;
  std::string rank;
  std::string size;
  std::ptrdiff_t gpus = 0;

  [[nodiscard]] std::string chief_address() const { return address_of(chief.host(), chief.port()); }
};

Variables for_tensorflow(const pb::JobSpec& spec, const pb::Assignment& own,
                         std::span<const pb::Assignment* const> members) {
  if (members.size() < 2) return {};
  nlohmann::ordered_json config;
  for (const auto* member : members)
    config["cluster"][role_of(spec, *member)].push_back(address_of(member->host(), member->port()));
  config["task"] = {{"type", role_of(spec, own)}, {"index", own.container().index()}};
  config["environment"] = "cloud";
  return {{"TF_CONFIG", config.dump()}};
}

Variables for_pytorch(const Place& place) {
  const std::string port = std::to_string(place.chief.port());
  // torchrun takes its flags from the PET_ variables, and so does `accelerate launch`, which calls
  // it. That overrides the master's port, but leaves the endpoint, which goes first.
  Variables variables{
      {"MASTER_ADDR", place.chief.host()},
      {"MASTER_PORT", port},
      {"RANK", place.rank},
      {"NODE_RANK", place.rank},
      {"WORLD_SIZE", place.size},
      {"PET_MASTER_ADDR", place.chief.host()},
      {"PET_MASTER_PORT", port},
      {"PET_RDZV_ENDPOINT", place.chief_address()},
      {"PET_NNODES", place.size},
      {"PET_NODE_RANK", place.rank},
      {"PET_NPROC_PER_NODE", std::to_string(std::max<std::ptrdiff_t>(1, place.gpus))}};
  // Lightning takes LOCAL_RANK to mean that each GPU has its process, and waits for the others.
  if (place.gpus <= 1) variables.emplace_back("LOCAL_RANK", "0");
  return variables;
}

Variables for_jax(const Place& place) {
  std::string devices = "0";
  for (std::ptrdiff_t i = 1; i < place.gpus; ++i) devices += fmt::format(",{}", i);
  // `jax.distributed.initialize()` takes the rank and the size only from a launcher that it knows,
  // and Open MPI is the one that needs the fewest variables. Without the list of devices, it would
  // then use one GPU in each process.
  return {{"JAX_COORDINATOR_ADDRESS", place.chief_address()},
          {"JAX_NUM_PROCESSES", place.size},
          {"JAX_PROCESS_ID", place.rank},
          {"JAX_LOCAL_DEVICE_IDS", devices},
          {"OMPI_MCA_orte_hnp_uri", "0.0;tcp://" + place.chief_address()},
          {"OMPI_COMM_WORLD_SIZE", place.size},
          {"OMPI_COMM_WORLD_RANK", place.rank},
          {"OMPI_COMM_WORLD_LOCAL_RANK", "0"}};
}

}  // namespace

Expected<> check_framework(std::string_view name, bool with_servers) {
  if (std::ranges::count(kFrameworks, name) == 0) {
    return fail(
        "'{}' is neither tensorflow, pytorch nor jax; Lightning and accelerate go with pytorch",
        printable(name));
  }
  if (!with_servers || name == kTensorFlow) return {};
  return fail("{} has no parameter servers; remove the ps role", name == kJax ? "JAX" : "PyTorch");
}

std::vector<std::string> framework_variables(const pb::JobSpec& spec, const pb::Assignment& own,
                                             std::span<const pb::Assignment* const> members) {
  const std::string& framework = spec.training().framework();
  const Place place{
      .chief = *members.front(),
      .rank = std::to_string(role_of(spec, own) == kChief ? 0 : own.container().index() + 1),
      .size = std::to_string(members.size()),
      .gpus = std::ranges::count(own.devices(), "gpu", &pb::DeviceShare::kind)};
  Variables variables;
  if (framework == kTensorFlow) variables = for_tensorflow(spec, own, members);
  if (framework == kPyTorch) variables = for_pytorch(place);
  if (framework == kJax) variables = for_jax(place);
  std::vector<std::string> entries;
  entries.reserve(variables.size());
  for (const auto& [name, value] : variables) entries.push_back(fmt::format("{}={}", name, value));
  return entries;
}

bool is_framework_variable(std::string_view name) {
  return std::ranges::count(kVariables, name) > 0;
}

std::vector<std::string> training_notices(const pb::JobSpec& spec) {
  if (!spec.has_training()) return {};
  std::vector<std::int64_t> shares;
  for (const auto& group : spec.groups()) {
    // Parameter servers are reached without NCCL.
    if (group.name() == kParameterServer) return {};
    const auto& devices = group.resources().devices();
    const auto gpu = std::ranges::find(devices, "gpu", &pb::DeviceRequest::kind);
    if (group.name() == kTensorBoard || !group.apart().empty() || gpu == devices.end() ||
        gpu->amount() == 0)
      continue;
    shares.insert(shares.end(), std::min(group.count(), 2U), gpu->amount());
  }
  std::ranges::sort(shares);
  if (shares.size() < 2 || shares[0] + shares[1] > kWhole) return {};
  return {
      "warning: the ranks ask for shares of a GPU, so two may get the same card, which NCCL "
      "refuses "
      "(\"Duplicate GPU detected\"); give each a whole GPU, keep them apart by node, or use gloo"};
}

}  // namespace berth::core
