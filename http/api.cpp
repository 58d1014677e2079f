#include "http/api.hpp"

#include "base/amounts.hpp"
#include "base/text.hpp"
#include "core/model/users.hpp"
#include "host/caller_account.hpp"
#include "native/sys/process.hpp"
#include "native/sys/users.hpp"
#include "net/digest.hpp"

namespace berth::http {
namespace {

constexpr std::string_view kScheme = "bearer ";

int status_of(pb::Failure::Code code) {
  static const std::map<pb::Failure::Code, int> statuses{
      {pb::Failure::INVALID, 400},     {pb::Failure::UNAUTHENTICATED, 401},
      {pb::Failure::DENIED, 403},      {pb::Failure::NOT_FOUND, 404},
      {pb::Failure::OUTPUT_GONE, 410}, {pb::Failure::NEVER_FITS, 422},
      {pb::Failure::LIMIT, 429},       {pb::Failure::UNAVAILABLE, 503},
      {pb::Failure::DISK_FULL, 507}};
  return statuses.contains(code) ? statuses.at(code) : 500;
}

std::string account_name(std::uint32_t uid) {
  thread_local std::map<std::uint32_t, std::string> known;
  std::string& name = known[uid];
  if (name.empty())
    name = native::find_account(uid).value_or(native::Account{std::to_string(uid)}).name;
  return name;
}

const std::vector<Route>& all_routes();

Outcome list_routes(Call& /*call*/) {
  Json list = Json::array();
  for (const Route& route : all_routes()) {
    Json names = Json::array();
    for (const Parameter& parameter : route.parameters) names.push_back(parameter.name);
    list.push_back({{"method", route.method},
                    {"path", std::string(kApiPrefix) + route.path},
                    {"parameters", names}});
  }
  return json_response(list);
}

const std::vector<Route>& all_routes() {
  static const std::vector<Route> routes = [] {
    std::vector<Route> all = cluster_routes();
    for (const auto& more : {job_routes(), submission_routes(), process_routes(), file_routes()})
      all.insert(all.end(), more.begin(), more.end());
    all.push_back({"GET", "", list_routes});
    return all;
  }();
  return routes;
}

/// If the path fits the pattern, returns the part that matches the placeholder.
std::optional<std::string_view> match(std::string_view pattern, std::string_view path) {
  const auto open = pattern.find('{');
  if (open == pattern.npos)
    return pattern == path ? std::optional(std::string_view()) : std::nullopt;
  if (!path.starts_with(pattern.substr(0, open))) return std::nullopt;
  const std::string_view subject = path.substr(open, path.find('/', open) - open);
  const bool fits = !subject.empty() &&
                    path.substr(open + subject.size()) == pattern.substr(pattern.find('}') + 1);
  return fits ? std::optional(subject) : std::nullopt;
}

Expected<> check_query(const Route& route, const Request& request) {
  for (const auto& [name, value] : request.query) {
    const auto known = std::ranges::find(route.parameters, name, &Parameter::name);
    if (known == route.parameters.end())
      return fail("this route has no parameter '{}'; /openapi.json lists them", printable(name));
    if (request.query.count(name) > 1) return fail("{} is given twice", name);
    if (known->type == Parameter::Type::flag && value != "true" && value != "false")
      return fail("{}: '{}' is neither true nor false", name, printable(value));
    if (known->type != Parameter::Type::number) continue;
    if (const auto number = parse_count(value, known->most); !number || *number < known->least) {
      return fail("{}: '{}' is not a whole number from {} to {}", name, printable(value),
                  known->least, known->most);
    }
  }
  return {};
}

Expected<> check_subject(const Route& route, Call& call) {
  if (route.path.find("{job}") != std::string::npos) {
    const auto job = parse_count(call.subject, UINT64_MAX);
    if (!job) return fail("'{}' is not a job's id", printable(call.subject));
    call.job = *job;
  } else if (!call.subject.empty() && !is_plain_name(call.subject)) {
    return fail("'{}' is not a valid name", printable(call.subject));
  }
  return {};
}

Response busy(std::string_view what) {
  Response response =
      error_response(429, "limit", fmt::format("too many {}; ask again in a moment", what));
  response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace

std::string Call::text(const std::string& parameter) const {
  const auto found = request.query.find(parameter);
  return found == request.query.end() ? "" : found->second;
}

std::uint64_t Call::number(const std::string& parameter, std::uint64_t otherwise) const {
  return parse_count(text(parameter), UINT64_MAX).value_or(otherwise);
}

client::Result<std::optional<pb::Envelope>> Call::ask_in_time(const pb::Envelope& question,
                                                              bool waits) {
  using Clock = std::chrono::steady_clock;
  auto reply = scheduler.call(question, std::chrono::ceil<Duration>(deadline - Clock::now()));
  if (reply) return std::move(*reply);
  if (waits && Clock::now() >= deadline && reply.error().code == pb::Failure::UNAVAILABLE)
    return std::nullopt;
  return tl::unexpected(reply.error());
}

Response json_response(const Json& json) {
  return {200, "application/json", views::to_text(json) + '\n'};
}

Response error_response(int status, std::string_view code, std::string_view message) {
  Response response = json_response({{"error", {{"code", code}, {"message", message}}}});
  response.status = status;
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

Response response_of(Outcome outcome) {
  if (outcome) return std::move(*outcome);
  const pb::Failure::Code code = outcome.error().code;
  const std::string& message = outcome.error().message;
  return error_response(status_of(code), to_lower(pb::Failure::Code_Name(code)), message);
}

Response wrong_method(const std::string& allowed) {
  Response response = error_response(405, "invalid", "this route takes only " + allowed);
  response.headers.emplace_back("Allow", allowed);
  return response;
}

std::string etag_of(std::string_view content) {
  return fmt::format("W/\"{:x}\"", std::hash<std::string_view>()(content));
}

Api::Api(const Limits& limits)
    : followers_(limits.requests, limits.requests_per_user),
      others_(limits.requests, limits.requests_per_user) {}

Response Api::answer(const Request& request, client::Client& scheduler) {
  const std::string authorization = request.header("authorization");
  if (!to_lower(authorization).starts_with(kScheme)) {
    return error_response(401, "unauthenticated",
                          "send the header 'Authorization: Bearer TOKEN'; 'berth token' makes one");
  }
  // The scheduler checks the token again with each request, so no route can do more than the
  // token's holder may.
  const std::string digest =
      net::sha256_of(trim(std::string_view(authorization).substr(kScheme.size())));
  scheduler.use_token(digest);
  auto stats = scheduler.stats();
  if (!stats) return response_of(tl::unexpected(stats.error()));
  const auto account = host::look_up_caller(stats->caller());
  if (!account) {
    client::Error error = account.error();
    if (error.code == pb::Failure::DENIED) error.code = pb::Failure::UNAUTHENTICATED;
    return response_of(tl::unexpected(error));
  }
  scheduler.use_token(digest, {account->groups.begin(), account->groups.end()});

  std::vector<std::string> methods;
  for (const Route& route : all_routes()) {
    const auto subject =
        match(route.path, std::string_view(request.path).substr(kApiPrefix.size()));
    if (!subject) continue;
    if (route.method == (request.method == "HEAD" ? "GET" : request.method)) {
      Call call{scheduler,
                request,
                shared_,
                std::move(*stats),
                {native::wall_clock_ms(), account_name},
                std::string(*subject)};
      return run(route, call);
    }
    methods.push_back(route.method);
  }
  if (!methods.empty()) return wrong_method(fmt::to_string(fmt::join(methods, ", ")));
  return error_response(404, "not_found", "there is no such route; /openapi.json lists them");
}

Response Api::run(const Route& route, Call& call) {
  if (const auto checked =
          check_query(route, call.request).and_then([&] { return check_subject(route, call); });
      !checked)
    return response_of(invalid(checked.error().message));
  const std::string user = core::label_of(call.stats.caller());
  const bool follows = call.flag("follow") || route.load == Route::Load::waits;
  auto ticket = (follows ? followers_ : others_).enter(user);
  if (!ticket) return busy(follows ? "requests follow jobs" : "requests are under way");
  const bool is_upload =
      route.load == Route::Load::uploads &&
      parse_count(call.request.header("content-length"), UINT64_MAX).value_or(0) > kMaxBodyBytes;
  const auto upload_ticket = is_upload ? uploads_.enter(user) : nullptr;
  if (is_upload && !upload_ticket) return busy("large jobs are being sent");
  if (route.method == "POST") {
    auto body = call.request.read_body(is_upload ? kMaxUploadBytes : kMaxBodyBytes);
    if (!body) return std::move(body.error());
    call.body = body->empty() ? "{}" : std::move(*body);
  }
  call.deadline = std::chrono::steady_clock::now() + kFollowTime;
  Response response = response_of(route.run(call));
  response.ticket = std::move(ticket);
  return response;
}

}  // namespace berth::http
