#include "native/shim/output.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>

namespace berth::native {

OutputStream::OutputStream(Fd source, std::string name, const Manifest& manifest, bool attached)
    : name_(std::move(name)),
      pipe_(std::move(source)),
      file_(name_, manifest.max_output_bytes, attached) {
  ::fcntl(pipe_.get(), F_SETFL, O_NONBLOCK);
}

Expected<OutputStream> OutputStream::open(const std::string& name, const Manifest& manifest) {
  const std::string pipe_name = name + kPipeSuffix;
  if (::mkfifoat(kFolderFd, pipe_name.c_str(), 0600) != 0 && errno != EEXIST) {
    return cannot("make", pipe_name);
  }
  auto pipe = open_file(pipe_name, O_RDWR | O_NONBLOCK, 0, kFolderFd);
  if (!pipe) return tl::unexpected(pipe.error());
  if (::fchown(pipe->get(), manifest.uid, static_cast<gid_t>(-1)) != 0)
    return cannot("hand over", pipe_name);
  return OutputStream(std::move(*pipe), name, manifest, manifest.attached);
}

Expected<Fd> OutputStream::open_for_job() const {
  return open_file(name_ + kPipeSuffix, O_RDWR, 0, kFolderFd);
}

bool OutputStream::flush(Urgency urgency) {
  waits_for_disk_ = false;
  if (unwritten_.empty()) return true;
  if (urgency == Urgency::none && file_.waits_for_reader()) return false;
  unwritten_.erase(0, file_.append(unwritten_, urgency));
  waits_for_disk_ = !unwritten_.empty();
  return !waits_for_disk_;
}

bool OutputStream::pump(Urgency urgency) {
  if (!flush(urgency)) return false;
  static std::array<char, 65536> buffer;
  const ssize_t got = ::read(pipe_.get(), buffer.data(), buffer.size());
  // Polling a pipe whose writers have all gone would never wait again.
  if (got == 0 || (got < 0 && errno == EIO)) pipe_ = Fd();
  if (got <= 0) return false;
  unwritten_.assign(buffer.data(), static_cast<std::size_t>(got));
  return flush(urgency);
}

bool OutputStream::drain() {
  // A pipe holds at most 1 MiB. The bound is for a writer that never stops.
  for (int turn = 0; turn < 512 && pump(Urgency::last_bytes);) ++turn;
  return unwritten_.empty();
}

}  // namespace berth::native
