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
  /// From a pipe or a terminal, to the file `name`.
  OutputStream(Fd source, std::string name, const Manifest& manifest);

  /// Makes the FIFO, for the job's user to reopen, unless it is there already.
  static Result<OutputStream> open(const std::string& name, const Manifest& manifest);

  [[nodiscard]] Result<Fd> open_for_job() const;

  [[nodiscard]] int fd() const { return pipe_.get(); }
  [[nodiscard]] std::int64_t size() const { return size_; }

  /// Moves one buffer's worth, and returns whether there was any. Past the limit, or while the disk
  /// is nearly full, output is dropped and a line says so: the job goes on, and the stores on the
  /// same disk keep their room.
  bool pump();
  /// Moves what a process that has ended left behind.
  void drain();

 private:
  void append(std::string_view bytes);

  std::string name_;
  Fd pipe_;
  Fd file_;
  std::int64_t size_ = 0;
  std::int64_t max_size_ = 0;
  bool dropping_ = false;
};

}  // namespace berth::native
