#pragma once

#include <cstdint>
#include <string>

#include "native/container/container_files.hpp"
#include "native/shim/output_file.hpp"

namespace berth::native {

/// Carries one of the job's streams from a FIFO to its file. It never drops what it has read: while
/// the file takes no more it stops reading, which holds the writer back.
///
/// The job is not given the file, because a shell's `> /dev/stderr` would truncate it. It is given
/// the FIFO open for reading too, so that the death of the shim only holds its output back until a
/// new shim opens the FIFO, where a plain pipe would kill it with SIGPIPE.
class OutputStream {
 public:
  /// From a pipe or a terminal, to the file `name`. If `attached`, a reader follows it.
  OutputStream(Fd source, std::string name, const Manifest& manifest, bool attached);

  /// Makes the FIFO, for the job's user to reopen, unless it is there already.
  static Expected<OutputStream> open(const std::string& name, const Manifest& manifest);

  [[nodiscard]] Expected<Fd> open_for_job() const;

  /// What to poll, or -1 while the writer is held back.
  [[nodiscard]] int fd() const { return unwritten_.empty() ? pipe_.get() : -1; }
  [[nodiscard]] bool waits_for_disk() const { return waits_for_disk_; }
  OutputFile& file() { return file_; }
  [[nodiscard]] std::int64_t size() const { return file_.size(); }

  /// Moves one buffer's worth, and returns whether there was any and it has been written.
  bool pump(Urgency urgency);

  /// Moves what a process that has ended left behind. Returns false if the disk has no room for it.
  bool drain();

 private:
  bool flush(Urgency urgency);

  std::string name_;
  Fd pipe_;
  OutputFile file_;
  std::string unwritten_;
  bool waits_for_disk_ = false;
};

}  // namespace berth::native
