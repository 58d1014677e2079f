#pragma once

#include <prometheus/counter.h>
#include <prometheus/histogram.h>

#include "client/client.hpp"

namespace berth::http {

/// Anyone who reaches the port can read the metrics, so they name no user, job or command.
class Metrics {
 public:
  Metrics();

  void observe_sync(double seconds, std::size_t records);

  /// Returns all metrics in Prometheus's text format.
  client::Result<std::string> collect(client::Client& scheduler) const;

 private:
  double started_at_;
  prometheus::Histogram syncs_;
  prometheus::Counter records_;
};

}  // namespace berth::http
