#pragma once

// The routes that need a token. openapi.yaml describes them.

#include "core/views/json.hpp"
#include "core/views/viewer.hpp"
#include "http/cached_response.hpp"
#include "http/limits.hpp"
#include "http/quota.hpp"
#include "http/serial_worker.hpp"

namespace berth::http {

using views::Json;

inline constexpr std::string_view kApiPrefix = "/api/v1";

/// The state that all calls share.
struct SharedState {
  CachedResponse map;
  SerialWorker listings;  ///< Makes the answers that cover all nodes.
};

/// A request whose token and parameters have been checked.
struct Call {
  client::Client& scheduler;  ///< Has the token's rights.
  const Request& request;
  SharedState& shared;
  pb::Stats stats;
  views::Viewer viewer;
  std::string subject;    ///< The part of the path that matches the route's {placeholder}.
  std::uint64_t job = 0;  ///< The subject as a number, if the placeholder is {job}.
  std::string body;       ///< An empty body reads as {}.
  std::chrono::steady_clock::time_point deadline;

  [[nodiscard]] std::string text(const std::string& parameter) const;
  [[nodiscard]] bool flag(const std::string& parameter) const { return text(parameter) == "true"; }
  [[nodiscard]] std::uint64_t number(const std::string& parameter,
                                     std::uint64_t otherwise = 0) const;

  /// Returns the parameter `index`, if it is given.
  [[nodiscard]] std::optional<std::uint32_t> index() const {
    if (text("index").empty()) return std::nullopt;
    return static_cast<std::uint32_t>(number("index"));
  }

  /// Asks the scheduler, for no longer than until `deadline`. If the request `waits` and the
  /// deadline comes first, the result is empty and no error.
  client::Result<std::optional<pb::Envelope>> ask_in_time(const pb::Envelope& question, bool waits);
};

struct Parameter {
  enum class Type : std::uint8_t { text, flag, number };

  std::string name;
  Type type = Type::text;
  std::uint64_t least = 0;
  std::uint64_t most = UINT64_MAX;
};

using Outcome = client::Result<Response>;

struct Route {
  /// Says which quota a request counts against. One with `follow` waits, whatever its route.
  enum class Load : std::uint8_t { light, waits, uploads };

  std::string method;
  std::string path;  ///< The path after `kApiPrefix`.
  Outcome (*run)(Call& call);
  std::vector<Parameter> parameters;
  Load load = Load::light;
};

std::vector<Route> cluster_routes();
std::vector<Route> job_routes();
std::vector<Route> submission_routes();
std::vector<Route> process_routes();
std::vector<Route> file_routes();

class Api {
 public:
  explicit Api(const Limits& limits);

  Response answer(const Request& request, client::Client& scheduler);

 private:
  Response run(const Route& route, Call& call);

  SharedState shared_;
  Quota followers_;
  Quota others_;
  Quota uploads_{kMaxUploads, kMaxUploadsPerUser};
};

Response json_response(const Json& json);
Response response_of(Outcome outcome);
Response wrong_method(const std::string& allowed);
std::string etag_of(std::string_view content);

inline tl::unexpected<client::Error> invalid(std::string message) {
  return tl::unexpected(client::Error{pb::Failure::INVALID, std::move(message)});
}

}  // namespace berth::http
