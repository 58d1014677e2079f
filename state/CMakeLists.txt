berth_library(berth_state
  SOURCES backup.cpp batch.cpp cluster_mark.cpp dead_keys.cpp description_reader.cpp keys.cpp memory_store.cpp node_store.cpp post_mortem.cpp scheduler_store.cpp store.cpp upkeep.cpp
  USES berth_core RocksDB::rocksdb-shared Threads::Threads)
