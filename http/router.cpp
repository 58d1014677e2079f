#include "http/router.hpp"

#include <yaml-cpp/yaml.h>

#include "base/text.hpp"
#include "http/assets.hpp"
#include "http/listener.hpp"

namespace berth::http {
namespace {

/// The scheduler is this very process, so it never goes away and returns.
constexpr client::Client::Duration kPatience(0);
constexpr std::chrono::seconds kHealthTimeLimit(5);
constexpr const char* kPlainText = "text/plain; charset=utf-8";

std::string content_type_of(std::string_view path) {
  static const std::map<std::string_view, const char*> types{
      {"html", "text/html; charset=utf-8"},
      {"css", "text/css; charset=utf-8"},
      {"js", "text/javascript; charset=utf-8"},
      {"svg", "image/svg+xml"},
      {"png", "image/png"}};
  const auto found = types.find(path.substr(path.rfind('.') + 1));
  return found == types.end() ? "application/octet-stream" : found->second;
}

const Asset* find_file(std::string_view path) {
  const auto files = built_in_files();
  const auto found = std::ranges::find(files, path, &Asset::path);
  return found == files.end() ? nullptr : &*found;
}

Response file_response(const Asset& file) {
  return {200,
          content_type_of(file.path),
          std::string(file.content),
          {{"Cache-Control", "no-cache"}},
          etag_of(file.content)};
}

Json json_of(const YAML::Node& node) {
  if (node.IsScalar()) {
    const bool quoted = node.Tag() == "!";
    return !quoted && Json::accept(node.Scalar()) ? Json::parse(node.Scalar())
                                                  : Json(node.Scalar());
  }
  Json json = node.IsMap() ? Json::object() : Json::array();
  for (const auto& entry : node) {
    if (node.IsMap()) {
      json[entry.first.Scalar()] = json_of(entry.second);
    } else {
      json.push_back(json_of(entry));
    }
  }
  return json;
}

Response openapi_response() {
  static const Response response = [] {
    Json document = json_of(YAML::Load(std::string(find_file("openapi.yaml")->content)));
    document["info"]["version"] = BERTH_VERSION;
    return json_response(document);
  }();
  return response;
}

client::Result<Response> health_response(client::Client& scheduler, bool for_new_jobs) {
  pb::Envelope request;
  request.mutable_get_stats();
  return scheduler.call(request, kHealthTimeLimit).map([&](const pb::Envelope& reply) {
    if (for_new_jobs && !reply.stats().store_damage().empty()) {
      return error_response(503, "store_damaged",
                            "the scheduler's store is damaged; 'berth doctor' says what to do");
    }
    if (for_new_jobs && reply.stats().disk_full())
      return error_response(503, "disk_full", "the scheduler's disk is full, so it takes no jobs");
    return Response{200, kPlainText, "ok\n"};
  });
}

}  // namespace

client::Client Router::make_client() const {
  return client::Client(socket_, kPatience);
}

std::optional<Response> Router::refuse_other_sites(const Request& request) const {
  const std::string host = request.header("host");
  // Another site can point its own name at 127.0.0.1. With TLS the certificate gives that away.
  if (!secure_ && !is_loopback(host)) {
    return error_response(403, "denied",
                          "without TLS the Host header has to be localhost or a loopback address");
  }
  const std::string own = (secure_ ? "https://" : "http://") + host;
  if (request.headers.contains("origin") && to_lower(request.header("origin")) != to_lower(own))
    return error_response(403, "denied", "requests from another site's pages are refused");
  return std::nullopt;
}

/// Here alone the scheduler is asked with the daemon's own rights, and only fixed questions.
client::Result<Response> Router::answer_without_token(const std::string& path) {
  client::Client scheduler = make_client();
  if (path == "/healthz" || path == "/readyz") return health_response(scheduler, path == "/readyz");
  if (path == "/openapi.json") return openapi_response();
  if (path == "/metrics") {
    const auto collect = [&] {
      return metrics_.collect(scheduler).map([](std::string text) {
        return Response{200, "text/plain; version=0.0.4; charset=utf-8", std::move(text)};
      });
    };
    return latest_metrics_.get([&] { return collector_.run(collect); });
  }
  if (path == "/") return file_response(*find_file("assets/index.html"));
  const Asset* file = path.starts_with("/assets/") ? find_file(path.substr(1)) : nullptr;
  if (file != nullptr) return file_response(*file);
  return error_response(404, "not_found", "there is no such page; /openapi.json lists the routes");
}

Response Router::answer(const Request& request, client::Client& scheduler) {
  if (auto refusal = refuse_other_sites(request)) return std::move(*refusal);
  if (request.path.starts_with(kApiPrefix)) return api_.answer(request, scheduler);
  if (request.method != "GET" && request.method != "HEAD") return wrong_method("GET");
  return response_of(answer_without_token(request.path));
}

}  // namespace berth::http
