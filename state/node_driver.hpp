#pragma once

#include "core/model/disk.hpp"
#include "core/node/node.hpp"
#include "state/driver.hpp"

namespace berth::state {

/// Drives a node. It adds two rules to `Driver`:
///
/// 1. Two events that no task waits for are deferred: the start of a container, and the scheduler's
///    word that it has stored a result.
/// 2. If the disk was unwritable when the daemon started, writes are dropped and the actions go
///    ahead, so that the node still guards and stops its containers. See `core::Node::on_disk`.
class NodeDriver {
 public:
  using Host = DriverHost<core::NodeAction>;

  NodeDriver(core::Node& node, CommitLog& log, Host& host, core::Disk disk_at_start)
      : node_(node),
        host_(host),
        driver_(log, host),
        is_read_only_(disk_at_start == core::Disk::unwritable) {}

  void on_message(core::ConnectionId connection, const pb::Envelope& envelope);
  void on_started(core::ContainerId id, pb::ContainerProcess process);

  /// A store that is open only for reading stays unwritable, whatever `disk` says.
  void on_disk(core::Disk disk);

  /// Takes the step of any other event, which the host gives to the node itself.
  void apply(core::NodeStep step);

 private:
  core::NodeStep prepare(core::NodeStep step);

  core::Node& node_;
  Host& host_;
  Driver<core::NodeAction> driver_;
  bool is_read_only_;
};

}  // namespace berth::state
