#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "native/container/container_files.hpp"

namespace berth::native {

enum class Urgency : std::uint8_t {
  none,
  stopping,    ///< The writer has little time, so it does not wait for a reader.
  last_bytes,  ///< The writer has gone, so its few last bytes may use the disk's reserve.
};

/// The file that keeps one stream, in the shim's folder. Past the limit it keeps the stream's start
/// and its end. What lies between becomes a hole, so that every byte keeps its offset.
class OutputFile {
 public:
  /// It goes on with what an earlier shim has left. A `limit` of 0 is none.
  OutputFile(std::string name, std::int64_t limit, bool attached);

  /// The length of the stream.
  [[nodiscard]] std::int64_t size() const { return size_; }

  /// Returns how many bytes it has taken, which is not all while the disk is nearly full. The
  /// stores on the same disk keep their room.
  std::size_t append(std::string_view bytes, Urgency urgency);

  /// Nothing is cut that an attached reader has yet to get.
  void note_delivered(std::int64_t offset) { delivered_ = offset; }
  void detach() { delivered_.reset(); }
  /// Whether that reader is so far behind that more bytes would pass the limit.
  [[nodiscard]] bool waits_for_reader() const;

  /// If someone has deleted the file, records that its bytes so far are not kept. Returns false
  /// if that cannot be recorded yet.
  bool notice_deletion();

 private:
  [[nodiscard]] std::int64_t kept() const { return size_ - (cut_.to - cut_.from); }
  bool make_room();
  void cut_down_to(std::int64_t most);
  bool widen_cut(OutputCut cut);
  void open();

  std::string name_;
  std::int64_t limit_;
  Fd file_;
  std::int64_t size_ = 0;
  OutputCut cut_;
  std::optional<std::int64_t> delivered_;
  std::optional<std::int64_t> most_free_;  // The most room that it has seen on the disk.
};

}  // namespace berth::native
