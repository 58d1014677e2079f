berth_library(berth_state
  FOLDERS .
  USES berth_core RocksDB::rocksdb-shared Threads::Threads)
