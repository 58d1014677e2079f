#include "native/shim/output_file.hpp"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>

namespace berth::native {
namespace {

constexpr std::int64_t kReservedDiskBytes = std::int64_t{64} << 20;
/// A stream that keeps less is never cut to make room on the disk.
constexpr std::int64_t kSmallStreamBytes = std::int64_t{16} << 20;

std::int64_t free_bytes() {
  struct statvfs disk {};
  if (::fstatvfs(kFolderFd, &disk) != 0 || disk.f_blocks == 0) return INT64_MAX;
  return static_cast<std::int64_t>(disk.f_bavail * disk.f_frsize);
}

}  // namespace

OutputFile::OutputFile(std::string name, std::int64_t limit, bool attached)
    : name_(std::move(name)), limit_(limit > 0 ? limit : INT64_MAX) {
  if (attached) delivered_ = 0;
  if (struct stat info{}; ::fstatat(kFolderFd, name_.c_str(), &info, 0) == 0) {
    size_ = info.st_size;
    cut_ = read_cut(kFolderFd, name_);
  }
}

void OutputFile::open() {
  if (!file_) file_ = open_file(name_, O_WRONLY | O_CREAT, 0600, kFolderFd).value_or(Fd());
}

bool OutputFile::waits_for_reader() const {
  return delivered_ && size_ - *delivered_ > limit_ / 2;
}

std::size_t OutputFile::append(std::string_view bytes, Urgency urgency) {
  if (!notice_deletion() || (urgency != Urgency::last_bytes && !make_room())) return 0;
  open();
  // A deleted folder is about to be made again.
  const auto passes = [] { return errno == ENOSPC || errno == EDQUOT || errno == ENOENT; };
  ssize_t written = file_ ? ::pwrite(file_.get(), bytes.data(), bytes.size(), size_) : -1;
  if (written < 0 && passes()) return 0;
  if (written < 0) {
    // Waiting would not mend any other fault, so these bytes are recorded as lost.
    written = std::ssize(bytes);
    if (!widen_cut({size_, size_ + written})) return 0;
  }
  size_ += written;
  if (kept() > limit_) cut_down_to(limit_);
  return static_cast<std::size_t>(written);
}

/// A stream that has itself taken most of the room gives half of it back, and keeps to that. Were
/// it to wait, every other job on the node would wait with it, for good.
bool OutputFile::make_room() {
  const std::int64_t free = free_bytes();
  most_free_ = std::max(free, most_free_.value_or(0));
  if (free > kReservedDiskBytes) return true;
  if (kept() < std::max(kSmallStreamBytes, (*most_free_ - free) / 2)) return false;
  limit_ = std::min(limit_, kept() / 2);
  cut_down_to(limit_);
  return free_bytes() > kReservedDiskBytes;
}

/// It cuts a little more than it must, an eighth of the kept end, so that cuts are rare.
void OutputFile::cut_down_to(std::int64_t most) {
  const std::int64_t half = most / 2;
  const std::int64_t to = std::min(size_ - half + (half / 8), delivered_.value_or(INT64_MAX));
  if (to > half && (to > cut_.to || half < cut_.from)) widen_cut({half, to});
}

bool OutputFile::widen_cut(OutputCut cut) {
  if (cut_.to > 0) cut = {std::min(cut.from, cut_.from), std::max(cut.to, cut_.to)};
  // The record comes first, so that no reader takes the hole for output.
  if (!replace_file(kFolderFd, name_ + kCutSuffix, format(cut), Sync::yes)) return false;
  cut_ = cut;
  open();
  ::fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, cut.from, cut.to - cut.from);
  return true;
}

bool OutputFile::notice_deletion() {
  if (size_ == 0 || ::faccessat(kFolderFd, name_.c_str(), F_OK, 0) == 0) return true;
  file_ = Fd();
  return widen_cut({0, size_}) && ::ftruncate(file_.get(), size_) == 0;
}

}  // namespace berth::native
