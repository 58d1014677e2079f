#include "tools/berth/doctor/burn_in/cuda.hpp"

#include <dlfcn.h>

namespace berth::tools::doctor {
namespace {

constexpr const char* kLibrary = "libcuda.so.1";
constexpr int kOutOfMemory = 2;
constexpr int kPeerAccessUnsupported = 217;
constexpr unsigned kEnablePeerAccess = 1;

}  // namespace

template <class... Arguments>
Expected<> Cuda::call(const char* name, Arguments... arguments) const {
  auto* function = reinterpret_cast<int (*)(Arguments...)>(::dlsym(library_, name));
  if (function == nullptr) return fail("{} has no {}", kLibrary, name);
  const int status = function(arguments...);
  if (status == 0) return {};
  const char* words = nullptr;
  if (auto* describe =
          reinterpret_cast<int (*)(int, const char**)>(::dlsym(library_, "cuGetErrorString")))
    describe(status, &words);
  auto code = Failure::Code::other;
  if (status == kOutOfMemory) code = Failure::Code::limit;
  if (status == kPeerAccessUnsupported) code = Failure::Code::unavailable;
  return fail(code, "{} fails with error {} ({})", name, status,
              words == nullptr ? "unknown" : words);
}

Expected<Cuda> Cuda::load() {
  const Cuda cuda(::dlopen(kLibrary, RTLD_NOW));
  if (cuda.library_ == nullptr) return fail(Failure::Code::not_found, "{}", ::dlerror());
  return cuda.call("cuInit", 0U).map([&] { return cuda; });
}

Expected<std::vector<std::string>> Cuda::uuids() const {
  int count = 0;
  Expected<> asked = call("cuDeviceGetCount", &count);
  std::vector<std::string> uuids;
  for (int ordinal = 0; asked && ordinal < count; ++ordinal) {
    int card = 0;
    std::array<unsigned char, 16> uuid{};
    // The second version tells a MIG instance's own.
    asked = call("cuDeviceGet", &card, ordinal).and_then([&] {
      return call("cuDeviceGetUuid_v2", uuid.data(), card);
    });
    uuids.push_back(fmt::format("{:02x}", fmt::join(uuid, "")));
  }
  return asked.map([&] { return uuids; });
}

Expected<> Cuda::use_first_card() const {
  int card = 0;
  void* context = nullptr;
  return call("cuDeviceGet", &card, 0)
      .and_then([&] { return call("cuDevicePrimaryCtxRetain", &context, card); })
      .and_then([&] { return call("cuCtxSetCurrent", context); });
}

Expected<Cuda::Address> Cuda::allocate(std::size_t bytes, unsigned char value) const {
  Address address = 0;
  return call("cuMemAlloc_v2", &address, bytes)
      .and_then([&] { return call("cuMemsetD8_v2", address, value, bytes); })
      .and_then([&] { return call("cuCtxSynchronize"); })
      .map([&] { return address; });
}

Expected<unsigned char> Cuda::first_byte(Address address) const {
  unsigned char value = 0;
  return call("cuMemcpyDtoH_v2", &value, address, sizeof value).map([&] { return value; });
}

Expected<Cuda::Handle> Cuda::share(Address address) const {
  Handle handle{};
  return call("cuIpcGetMemHandle", &handle, address).map([&] { return handle; });
}

Expected<Cuda::Address> Cuda::map(const Handle& handle) const {
  Address address = 0;
  return call("cuIpcOpenMemHandle_v2", &address, handle, kEnablePeerAccess).map([&] {
    return address;
  });
}

}  // namespace berth::tools::doctor
