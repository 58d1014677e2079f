// The routes for nodes, devices, queues and tokens, and for what admins do.

#include "base/text.hpp"
#include "core/model/constraint.hpp"
#include "core/model/device_choice.hpp"
#include "core/views/jobs.hpp"
#include "core/views/nodes.hpp"
#include "core/views/sharing.hpp"
#include "http/body.hpp"

namespace berth::http {
namespace {

using Type = Parameter::Type;

Outcome status(Call& call) {
  const pb::Stats& stats = call.stats;
  return json_response(
      {{"version", stats.version()},
       {"cluster_id", stats.cluster_id()},
       {"user", call.viewer.name_of(stats.caller())},
       {"admin", stats.caller_is_admin()},
       {"disk_full", stats.disk_full()},
       {"store_damage", stats.store_damage().empty() ? Json() : Json(stats.store_damage())},
       {"nodes", stats.nodes()},
       {"nodes_online", stats.nodes_online()},
       {"jobs_pending", stats.jobs_pending()},
       {"jobs_running", stats.jobs_running()},
       {"jobs_submitted", stats.jobs_submitted()},
       {"jobs_ended", std::map<std::string, std::uint64_t>(stats.jobs_ended().begin(),
                                                           stats.jobs_ended().end())}});
}

/// Joins what `items_of` gives for each node into one JSON list. Each node's items become text at
/// once, because text takes a tenth of the memory of a JSON tree.
Outcome list_over_nodes(Call& call, const std::function<Json(const pb::NodeView&)>& items_of) {
  const auto list = [&](const pb::NodeList& nodes) {
    std::string text = "[";
    for (const auto& node : nodes.nodes()) {
      for (const Json& item : items_of(node))
        text.append(text.size() > 1 ? "," : "").append(views::to_text(item));
    }
    return Response{200, "application/json", std::move(text) + "]\n"};
  };
  return call.shared.listings.run([&] { return call.scheduler.list_nodes().map(list); });
}

Outcome list_nodes(Call& call) {
  return list_over_nodes(call,
                         [](const auto& node) { return Json::array({views::node_json(node)}); });
}

Outcome list_devices(Call& call) {
  return list_over_nodes(call,
                         [&](const auto& node) { return views::devices_json(node, call.viewer); });
}

Outcome map(Call& call) {
  return call.shared.map.get([&] {
    return list_over_nodes(
               call,
               [&](const auto& node) { return Json::array({views::map_json(node, call.viewer)}); })
        .map([](Response response) {
          response.body.insert(0, "{\"nodes\":").insert(response.body.size() - 1, "}");
          response.etag = etag_of(response.body);
          return response;
        });
  });
}

Outcome show_node(Call& call) {
  return call.scheduler.find_node(call.subject).map([&](const pb::NodeView& node) {
    return json_response(views::node_details_json(node, call.viewer));
  });
}

Outcome show_topology(Call& call) {
  return call.scheduler.find_node(call.subject).map(views::topology_json).map(json_response);
}

Outcome list_queues(Call& call) {
  return call.scheduler.list_queues().map(views::queues_json).map(json_response);
}

Outcome list_usage(Call& call) {
  const std::string by = call.text("by");
  if (call.request.query.contains("by") && by != "user" && by != "queue")
    return invalid("by: it is user or queue");
  return call.scheduler.list_usage().map([&](const pb::UsageList& usage) {
    return json_response(views::usage_json(views::hours_of(usage, by)));
  });
}

Outcome list_endpoints(Call& call) {
  pb::ListEndpoints request;
  request.set_job(call.number("job"));
  request.set_name(call.text("name"));
  return call.scheduler.list_endpoints(request).map([](const pb::EndpointList& list) {
    return json_response(views::endpoints_json(list.endpoints()));
  });
}

Outcome send_drain(Call& call, bool resume) {
  pb::Drain order;
  order.set_node(call.subject);
  order.set_resume(resume);
  config::Readers readers{{"device", config::parsed(*order.mutable_device(), config::parse_name)}};
  if (!resume) readers["reason"] = text_into(*order.mutable_reason());
  return read_body(call, readers)
      .and_then([&] { return call.scheduler.drain(order); })
      .map(views::node_json)
      .map(json_response);
}

Outcome label(Call& call) {
  pb::Label request;
  request.set_node(call.subject);
  const auto set = [&](const std::string& key, const config::Value& value) {
    return value.with_text([&](const std::string& text) {
      pb::Attribute& attribute = *request.add_set();
      attribute.set_key(key);
      attribute.set_value(text);
      return core::check_attribute(key, text);
    });
  };
  const auto remove = [&](const config::Value& key) {
    return key.with_text([&](const std::string& text) {
      request.add_remove(text);
      return core::check_attribute(text, "-");
    });
  };
  return read_body(call,
                   {{"set", [&](const config::Value& all) { return all.each_entry(set); }},
                    {"remove", [&](const config::Value& all) { return all.each_item(remove); }}})
      .and_then([&] { return call.scheduler.label(request); })
      .map(views::node_json)
      .map(json_response);
}

Outcome remove_node(Call& call) {
  return call.scheduler.find_node(call.subject)
      .and_then([&](const pb::NodeView&) {
        return call.scheduler.remove_node(call.subject, call.flag("force"));
      })
      .map([&] {
        return json_response({{"removed", call.subject}});
      });
}

Outcome reload(Call& call) {
  return read_body(call, {})
      .and_then([&] { return call.scheduler.reload(); })
      .map([](const pb::Reload& done) {
        return json_response({{"notices", views::list_json(done.notices())}});
      });
}

Outcome back_up(Call& call) {
  std::string folder;
  return read_body(call, {{"folder", config::path_into(folder)}})
      .and_then([&]() -> client::Result<void> {
        if (folder.empty()) return invalid("folder: the key is missing");
        return call.scheduler.back_up(folder);
      })
      .map([&] {
        return json_response({{"folder", folder}});
      });
}

Outcome list_tokens(Call& call) {
  return call.scheduler.list_tokens().map([&](const pb::TokenList& tokens) {
    return json_response(views::tokens_json(tokens, call.viewer));
  });
}

Outcome revoke_token(Call& call) {
  return call.scheduler.revoke_token(call.subject).map([&](const pb::Token& token) {
    return json_response(views::token_json(token, call.viewer));
  });
}

}  // namespace

std::vector<Route> cluster_routes() {
  return {
      {"GET", "/status", status},
      {"GET", "/map", map},
      {"GET", "/nodes", list_nodes},
      {"GET", "/nodes/{node}", show_node},
      {"DELETE", "/nodes/{node}", remove_node, {{"force", Type::flag}}},
      {"GET", "/nodes/{node}/topology", show_topology},
      {"POST", "/nodes/{node}/drain", [](Call& call) { return send_drain(call, false); }},
      {"POST", "/nodes/{node}/resume", [](Call& call) { return send_drain(call, true); }},
      {"POST", "/nodes/{node}/labels", label},
      {"GET", "/devices", list_devices},
      {"GET", "/queues", list_queues},
      {"GET", "/usage", list_usage, {{"by"}}},
      {"GET", "/endpoints", list_endpoints, {{"job", Type::number}, {"name"}}},
      {"POST", "/reload", reload},
      {"POST", "/backup", back_up},
      {"GET", "/tokens", list_tokens},
      {"DELETE", "/tokens/{token}", revoke_token},
  };
}

}  // namespace berth::http
