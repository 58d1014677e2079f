#pragma once

// The routes that need a token. openapi.yaml describes them.

#include "core/views/json.hpp"
#include "core/views/viewer.hpp"
#include "http/limits.hpp"
#include "http/sharing.hpp"
#include "http/worker.hpp"

namespace berth::http {

using views::Json;

inline constexpr std::string_view kApiPrefix = "/api/v1";

/// What the calls have in common.
struct Commons {
  SharedResponse map;
  Worker listings;  ///< Those of all nodes.
};

/// A request whose token and parameters have been checked.
struct Call {
  client::Client& scheduler;  ///< Has the token's rights.
  const Request& request;
  Commons& commons;
  pb::Stats stats;
  views::Viewer viewer;
  std::string subject;    ///< What stands in the path for the route's {placeholder}.
  std::uint64_t job = 0;  ///< The same, for {job}.
  std::string body;       ///< An empty one reads as {}.
  std::chrono::steady_clock::time_point deadline;

  [[nodiscard]] std::string text(const std::string& parameter) const;
  [[nodiscard]] bool flag(const std::string& parameter) const { return text(parameter) == "true"; }
  [[nodiscard]] std::uint64_t number(const std::string& parameter,
                                     std::uint64_t otherwise = 0) const;

  /// The task that the parameter `index` names, if it is given.
  [[nodiscard]] std::optional<std::uint32_t> index() const {
    if (text("index").empty()) return std::nullopt;
    return static_cast<std::uint32_t>(number("index"));
  }

  /// For a request that may wait, until `deadline`. Nothing if that came first.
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
  /// Which quota it counts against. A request with `follow` waits, whatever its route.
  enum class Load : std::uint8_t { light, waits, uploads };

  std::string method;
  std::string path;  ///< After the prefix.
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

  Commons commons_;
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
