#pragma once

// What runs inside the burn-in's jobs. A task prints one line, which is kReportLead and a report as
// JSON, and then keeps its devices until it is killed.

#include <cstdint>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

namespace berth::tools::doctor {

inline constexpr std::string_view kReportLead = "burn-in: ";

struct ProbeOrder {
  std::vector<std::string> files;  ///< Device files to try.
  bool cuda = false;
  /// The size of its gang, if each task is to read the memory of the next one's card.
  int ring = 0;
  std::int64_t bytes = 0;  ///< Device memory to take, in steps.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ProbeOrder, files, cuda, ring, bytes)

struct ProbeReport {
  /// The files that do not open, each with its errno.
  std::map<std::string, int> closed;
  std::uint64_t shared_memory = 0;  ///< The device number of /dev/shm.
  bool locks_any_memory = false;

  std::string no_cuda;     ///< Why the library cannot be loaded.
  std::string cuda_error;  ///< The first call that failed.
  std::string visible;     ///< CUDA_VISIBLE_DEVICES.
  std::vector<std::string> uuids;
  std::string peer_error;
  bool peer_unsupported = false;  ///< That error is the hardware's limit.
  std::int64_t bytes = 0;         ///< The device memory that it got.
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(ProbeReport, closed, shared_memory,
                                                locks_any_memory, no_cuda, cuda_error, visible,
                                                uuids, peer_error, peer_unsupported, bytes)

/// Returns only if `order` is no ProbeOrder.
int run_probe(const std::string& order);

}  // namespace berth::tools::doctor
