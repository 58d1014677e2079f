#include "native/shim/output.hpp"

#include <sys/stat.h>

#include <array>

namespace berth::native {

Result<OutputStream> OutputStream::open(const std::string& name, uid_t owner) {
  const std::string pipe_name = name + kPipeSuffix;
  if (::mkfifoat(kFolderFd, pipe_name.c_str(), 0600) != 0 && errno != EEXIST) {
    return cannot("make", pipe_name);
  }
  auto pipe = open_file(pipe_name, O_RDWR | O_NONBLOCK, 0, kFolderFd);
  if (!pipe) return tl::unexpected(pipe.error());
  if (::fchown(pipe->get(), owner, static_cast<gid_t>(-1)) != 0)
    return cannot("hand over", pipe_name);
  OutputStream stream;
  stream.name_ = name;
  stream.pipe_ = std::move(*pipe);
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
  if (got <= 0) return false;
  if (!file_)
    file_ = open_file(name_, O_WRONLY | O_CREAT | O_APPEND, 0600, kFolderFd).value_or(Fd());
  const ssize_t written = ::write(file_.get(), buffer.data(), static_cast<std::size_t>(got));
  if (written > 0) size_ += written;
  return true;
}

}  // namespace berth::native
