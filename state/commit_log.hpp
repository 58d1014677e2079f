#pragma once

#include <functional>

#include "state/batch.hpp"

namespace berth::state {

/// Where a `Driver` makes its writes durable.
class CommitLog {
 public:
  virtual ~CommitLog() = default;

  /// Stores all of the batch or none of it. Once it survives a crash and reads of the store see it,
  /// `on_durable` is called on the driver's thread, and never from within this call. The driver
  /// appends nothing more until then.
  ///
  /// There is no way to report a failure. The state machine is then ahead of the store, so the log
  /// has to end the process.
  virtual void append(Batch batch, std::function<void()> on_durable) = 0;
};

}  // namespace berth::state
