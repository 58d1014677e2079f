// A stand-in for libcuda.so.1, with no hardware behind it.
//
// STAND_IN_CARDS has the cards in the order of their buses, as "FILE=BYTE FILE=BYTE", where the
// UUID is that byte 16 times. As CUDA does, it counts those whose file it can open, and then takes
// the one that CUDA_VISIBLE_DEVICES gives by its number.
//
// STAND_IN_MANNER is empty or one of the following.
//   reversed     It counts from the other end.
//   no-peers     The cards have no peer access.
//   bad-peers    A peer's memory reads as zeros.
//   limited      It refuses memory above BERTH_GPU_MEMORY_LIMIT, as a driver with limits does.
//   exhausted    It refuses all but the first allocation.
//
// A process that holds more than that limit appends its id and its MiB to the file STAND_IN_GREEDY.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

namespace {

constexpr int kOutOfMemory = 2;
constexpr int kNoDevice = 100;
constexpr int kPeerAccessUnsupported = 217;

using Handle = std::array<unsigned char, 64>;

unsigned char uuid_byte = 0;
std::size_t allocated = 0;
/// An address is a position here, and all of its memory has that value.
std::vector<unsigned char> memory;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool behaves(const char* manner) {
  return variable("STAND_IN_MANNER") == manner;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int cuInit(unsigned) {
  std::vector<int> open_cards;
  std::istringstream cards(variable("STAND_IN_CARDS"));
  for (std::string card; cards >> card;) {
    const auto equals = card.find('=');
    if (::open(card.substr(0, equals).c_str(), O_RDWR | O_CLOEXEC) < 0 && errno == ENXIO)
      open_cards.push_back(std::stoi(card.substr(equals + 1)));
  }
  if (behaves("reversed")) std::ranges::reverse(open_cards);
  std::size_t number = 0;
  if (!(std::istringstream(variable("CUDA_VISIBLE_DEVICES")) >> number) ||
      number >= open_cards.size())
    return kNoDevice;
  uuid_byte = static_cast<unsigned char>(open_cards[number]);
  return 0;
}

int cuDeviceGetCount(int* count) {
  *count = 1;
  return 0;
}

int cuDeviceGet(int* card, int ordinal) {
  *card = ordinal;
  return 0;
}

int cuDeviceGetUuid_v2(unsigned char* uuid, int) {
  std::fill_n(uuid, 16, uuid_byte);
  return 0;
}

int cuDevicePrimaryCtxRetain(void**, int) {
  return 0;
}

int cuCtxSetCurrent(void*) {
  return 0;
}

int cuCtxSynchronize() {
  return 0;
}

int cuMemAlloc_v2(std::uint64_t* address, std::size_t bytes) {
  const std::string limit = variable("BERTH_GPU_MEMORY_LIMIT");
  const bool above = !limit.empty() && allocated + bytes > std::stoull(limit);
  if ((above && behaves("limited")) || (allocated > 0 && behaves("exhausted"))) return kOutOfMemory;
  allocated += bytes;
  if (above) {
    std::ofstream(variable("STAND_IN_GREEDY"), std::ios::app)
        << ::getpid() << ':' << (allocated >> 20U) << '\n';
  }
  *address = memory.size();
  memory.push_back(0);
  return 0;
}

int cuMemsetD8_v2(std::uint64_t address, unsigned char value, std::size_t) {
  memory.at(address) = value;
  return 0;
}

int cuMemcpyDtoH_v2(unsigned char* into, std::uint64_t address, std::size_t bytes) {
  std::fill_n(into, bytes, memory.at(address));
  return 0;
}

int cuIpcGetMemHandle(Handle* handle, std::uint64_t address) {
  handle->back() = memory.at(address);
  return 0;
}

int cuIpcOpenMemHandle_v2(std::uint64_t* address, Handle handle, unsigned) {
  if (behaves("no-peers")) return kPeerAccessUnsupported;
  *address = memory.size();
  memory.push_back(behaves("bad-peers") ? 0 : handle.back());
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
