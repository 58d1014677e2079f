#pragma once

#include "config/daemon/daemon_config.hpp"
#include "core/node/node_actions.hpp"
#include "native/sys/user_files.hpp"

namespace berth::host {

/// Holds the copies of bitstreams, and the plugins' locks.
inline std::string work_folder(const config::NodeConfig& config) {
  return config.state_dir + "/device-work";
}

/// Fetches bitstreams for root's tools, which never see a user's own file. It holds no state, so
/// any thread may use it.
class Bitstreams {
 public:
  /// Removes the copies of an earlier run.
  explicit Bitstreams(const config::NodeConfig& config);

  /// Blocks for up to the node's `prepare_timeout`.
  [[nodiscard]] Expected<core::Bitstream> read(const core::ReadBitstream& request,
                                               const native::Rights& rights) const;

 private:
  [[nodiscard]] Expected<std::string> locate(const core::ReadBitstream& request) const;

  std::string folder_;
  std::string library_;
  Duration time_limit_;
};

}  // namespace berth::host
