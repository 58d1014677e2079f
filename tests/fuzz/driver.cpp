// Hands a target its inputs: libFuzzer's, or in the normal build the files in one folder.

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>

#include "tests/fuzz/target.hpp"

void berth::fuzz::require(bool holds, const char* property) {
  if (holds) return;
  std::fprintf(stderr, "It does not hold that %s.\n", property);
  std::abort();
}

#ifdef BERTH_LIBFUZZER

#include <sanitizer/allocator_interface.h>

std::size_t berth::fuzz::heap_bytes() {
  return __sanitizer_get_current_allocated_bytes();
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  berth::fuzz::try_input({reinterpret_cast<const char*>(data), size});
  return 0;
}

#else

#include <malloc.h>

std::size_t berth::fuzz::heap_bytes() {
  const auto heap = ::mallinfo2();
  return heap.uordblks + heap.hblkhd;
}

int main(int argc, char** argv) {
  using berth::fuzz::require;
  require(argc == 2 && !std::filesystem::is_empty(argv[1]), "the argument is a folder of inputs");
  for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
    std::fprintf(stderr, "%s\n", entry.path().c_str());
    std::ifstream file(entry.path(), std::ios::binary);
    require(file.is_open(), "the input can be read");
    berth::fuzz::try_input(std::string(std::istreambuf_iterator<char>(file), {}));
  }
}

#endif
