// Sets up jemalloc. A build with sanitizers leaves out both it and this file.

#include <fmt/format.h>
#include <jemalloc/jemalloc.h>
#include <sys/mman.h>

#include "base/amounts.hpp"

/// The default of four arenas a core takes memory that few threads do not need.
extern "C" {
const char* malloc_conf = "narenas:2";  // NOLINT(*-non-const-global-variables,*-internal-linkage)
}

namespace berth::tools {
namespace {

constexpr int kArenas = 2;
/// An arena grows in ever larger steps, and takes one of this size once it has about 40 MiB.
constexpr std::size_t kLargeStep = 8 * kMiB;

extent_hooks_t& usual_hooks() {
  static extent_hooks_t hooks;
  return hooks;
}

void* grow(extent_hooks_t* hooks, void* address, std::size_t size, std::size_t alignment,
           bool* zero, bool* commit, unsigned arena) {
  void* memory = usual_hooks().alloc(hooks, address, size, alignment, zero, commit, arena);
  if (memory != nullptr && size >= kLargeStep) ::madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

/// With 100,000 jobs huge pages save a tenth of the scheduler's thread. A small heap does without
/// them, since they would add to an idle scheduler's memory.
[[gnu::constructor]] void use_huge_pages_when_large() {
  extent_hooks_t* hooks = nullptr;
  std::size_t size = sizeof(void*);
  if (::mallctl("arena.0.extent_hooks", static_cast<void*>(&hooks), &size, nullptr, 0) != 0) return;
  static extent_hooks_t own = usual_hooks() = *hooks;
  own.alloc = grow;
  hooks = &own;
  for (int arena = 0; arena < kArenas; ++arena) {
    ::mallctl(fmt::format("arena.{}.extent_hooks", arena).c_str(), nullptr, nullptr,
              static_cast<void*>(&hooks), size);
  }
}

}  // namespace
}  // namespace berth::tools
