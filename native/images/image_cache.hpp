#pragma once

// One user's unpacked images: a folder for each, on which those who use it share a lock. A name
// that ends in `.draft` is being filled or removed by whoever has its lock, or else is debris. One
// that begins with a dot is left alone.

#include <chrono>
#include <functional>
#include <string>

#include "native/sys/files.hpp"

namespace berth::native {

/// An entry of the cache. It is not evicted while this exists.
struct CachedImage {
  std::string path;
  Fd lock;
};

/// Gets an empty folder and its lock, and leaves the entry's content in the subfolder `entry`.
using FillEntry = std::function<Expected<>(const std::string& draft, const Fd& lock)>;

/// Finds the entry or, after `on_missing`, makes it. Of several callers one fills it and the others
/// wait. An entry is whole or absent, whenever a caller is killed or the power fails.
Expected<CachedImage> use_cached_image(const std::string& cache, const std::string& name,
                                       const std::function<void()>& on_missing,
                                       const FillEntry& fill);

/// Records that the entry is in use now, which delays its eviction.
void mark_used(const CachedImage& image);

/// Removes debris, and the entries that nobody has used for this long. It reads no file, so root
/// may call it.
void evict_images(const Fd& cache, std::chrono::milliseconds unused_for);

}  // namespace berth::native
