#pragma once

#include <cstdint>
#include <string>

#include "native/container_files.hpp"

namespace berth::native {

/// Carries one of the job's streams from a FIFO to its file.
///
/// The job is not given the file, because a shell's `> /dev/stderr` would truncate it. It is given
/// the FIFO open for reading too, so that the death of the shim only holds its output back until a
/// new shim opens the FIFO, where a plain pipe would kill it with SIGPIPE.
class OutputStream {
 public:
  /// Makes the FIFO, for `owner` to reopen, unless it is there already.
  static Result<OutputStream> open(const std::string& name, uid_t owner);

  [[nodiscard]] Result<Fd> open_for_job() const;

  [[nodiscard]] int fd() const { return pipe_.get(); }
  [[nodiscard]] std::int64_t size() const { return size_; }

  /// Moves one buffer's worth, and returns whether there was any. What the disk does not take is
  /// dropped, so that a full disk does not stop the job.
  bool pump();

 private:
  std::string name_;
  Fd pipe_;
  Fd file_;
  std::int64_t size_ = 0;
};

}  // namespace berth::native
