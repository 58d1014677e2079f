#include "state/backup.hpp"

#include <fcntl.h>
#include <rocksdb/env.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <cstring>
#include <tuple>

namespace berth::state {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kRecordsPerCommit = 10'000;
/// A backup on the store's own disk must not take the room that new jobs need.
constexpr std::uintmax_t kRoomLeft = 48 * kMiB;

Expected<> check(const rocksdb::Status& status) {
  if (!status.ok()) return tl::unexpected(status.ToString());
  return {};
}

Expected<> sync_folder(const fs::path& folder) {
  std::unique_ptr<rocksdb::Directory> opened;
  return check(rocksdb::Env::Default()->NewDirectory(folder, &opened)).and_then([&] {
    return check(opened->Fsync());
  });
}

Expected<> put_in_place(const fs::path& draft, const fs::path& folder) {
  std::error_code error;
  const unsigned flags = fs::exists(folder, error) ? RENAME_EXCHANGE : 0;
  if (::renameat2(AT_FDCWD, draft.c_str(), AT_FDCWD, folder.c_str(), flags) != 0) {
    return fail("{}", strerrordesc_np(errno));
  }
  return sync_folder(folder.parent_path());
}

Expected<> fill(Store& store, const std::vector<pb::Record>& records) {
  core::Writes writes;
  for (const auto& record : records) {
    core::put(writes) = record;
    if (writes.size() < kRecordsPerCommit) continue;
    if (auto committed = store.import(std::exchange(writes, {})); !committed) return committed;
  }
  return store.import(writes);
}

Expected<> sync_file(const fs::path& path) {
  const int file = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const int error = file >= 0 && ::fsync(file) == 0 ? 0 : errno;
  if (file >= 0) ::close(file);
  if (error != 0) return fail("cannot sync {}: {}", path.string(), strerrordesc_np(error));
  return {};
}

/// On the store's own file system a checkpoint only links the tables, so that later damage to one
/// would be in every backup too.
Expected<> copy_linked_tables(const fs::path& draft) {
  std::error_code error;
  std::vector<fs::path> linked;
  for (fs::directory_iterator file(draft, error), end; file != end; file.increment(error)) {
    if (file->hard_link_count(error) > 1) linked.push_back(file->path());
  }
  if (error) return tl::unexpected(error.message());
  const fs::path copy = draft / "copy";
  for (const auto& table : linked) {
    if (fs::space(draft, error).available < fs::file_size(table, error) + kRoomLeft)
      return fail("it would fill the scheduler's disk; name a folder on another one");
    fs::copy_file(table, copy, error);
    if (!error) fs::rename(copy, table, error);
    if (error) return fail("cannot copy {}: {}", table.filename().string(), error.message());
    if (auto synced = sync_file(table); !synced) return synced;
  }
  return {};
}

/// Reads every block and every record, as a restore will.
Expected<> read_back(const fs::path& draft, Store& original) {
  const auto read = Store::open_read_only(draft).and_then([](const std::shared_ptr<Store>& copy) {
    return copy->check_tables().and_then(
        [&] { return Store::View(*copy).scan("", [](const pb::Record&) { return true; }); });
  });
  if (read) return {};
  std::ignore = original.verify();
  if (original.damage().empty())
    return fail("the copy cannot be read back ({})", read.error().message);
  return fail(
      "the scheduler's store is damaged ({}); keep the earlier backups, and 'recover-inspect {}' "
      "says what to do",
      original.damage(), original.folder().parent_path().string());
}

}  // namespace

Expected<> write_backup(Store& store, const fs::path& folder) {
  std::error_code error;
  const fs::path within = fs::relative(folder, store.folder(), error);
  if (!within.empty() && *within.begin() != "..")
    return fail("{} is inside the store, which a restore replaces", folder.string());
  if (::mkdir(folder.c_str(), 0700) != 0) {
    return fail("cannot create {}: {}{}", folder.string(), strerrordesc_np(errno),
                errno == EEXIST ? "; a backup overwrites nothing" : "");
  }
  const fs::path draft = folder / "store.new";
  return store.checkpoint(draft)
      .and_then([&] { return copy_linked_tables(draft); })
      .and_then([&] {
        return check(rocksdb::WriteStringToFile(rocksdb::Env::Default(),
                                                "Restore this with 'recover-inspect repair'.\n",
                                                draft / kBackupMarker, true));
      })
      .and_then([&] { return sync_folder(draft); })
      .and_then([&] { return read_back(draft, store); })
      .and_then([&] { return put_in_place(draft, folder / "store"); })
      .and_then([&] { return sync_folder(folder / ".."); })
      .map_error([&](const Failure& cause) {
        std::error_code ignored;
        fs::remove_all(folder, ignored);
        return prefixed(fmt::format("cannot write the backup {}: ", folder.string()))(cause);
      });
}

Expected<> replace_store(const fs::path& folder, const std::vector<pb::Record>& records) {
  const fs::path draft = folder.string() + ".repaired";
  std::error_code ignored;
  fs::remove_all(draft, ignored);
  const auto filled = Store::open(draft).and_then(
      [&](const std::shared_ptr<Store>& store) { return fill(*store, records); });
  auto replaced = filled.and_then([&] { return put_in_place(draft, folder); });
  fs::remove_all(draft, ignored);
  return replaced.map_error(prefixed(fmt::format("cannot replace {}: ", folder.string())));
}

}  // namespace berth::state
