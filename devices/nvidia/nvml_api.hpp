#pragma once

// The part of NVML's binary interface that Berth uses. It is declared here so that building needs
// nothing of NVIDIA's.

#include <dlfcn.h>

#include <array>
#include <cstdint>

namespace berth::devices::nvml {

using Status = int;
inline constexpr Status kSuccess = 0;
inline constexpr Status kInvalidArgument = 2;
inline constexpr Status kNotSupported = 3;
inline constexpr Status kNoPermission = 4;
inline constexpr Status kNotFound = 6;
inline constexpr Status kInsufficientSize = 7;
inline constexpr Status kTimeout = 10;
inline constexpr Status kFunctionNotFound = 13;
inline constexpr Status kGpuIsLost = 15;
inline constexpr Status kResetRequired = 16;
inline constexpr Status kGpuNotFound = 28;
inline constexpr Status kUnknownError = 999;

inline constexpr std::uint64_t kDoubleBitEccEvent = 0x2;
inline constexpr std::uint64_t kXidEvent = 0x8;

inline constexpr int kUncorrectedErrors = 1;
inline constexpr int kVolatileCounter = 0;
inline constexpr int kCoreSensor = 0;
inline constexpr unsigned kNodeScope = 0;
inline constexpr int kSwitchDevice = 2;
inline constexpr unsigned kTextBytes = 96;
inline constexpr unsigned kAttachNoCard = 2;

inline constexpr int kDefaultCompute = 0;
inline constexpr int kProhibitedCompute = 2;

inline constexpr unsigned kRecoveryActionField = 230;

inline constexpr std::uint8_t kFabricNotSupported = 0;
inline constexpr std::uint8_t kFabricCompleted = 3;
inline constexpr std::uint8_t kFabricUnhealthy = 2;
/// Two bits of the health mask, and their value if a route is unhealthy.
inline constexpr unsigned kRouteHealthBits = 0x30;
inline constexpr unsigned kRouteUnhealthy = 0x10;

/// The first member of a structure that has several versions.
constexpr unsigned versioned(unsigned bytes, unsigned version) {
  return bytes | (version << 24U);
}

using Handle = void*;
using EventSet = void*;

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain, bus, device, device_id, subsystem_id;
  std::array<char, 32> bus_id;
};

/// `used` includes what the driver reserves.
struct Memory {
  std::uint64_t total, free, used;
};

struct MemoryV2 {
  unsigned version = versioned(sizeof(MemoryV2), 2);
  std::uint64_t total = 0, reserved = 0, free = 0, used = 0;
};

struct Utilization {
  unsigned gpu, memory;
};

struct Temperature {
  unsigned version = versioned(sizeof(Temperature), 1);
  int sensor = kCoreSensor;
  int celsius = 0;
};

struct FieldValue {
  unsigned field, scope;
  std::int64_t timestamp, latency;
  int type;
  Status status;
  alignas(8) unsigned value;  ///< The first member of a union of 8 bytes.
};

struct FabricState {
  std::array<std::uint8_t, 16> cluster;
  Status status;
  unsigned clique;
  std::uint8_t state;
};

/// Version 2 ends before `summary`.
struct FabricHealth {
  unsigned version = versioned(sizeof(FabricHealth), 3);
  FabricState fabric{};
  unsigned mask = 0;
  std::uint8_t summary = 0;
};

/// Setting the limits reads all but `used`.
struct MemoryLimits {
  const char* cgroup;
  std::uint64_t soft, hard, used;
};

static_assert(sizeof(FieldValue) == 40 && sizeof(FabricHealth) == 40);

struct Process {
  unsigned pid;
  std::uint64_t used_memory;
  unsigned gpu_instance, compute_instance;
};

struct Event {
  Handle device;
  std::uint64_t type, data;
  unsigned gpu_instance, compute_instance;
};

/// A function that the library may lack, under either of two names.
template <class... Arguments>
class Function {
 public:
  Function(void* library, const char* name, const char* other_name = nullptr)
      : address_(::dlsym(library, name)) {
    if (address_ == nullptr && other_name != nullptr) address_ = ::dlsym(library, other_name);
  }

  Status operator()(Arguments... arguments) const {
    if (address_ == nullptr) return kFunctionNotFound;
    return reinterpret_cast<Status (*)(Arguments...)>(address_)(arguments...);
  }

 private:
  void* address_;
};

using ProcessList = Function<Handle, unsigned*, Process*>;

struct Api {
  void* library;  ///< From dlopen.

  Function<> init{library, "nvmlInit_v2"};
  Function<unsigned> init_with_flags{library, "nvmlInitWithFlags"};
  Function<> shutdown{library, "nvmlShutdown"};
  Function<unsigned*> count{library, "nvmlDeviceGetCount_v2"};
  Function<unsigned, Handle*> handle{library, "nvmlDeviceGetHandleByIndex_v2"};
  Function<const char*, Handle*> handle_at{library, "nvmlDeviceGetHandleByPciBusId_v2"};

