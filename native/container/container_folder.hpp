#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "native/container/container_files.hpp"
#include "native/images/image_task.hpp"

namespace berth::native {

struct FolderContents {
  bool locked = false;  ///< A shim is alive.
  std::optional<Manifest> manifest;
  bool manifest_damaged = false;
  std::optional<ExitRecord> exit;
  std::uint64_t output_bytes = 0;
  std::uint64_t output_cut = 0;  ///< How many of those are not kept.
};

struct OutputPiece {
  std::uint64_t skipped = 0;  ///< So many bytes before these are not kept.
  std::string bytes;
  bool more = false;
};

struct FinishedFolder {
  std::int64_t retired_at = 0;
  std::uint64_t output_bytes = 0;
  uid_t uid = 0;  ///< The container ran as this user.
};

/// The container folders in a node's state folder: `containers/ID` until the scheduler has the
/// result, and then `finished/ID` if there is output to keep. It holds no state, so any thread
/// may use it.
class ContainerFolders {
 public:
  /// Creates nothing, and so suits a program that only reads.
  explicit ContainerFolders(const std::string& state_dir);

  /// Creates the two folders if need be.
  static Expected<ContainerFolders> open(const std::string& state_dir);

  [[nodiscard]] std::vector<std::string> unfinished() const;
  [[nodiscard]] std::string path_of(const std::string& container) const {
    return join(live_, container);
  }

  /// Changes nothing. A folder that does not exist has no contents.
  [[nodiscard]] FolderContents read(const std::string& container) const;

  /// Creates the folder if need be and takes its lock, for a shim to inherit.
  [[nodiscard]] Expected<Fd> lock(const std::string& container) const;

  /// Leaves an empty `file` in the container's folder, which says why the node has killed it.
  void mark(const std::string& container, const char* file) const;
  [[nodiscard]] bool is_marked(const std::string& container, const char* file) const;

  /// Returns a connection to the container's shim, or none if no shim listens.
  [[nodiscard]] Fd connect(const std::string& container) const;

  /// Up to `limit` bytes of the file `stream` from `offset`, or nothing if the folder is gone.
  [[nodiscard]] Expected<std::optional<OutputPiece>> read_output(const std::string& container,
                                                                 const std::string& stream,
                                                                 std::uint64_t offset,
                                                                 std::size_t limit) const;

  /// Whether the session is sure to have been removed, or never to have existed.
  [[nodiscard]] bool lacks_session(const std::string& container, std::uint32_t session) const;

  /// The folder of a job in an image has a link to its status file, so that whoever reads the
  /// state folder finds why it did not start.
  [[nodiscard]] Expected<> link_image_status(const std::string& container,
                                             const std::string& file) const;
  void unlink_image_status(const std::string& container) const;
  [[nodiscard]] std::optional<ImageStatus> image_status(const std::string& container) const;

  /// Removes the folder, or moves it to `finished` if it has output. Returns whether it was moved.
  [[nodiscard]] bool retire(const std::string& container) const;

  [[nodiscard]] std::vector<std::string> finished() const;
  [[nodiscard]] std::optional<FinishedFolder> measure_finished(const std::string& container) const;
  void remove_finished(const std::string& container) const;

 private:
  std::string live_;
  std::string finished_;
};

}  // namespace berth::native
