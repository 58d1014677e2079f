#include "tools/berth/jobs/file_writer.hpp"

#include <sys/stat.h>

#include <array>
#include <filesystem>

#include "base/text.hpp"
#include "core/spec/surroundings.hpp"
#include "native/sys/trees.hpp"
#include "net/digest.hpp"

namespace berth::tools {
namespace {

namespace fs = std::filesystem;

std::string draft_name() {
  return fmt::format(".berth-fetch-{}", ::getpid());
}

bool has_same_content(const std::string& path, const std::string& draft, const std::string& link) {
  if (!link.empty()) return native::read_link(path) == link;
  std::error_code error;
  if (!fs::is_regular_file(path, error) ||
      fs::file_size(path, error) != fs::file_size(draft, error))
    return false;
  const auto digest = net::sha256_of_file(draft);
  return digest && digest == net::sha256_of_file(path);
}

}  // namespace

Expected<> FileWriter::take(const pb::FilePiece& piece) {
  Expected<> done = piece.offset() == 0 ? begin(piece) : Expected<>();
  if (done && !parent_) return {};
  if (done && !native::write_all(draft_.get(), piece.bytes()))
    done = native::cannot("write", native::join(folder_, piece.path()));
  const bool is_last = piece.offset() + piece.bytes().size() >= piece.size();
  if (done && is_last) done = finish(piece);
  if (!done) drop_draft();
  return done;
}

Expected<> FileWriter::begin(const pb::FilePiece& piece) {
  drop_draft();
  if (!core::is_inner_path(piece.path()))
    return fail("'{}' is not a path within a folder", printable(piece.path()));
  const fs::path path = native::join(folder_, piece.path());
  std::error_code error;
  fs::create_directories(folder_, error);
  if (error) return native::cannot("create", folder_, error.value());
  auto parent = native::open_file(folder_, O_RDONLY | O_DIRECTORY);
  for (const fs::path& name : fs::path(piece.path()).parent_path()) {
    if (!parent) break;
    if (::mkdirat(parent->get(), name.c_str(), 0777) != 0 && errno != EEXIST)
      return native::cannot("create", path.parent_path().string());
    parent = native::open_subfolder(parent->get(), name);
  }
  if (!parent) return native::cannot("enter", path.parent_path().string());
  parent_ = std::move(*parent);

  if (!piece.link().empty()) {
    if (::symlinkat(piece.link().c_str(), parent_.get(), draft_name().c_str()) == 0) return {};
  } else if (auto draft = native::open_file(draft_name(), O_WRONLY | O_CREAT | O_EXCL,
                                            (piece.mode() & 0777U) | S_IRUSR, parent_.get())) {
    draft_ = std::move(*draft);
    return {};
  }
  return native::cannot("write", path.string());
}

Expected<> FileWriter::finish(const pb::FilePiece& piece) {
  const fs::path path = native::join(folder_, piece.path());
  const timespec time{piece.modified_at() / 1000, (piece.modified_at() % 1000) * 1'000'000};
  if (draft_) {
    ::futimens(draft_.get(), std::array{time, time}.data());
    // A network file system may report a full disk only now.
    if (::close(draft_.release()) != 0) return native::cannot("write", path.string());
  }
  const std::string name = path.filename();
  if (!force_ && ::faccessat(parent_.get(), name.c_str(), F_OK, AT_SYMLINK_NOFOLLOW) == 0 &&
      !has_same_content(path, path.parent_path() / draft_name(), piece.link())) {
    return fail("{} is there already with other contents; --force replaces it", path.string());
  }
  if (::renameat(parent_.get(), draft_name().c_str(), parent_.get(), name.c_str()) != 0)
    return native::cannot("write", path.string());
  parent_ = Fd();
  return {};
}

Expected<> FileWriter::sync() const {
  const auto folder = native::open_file(folder_, O_RDONLY | O_DIRECTORY);
  if (!folder || ::syncfs(folder->get()) != 0) return native::cannot("write", folder_);
  return {};
}

void FileWriter::drop_draft() {
  if (parent_) ::unlinkat(parent_.get(), draft_name().c_str(), 0);
  draft_ = Fd();
  parent_ = Fd();
}

}  // namespace berth::tools
