#include "state/backup.hpp"

#include <fcntl.h>
#include <rocksdb/env.h>
#include <sys/stat.h>

#include <cstdio>
#include <cstring>

namespace berth::state {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kRecordsPerCommit = 10'000;

core::Result<> check(const rocksdb::Status& status) {
  if (!status.ok()) return tl::unexpected(status.ToString());
  return {};
}

core::Result<> sync_folder(const fs::path& folder) {
  std::unique_ptr<rocksdb::Directory> opened;
  return check(rocksdb::Env::Default()->NewDirectory(folder, &opened)).and_then([&] {
    return check(opened->Fsync());
  });
}

core::Result<> put_in_place(const fs::path& draft, const fs::path& folder) {
  std::error_code error;
  const unsigned flags = fs::exists(folder, error) ? RENAME_EXCHANGE : 0;
  if (::renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, folder.c_str(), flags) != 0) {
    return core::fail("{}", strerrordesc_np(errno));
  }
  return sync_folder(folder.parent_path());
}

StoreResult<> fill(Store& store, const std::vector<pb::Record>& records) {
  core::Writes writes;
  for (const auto& record : records) {
    core::put(writes) = record;
    if (writes.size() < kRecordsPerCommit) continue;
    if (auto committed = store.commit(std::exchange(writes, {})); !committed) return committed;
  }
  return store.commit(writes);
}

std::string message_of(const StoreError& error) {
  return error.message;
}

}  // namespace

core::Result<> write_backup(Store& store, const fs::path& folder) {
  std::error_code error;
  const fs::path within = fs::relative(folder, store.folder(), error);
  if (!within.empty() && *within.begin() != "..")
    return core::fail("{} is inside the store, which a restore replaces", folder.string());
  if (::mkdir(folder.c_str(), 0700) != 0) {
    return core::fail("cannot create {}: {}{}", folder.string(), strerrordesc_np(errno),
                      errno == EEXIST ? "; a backup overwrites nothing" : "");
  }
  const fs::path draft = folder / "store.new";
  return store.checkpoint(draft)
      .map_error(message_of)
      .and_then([&] {
        return check(rocksdb::WriteStringToFile(rocksdb::Env::Default(),
                                                "Restore this with 'recover-inspect repair'.\n",
                                                draft / kBackupMarker, true));
      })
      .and_then([&] { return sync_folder(draft); })
      .and_then([&] { return put_in_place(draft, folder / "store"); })
      .and_then([&] { return sync_folder(folder / ".."); })
      .map_error([&](const std::string& cause) {
        std::error_code ignored;
        fs::remove_all(folder, ignored);
        return fmt::format("cannot write the backup {}: {}", folder.string(), cause);
      });
}

core::Result<> replace_store(const fs::path& folder, const std::vector<pb::Record>& records) {
  const fs::path draft = folder.string() + ".repaired";
  std::error_code ignored;
  fs::remove_all(draft, ignored);
  const auto filled = Store::open(draft).and_then(
      [&](const std::shared_ptr<Store>& store) { return fill(*store, records); });
  auto replaced =
      filled.map_error(message_of).and_then([&] { return put_in_place(draft, folder); });
  fs::remove_all(draft, ignored);
  return replaced.map_error([&](const std::string& cause) {
    return fmt::format("cannot replace {}: {}", folder.string(), cause);
  });
}

}  // namespace berth::state
