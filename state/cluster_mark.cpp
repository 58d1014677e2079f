#include "state/cluster_mark.hpp"

#include <rocksdb/env.h>

#include <algorithm>
#include <fstream>
#include <memory>

namespace berth::state {

namespace fs = std::filesystem;

std::string marked_cluster(const fs::path& state_dir) {
  std::string cluster_id;
  std::ifstream(state_dir / kClusterMark) >> cluster_id;
  return cluster_id;
}

Expected<> mark_cluster(const fs::path& state_dir, std::span<const pb::Record> records) {
  const auto cluster = std::ranges::find_if(records, &pb::Record::has_cluster);
  if (cluster == records.end()) return {};
  const std::string& cluster_id = cluster->cluster().cluster_id();
  if (marked_cluster(state_dir) == cluster_id) return {};
  rocksdb::Env* files = rocksdb::Env::Default();
  const std::string mark = state_dir / kClusterMark;
  const std::string draft = mark + ".new";
  std::unique_ptr<rocksdb::Directory> folder;
  auto status = rocksdb::WriteStringToFile(files, cluster_id + '\n', draft, true);
  if (status.ok()) status = files->RenameFile(draft, mark);
  if (status.ok()) status = files->NewDirectory(state_dir, &folder);
  if (status.ok()) status = folder->Fsync();
  if (!status.ok()) return fail("cannot write {}: {}", mark, status.ToString());
  return {};
}

Expected<> check_store_is_there(const fs::path& state_dir) {
  const fs::path store = state_dir / "store";
  std::error_code error;
  const bool is_missing = fs::exists(store, error)
                              ? fs::is_empty(store, error)
                              : !error && fs::exists(state_dir / kClusterMark, error);
  if (!is_missing) return {};
  return fail(
      "the store {0} is missing, and running jobs go on without it. Put it back, or restore it "
      "with 'recover-inspect repair {1} --restore BACKUP' (--salvage if there is no backup). To "
      "begin a new cluster instead, move {1} and every node's state folder aside",
      store.string(), state_dir.string());
}

}  // namespace berth::state
