#pragma once

#include <string>

#include "base/failure.hpp"
#include "native/sys/files.hpp"
#include "proto/wire.pb.h"

namespace berth::tools {

/// Writes fetched files below one folder. It follows no link there, and a file appears whole or not
/// at all.
class FileWriter {
 public:
  /// Unless `force`, a file that is there already with other contents stays as it is.
  FileWriter(std::string folder, bool force) : folder_(std::move(folder)), force_(force) {}
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter() { drop_draft(); }

  /// Takes each file's pieces in order. After a failure it passes over the rest of that file.
  Expected<> take(const pb::FilePiece& piece);

  /// Returns once the files that it has written would survive a power cut.
  [[nodiscard]] Expected<> sync() const;

  /// Whether it has taken some pieces of a file, and not the last.
  [[nodiscard]] bool is_writing() const { return static_cast<bool>(parent_); }

 private:
  Expected<> begin(const pb::FilePiece& piece);
  Expected<> finish(const pb::FilePiece& piece);
  void drop_draft();

  std::string folder_;
  bool force_;
  Fd parent_;  // It is the folder of the file that is being written, if any.
  Fd draft_;
};

}  // namespace berth::tools