  Function<Handle, char*, unsigned> uuid{library, "nvmlDeviceGetUUID"};
  Function<Handle, char*, unsigned> name{library, "nvmlDeviceGetName"};
  Function<Handle, unsigned*> minor_number{library, "nvmlDeviceGetMinorNumber"};
  Function<Handle, PciInfo*> pci{library, "nvmlDeviceGetPciInfo_v3"};

  Function<Handle, Memory*> memory{library, "nvmlDeviceGetMemoryInfo"};
  Function<Handle, MemoryV2*> memory_v2{library, "nvmlDeviceGetMemoryInfo_v2"};
  Function<Handle, Utilization*> utilization{library, "nvmlDeviceGetUtilizationRates"};
  Function<Handle, int, unsigned*> temperature{library, "nvmlDeviceGetTemperature"};
  Function<Handle, Temperature*> temperature_v{library, "nvmlDeviceGetTemperatureV"};
  Function<Handle, unsigned*> milliwatts{library, "nvmlDeviceGetPowerUsage"};
  ProcessList computing{library, "nvmlDeviceGetComputeRunningProcesses_v2",
                        "nvmlDeviceGetComputeRunningProcesses_v3"};
  ProcessList drawing{library, "nvmlDeviceGetGraphicsRunningProcesses_v2",
                      "nvmlDeviceGetGraphicsRunningProcesses_v3"};
  ProcessList mps_clients{library, "nvmlDeviceGetMPSComputeRunningProcesses_v2",
                          "nvmlDeviceGetMPSComputeRunningProcesses_v3"};

  Function<Handle, int, int, std::uint64_t*> ecc_errors{library, "nvmlDeviceGetTotalEccErrors"};
  Function<Handle, int*> retirement_pending{library, "nvmlDeviceGetRetiredPagesPendingStatus"};
  /// Corrected, uncorrected, pending, failed.
  Function<Handle, unsigned*, unsigned*, unsigned*, unsigned*> remapped_rows{
      library, "nvmlDeviceGetRemappedRows"};

  Function<Handle, int, FieldValue*> fields{library, "nvmlDeviceGetFieldValues"};
  Function<Handle, FabricState*> fabric{library, "nvmlDeviceGetGpuFabricInfo"};
  Function<Handle, FabricHealth*> fabric_health{library, "nvmlDeviceGetGpuFabricInfoV"};
  Function<Handle, int*> compute_mode{library, "nvmlDeviceGetComputeMode"};

  Function<Handle, MemoryLimits*> set_limits{library, "nvmlDeviceSetMemoryLimits_v1"};
  Function<Handle, MemoryLimits*> limits{library, "nvmlDeviceGetMemoryLimits_v1"};

  /// Current, pending.
  Function<Handle, unsigned*, unsigned*> mig_mode{library, "nvmlDeviceGetMigMode"};
  Function<Handle, unsigned*> mig_places{library, "nvmlDeviceGetMaxMigDeviceCount"};
  Function<Handle, unsigned, Handle*> mig_handle{library, "nvmlDeviceGetMigDeviceHandleByIndex"};
  Function<Handle, unsigned*> gpu_instance{library, "nvmlDeviceGetGpuInstanceId"};
  Function<Handle, unsigned*> compute_instance{library, "nvmlDeviceGetComputeInstanceId"};

  Function<Handle, unsigned, unsigned long*> cpus{library, "nvmlDeviceGetCpuAffinity"};
  Function<Handle, unsigned, unsigned long*, unsigned> numa_nodes{library,
                                                                  "nvmlDeviceGetMemoryAffinity"};
  Function<Handle, Handle, int*> common_ancestor{library, "nvmlDeviceGetTopologyCommonAncestor"};
  Function<Handle, unsigned, int*> link_active{library, "nvmlDeviceGetNvLinkState"};
  Function<Handle, unsigned, PciInfo*> link_end{library, "nvmlDeviceGetNvLinkRemotePciInfo_v2"};
  Function<Handle, unsigned, int*> link_end_type{library, "nvmlDeviceGetNvLinkRemoteDeviceType"};

  Function<EventSet*> create_events{library, "nvmlEventSetCreate"};
  Function<EventSet> free_events{library, "nvmlEventSetFree"};
  Function<Handle, std::uint64_t*> supported_events{library, "nvmlDeviceGetSupportedEventTypes"};
  Function<Handle, std::uint64_t, EventSet> register_events{library, "nvmlDeviceRegisterEvents"};
  /// The older one leaves an event's instances alone.
  Function<EventSet, Event*, unsigned> wait{library, "nvmlEventSetWait_v2", "nvmlEventSetWait"};
};

}  // namespace berth::devices::nvml
