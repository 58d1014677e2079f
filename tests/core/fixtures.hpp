#pragma once

// Messages and records for the state machines.

#include <map>
#include <variant>

#include "core/node/device_forms.hpp"
#include "core/scheduler/api/queries.hpp"
#include "state/keys.hpp"
#include "state/memory_store.hpp"
#include "tests/core/checks.hpp"

namespace berth::test {

using state::MemoryStore;

inline const core::Caller kAlice{1000, 1000, false};
inline const core::Caller kBob{1001, 1001, false};
inline const core::Caller kAdmin{0, 0, true};
inline constexpr std::uint32_t kGpuMajor = 240;

/// From "JOB.GROUP.INDEX.ATTEMPT".
inline core::ContainerId container(std::string_view text) {
  return must(core::parse_container_id(text));
}

inline pb::FoundDevice gpu(const std::string& id, std::uint32_t minor_number,
                           std::uint32_t major_number = kGpuMajor) {
  pb::FoundDevice device;
  device.set_id(id);
  device.set_kind("gpu");
  device.set_healthy(true);
  device.set_visible_variable("CUDA_VISIBLE_DEVICES");
  auto& file = *device.add_files();
  file.set_path("/dev/card" + std::to_string(minor_number));
  file.mutable_number()->set_major_number(major_number);
  file.mutable_number()->set_minor_number(minor_number);
  return device;
}

/// The same device as its node offers it.
inline pb::Device offered(const pb::FoundDevice& device) {
  return core::shown_device(core::known_device(device));
}

inline pb::Discovery discovery(const std::vector<pb::FoundDevice>& devices,
                               const std::string& plugin = "static") {
  pb::Discovery found;
  found.set_plugin(plugin);
  found.mutable_devices()->Add(devices.begin(), devices.end());
  return found;
}

inline pb::Discovery failed_discovery(const std::string& plugin = "static") {
  pb::Discovery found = discovery({}, plugin);
  found.set_error("the tool hangs");
  return found;
}

/// 64 CPUs, 64G and the devices gpu0, gpu1 and so on.
inline pb::NodeStatus machine(std::uint32_t gpus) {
  pb::NodeStatus status;
  status.set_cpu(64 * kWhole);
  status.set_memory_bytes(kMiB * 1024 * 64);
  for (std::uint32_t i = 0; i < gpus; ++i)
    *status.add_devices() = offered(gpu(fmt::format("gpu{}", i), i));
  return status;
}

inline pb::JobSpec gpu_job(std::int64_t amount, std::uint32_t tasks = 1,
                           std::uint32_t retries = 0) {
  pb::JobSpec spec;
  spec.set_retries(retries);
  auto& group = *spec.add_groups();
  group.add_command("/bin/train");
  group.set_count(tasks);
  auto& request = *group.mutable_resources()->add_devices();
  request.set_kind("gpu");
  request.set_amount(amount);
  return spec;
}

inline pb::Assignment assignment(std::string_view id, const std::vector<std::string>& gpus,
                                 std::int64_t share = kWhole) {
  pb::Assignment made;
  *made.mutable_container() = core::to_ref(container(id));
  made.mutable_user()->set_uid(kAlice.uid);
  made.set_cpu(kWhole);
  for (const auto& device_id : gpus) {
    auto& device = *made.add_devices();
    device.set_id(device_id);
    device.set_kind("gpu");
    device.set_share(share);
  }
  return made;
}

inline pb::ContainerResult exited(int code) {
  pb::ContainerResult result;
  result.set_outcome(pb::ContainerResult::EXITED);
  result.set_exit_code(code);
  if (code != 0) result.set_reason(fmt::format("exited with {}", code));
  return result;
}

inline pb::ContainerResult ended_as(pb::ContainerResult::Outcome outcome) {
  pb::ContainerResult result;
  result.set_outcome(outcome);
  return result;
}

/// The actions of one type, in order.
template <class Wanted, class Action>
std::vector<Wanted> actions_of(const core::Step<Action>& step) {
  std::vector<Wanted> found;
  for (const auto& action : step.actions) {
    if (const auto* wanted = std::get_if<Wanted>(&action)) found.push_back(*wanted);
  }
  return found;
}

}  // namespace berth::test
