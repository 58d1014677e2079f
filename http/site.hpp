#pragma once

#include "http/api.hpp"
#include "http/metrics.hpp"

namespace berth::http {

/// Everything that the server answers. Any number of threads may use it at once.
class Site {
 public:
  Site(std::string socket, bool secure, const Limits& limits)
      : socket_(std::move(socket)), secure_(secure), api_(limits) {}

  /// For one connection. It connects when it is first used.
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
  Worker collector_;
  SharedResponse latest_metrics_;
};

}  // namespace berth::http
