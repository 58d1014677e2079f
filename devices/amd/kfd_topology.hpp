#pragma once

// What the topology of KFD, AMD's compute driver, says about a machine's GPUs.

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "proto/plugin.pb.h"

namespace berth::devices {

using KfdProperties = std::map<std::string, std::uint64_t, std::less<>>;

/// The lines of the form `key number`. Others are skipped.
KfdProperties parse_kfd_properties(std::string_view text);

/// Zero for a key that is missing, as many are on older kernels.
std::uint64_t value_of(const KfdProperties& properties, std::string_view key);

/// A GPU, or a partition of one.
struct KfdNode {
  std::uint64_t number = 0;
  KfdProperties properties;
  std::vector<KfdProperties> memory_banks;
  std::vector<KfdProperties> links;
  bool is_pci_function =
      false;  ///< sysfs shows that it has the address in `location_id` to itself.
};

/// The PCI address, as sysfs spells it. A partition's number shows as its function.
std::string pci_address(const KfdProperties& properties);

/// A device for each node, in their order, with all that the topology tells but files and model.
std::vector<pb::FoundDevice> describe_gpus(const std::vector<KfdNode>& nodes);

/// `devices` are those of `describe_gpus`, perhaps with better NUMA nodes.
pb::Topology describe_links(const std::vector<KfdNode>& nodes,
                            const std::vector<pb::FoundDevice>& devices);

}  // namespace berth::devices
