#pragma once

// What NVML and nvidia-smi both tell, and the decisions that do not depend on which of them did.

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "devices/nvidia/health.hpp"
#include "proto/plugin.pb.h"

namespace berth::devices::nvidia {

/// In place of an instance's number: all of them.
inline constexpr std::uint32_t kEveryInstance = 0xFFFFFFFF;

struct MigInstance {
  std::uint32_t card = 0;      ///< Its card's index.
  std::uint32_t position = 0;  ///< As in "Device 0" of `nvidia-smi -L`.
  std::uint32_t gpu_instance = 0;
  std::uint32_t compute_instance = 0;
  std::string uuid;     ///< Empty if unknown.
  std::string profile;  ///< Such as "1g.10gb".
  pb::FoundDevice own;  ///< Its memory, its holders, and a reason that is not its card's.
};

struct Survey {
  std::vector<pb::FoundDevice> cards;  ///< In the order of their indices, with no files.
  std::vector<MigInstance> instances;
  std::vector<std::string> warnings;
};

/// How cards are connected, by their indices.
struct Wiring {
  struct Card {
    std::vector<std::string> links;  ///< To each card before it. Empty where unknown.
    std::string cpus;
    std::optional<std::int32_t> numa_node;
  };
  std::vector<Card> cards;
};

struct Fault {
  std::string card;
  std::uint32_t gpu_instance = kEveryInstance;
  std::uint32_t compute_instance = kEveryInstance;
  Harm harm;
};

pb::FoundDevice new_card(std::uint32_t index);
bool has_uuid(const pb::FoundDevice& card);

/// Whether an id can be made of it. An instance's UUID may have slashes.
bool is_usable_uuid(std::string uuid);

/// Gives the card its id and its health. `source` names the witness, for the reason.
void finish_card(pb::FoundDevice& card, const std::string& uuid, std::string_view source);

/// Stands for a card that has told nothing. `recall_identities` can complete it.
Survey silent_card(std::uint32_t index, const std::string& bus_id, const std::string& why);

/// Adds the answer about one card, which gets the next index.
void append(Survey one, Survey& all);

/// Notes that the card has no memory of its own, and uses the host's.
void mark_unified(pb::FoundDevice& card);
bool is_unified(const pb::FoundDevice& card);

/// The cards of `known`, with `let_go` set on those that the request lets go of.
std::vector<pb::FoundDevice> roster_of(const Survey& known, const pb::Discover& request);

/// The same for cards of which only the number is known. One that is let go keeps its last index.
std::vector<pb::FoundDevice> roster_of(std::uint32_t count, const pb::Discover& request);

/// As sysfs writes it: 00000000:1A:00.0 is 0000:1a:00.0.
std::string pci_address(std::string_view bus_id);

/// Gives cards and instances that cannot tell their UUIDs the ones that they had.
void recall_identities(Survey& survey, const Survey& known);

/// The instance as a device, with no files.
pb::FoundDevice as_device(const MigInstance& instance, const pb::FoundDevice& card);

/// Marks what the fault has struck: the instances that it names, or the card and all its instances
/// if it lasts or names none that exists. False if the card is not in the survey.
bool apply_fault(const Fault& fault, Survey& survey);

/// Gives the cards their affinities and returns their links, unless `wiring` is of other cards.
pb::Topology apply_wiring(const Wiring& wiring, std::span<pb::FoundDevice> cards);

}  // namespace berth::devices::nvidia
