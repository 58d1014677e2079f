#pragma once

#include <rocksdb/table_properties.h>

#include <memory>

namespace berth::state {

/// A start steps over each deletion under `live/`, and RocksDB keeps one for as long as a lower
/// level may hold its key. This has a table with many compacted further down, until they are gone.
std::shared_ptr<rocksdb::TablePropertiesCollectorFactory> make_dead_key_watch();

}  // namespace berth::state
