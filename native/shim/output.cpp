#include "native/shim/output.hpp"

#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <array>

namespace berth::native {
namespace {

constexpr std::uint64_t kReservedDiskBytes = std::uint64_t{64} << 20;

bool disk_has_room() {
  struct statvfs disk {};
  return ::fstatvfs(kFolderFd, &disk) != 0 || disk.f_blocks == 0 ||
         disk.f_bavail * disk.f_frsize > kReservedDiskBytes;
}

}  // namespace

OutputStream::OutputStream(Fd source, std::string name, const Manifest& manifest)
    : name_(std::move(name)),
      pipe_(std::move(source)),
      max_size_(manifest.max_output_bytes > 0 ? manifest.max_output_bytes : INT64_MAX) {
  ::fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
}

Result<OutputStream> OutputStream::open(const std::string& name, const Manifest& manifest) {
  const std::string pipe_name = name + kPipeSuffix;
  if (::mkfifoat(kFolderFd, pipe_name.c_str(), 0600) != 0 && errno != EEXIST) {
    return cannot("make", pipe_name);
  }
  auto pipe = open_file(pipe_name, O_RDWR | O_NONBLOCK, 0, kFolderFd);
  if (!pipe) return tl::unexpected(pipe.error());
  if (::fchown(pipe->get(), manifest.uid, static_cast<gid_t>(-1)) != 0)
    return cannot("hand over", pipe_name);
  OutputStream stream(std::move(*pipe), name, manifest);
  struct stat file {};
  if (::fstatat(kFolderFd, name.c_str(), &file, 0) == 0) stream.size_ = file.st_size;
  return stream;
}

Result<Fd> OutputStream::open_for_job() const {
  return open_file(name_ + kPipeSuffix, O_RDWR, 0, kFolderFd);
}

bool OutputStream::pump() {
  static std::array<char, 65536> buffer;
  const ssize_t got = ::read(pipe_.get(), buffer.data(), buffer.size());
  // Polling a pipe whose writers have all gone would never wait again.
  if (got == 0 || (got < 0 && errno == EIO)) pipe_ = Fd();
  if (got <= 0) return false;
  const std::int64_t kept =
      disk_has_room() ? std::clamp<std::int64_t>(max_size_ - size_, 0, got) : 0;
  if (kept > 0) {
    append({buffer.data(), static_cast<std::size_t>(kept)});
    dropping_ = false;
  }
  if (kept < got && !std::exchange(dropping_, true)) {
    append(size_ >= max_size_
               ? "\nberth: further output is dropped: it has reached the node's max_output\n"
               : "\nberth: output is dropped here: the node's disk is nearly full\n");
  }
  return true;
}

void OutputStream::drain() {
  // A pipe holds at most 1 MiB. The bound is for a writer that never stops.
  for (int turn = 0; turn < 512 && pump();) ++turn;
}

void OutputStream::append(std::string_view bytes) {
  if (!file_)
    file_ = open_file(name_, O_WRONLY | O_CREAT | O_APPEND, 0600, kFolderFd).value_or(Fd());
  size_ += std::max<ssize_t>(0, ::write(file_.get(), bytes.data(), bytes.size()));
}

}  // namespace berth::native
