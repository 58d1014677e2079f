#pragma once

#include "http/api.hpp"
#include "http/metrics.hpp"

namespace berth::http {

/// Hands each request to the API, the metrics, the health checks or the page's files. Any number of
/// threads may use it at once.
class Router {
 public:
  Router(std::string socket, bool secure, const Limits& limits)
      : socket_(std::move(socket)), secure_(secure), api_(limits) {}

  /// Makes the scheduler client for one HTTP connection. It connects when it is first used.
  [[nodiscard]] client::Client make_client() const;

  Response answer(const Request& request, client::Client& scheduler);

  Metrics& metrics() { return metrics_; }

 private:
  [[nodiscard]] std::optional<Response> refuse_other_sites(const Request& request) const;
  client::Result<Response> answer_without_token(const std::string& path);

  std::string socket_;
  bool secure_;
  Api api_;
  Metrics metrics_;
  SerialWorker collector_;
  CachedResponse latest_metrics_;
};

}  // namespace berth::http
