#pragma once

// Which of a node's devices a request gets.

#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "proto/model.pb.h"

namespace berth::core {

/// The attributes of a programmed FPGA: the SHA-256 of its bitstream, and the name that the job
/// gave.
inline constexpr std::string_view kBitstreamAttribute = "image";
inline constexpr std::string_view kBitstreamNameAttribute = "image_name";

/// Empty if the device has no such attribute.
const std::string& attribute_of(const pb::Device& device, std::string_view key);

/// Whether each word of `wanted` is in `model`, whatever the case and the punctuation. Numbers
/// match whole, so "a100 80g" is in "NVIDIA A100-SXM4-80GB" and "A10" is not. Commas separate
/// alternatives. A MIG instance is matched only by asking for "MIG" or its profile.
bool matches_model(std::string_view wanted, std::string_view model);

/// Whether the device could be one of those that the request gets, were it free.
bool suits(const pb::Device& device, const pb::DeviceRequest& request);

/// All that `suits` looks at. It refers to the device's strings.
inline auto traits_of(const pb::Device& device) {
  return std::tuple(std::string_view(device.kind()), std::string_view(device.model()),
                    device.memory_mib(), device.single_only(), device.whole_only(),
                    device.programmable());
}

/// Whether they suit the same requests.
inline bool suit_alike(const pb::Device& one, const pb::Device& other) {
  return traits_of(one) == traits_of(other);
}

bool holds_bitstream(const pb::Device& device, const pb::DeviceRequest& request);

/// The label of the link between two of a node's devices; see pb::Topology. Where no plugin gives
/// one, their NUMA nodes decide. Empty if nothing is known.
std::string link_between(const pb::NodeStatus& node, const pb::Device& one,
                         const pb::Device& other);

/// Lower is better.
int link_cost(std::string_view label);

struct Candidate {
  const pb::Device* device = nullptr;
  std::int64_t free = 0;
};

/// Keeps the best `count` of the candidates, which suit the request and have room for it. Cards
/// that hold the request's bitstream come first, then blank ones; a share goes to the fullest
/// device; and several whole ones are the set with the best links, or with `spread` the worst.
void choose_devices(const pb::NodeStatus& node, const pb::DeviceRequest& request, std::size_t count,
                    std::vector<Candidate>& candidates);

}  // namespace berth::core
