// The requests that only admins may make. `refuse_request` has checked that.

#include <algorithm>

#include "base/text.hpp"
#include "core/scheduler/scheduler.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kMaxReasonBytes = 1024;
constexpr std::size_t kMaxLabels = 256;

pb::Envelope no_such_node(const std::string& name) {
  return failure(pb::Failure::NOT_FOUND,
                 fmt::format("there is no node {}; 'berth nodes' lists them", name));
}

}  // namespace

pb::Envelope Scheduler::drain(const Caller& caller, const pb::Drain& request) {
  const auto found = nodes_.find(request.node());
  if (found == nodes_.end()) return no_such_node(request.node());
  if (request.reason().size() > kMaxReasonBytes) {
    return failure(pb::Failure::INVALID,
                   fmt::format("a reason has at most {} bytes", kMaxReasonBytes));
  }
  Node& node = found->second;
  auto& drains = *node.record.mutable_drains();
  const auto former = std::ranges::find(drains, request.device(), &pb::DrainOrder::device);
  // An order can be lifted from a device that has gone.
  if (!request.device().empty() && former == drains.end() &&
      std::ranges::count(node.record.status().devices(), request.device(), &pb::Device::id) == 0) {
    return failure(pb::Failure::NOT_FOUND,
                   fmt::format("{} has no device {}; 'berth devices' lists them", request.node(),
                               request.device()));
  }

  if (former != drains.end()) drains.erase(former);
  const std::string by = label_of(user_of(caller));
  std::string done = "resumed by " + by;
  if (request.resume()) {
    pb::Envelope recheck;
    recheck.mutable_recheck()->set_device(request.device());
    send(node, std::move(recheck));
  } else {
    auto& order = *drains.Add();
    order.set_device(request.device());
    order.set_reason(request.reason());
    order.set_by(by);
    order.set_since(now_.wall_ms);
    done = describe(order);
  }
  log(fmt::format("{}{}{} is {}", request.device(), request.device().empty() ? "" : " on ",
                  request.node(), done));
  *put(step_.writes).mutable_node() = node.record;
  refresh(node);

  pb::Envelope answer;
  *answer.mutable_node_list()->add_nodes() = view_of(node);
  return answer;
}

pb::Envelope Scheduler::label(const pb::Label& request) {
  const auto found = nodes_.find(request.node());
  if (found == nodes_.end()) return no_such_node(request.node());
  Node& node = found->second;
  std::map<std::string, pb::Attribute> labels;
  for (const auto& label : node.record.labels()) labels[label.key()] = label;
  for (const auto& key : request.remove()) labels.erase(key);
  for (const auto& label : request.set()) {
    if (const auto checked = check_attribute(label.key(), label.value()); !checked)
      return failure(pb::Failure::INVALID, checked.error().message);
    labels[label.key()] = label;
  }
  if (labels.size() > kMaxLabels)
    return failure(pb::Failure::LIMIT, fmt::format("a node has at most {} labels", kMaxLabels));
  node.record.clear_labels();
  for (auto& [key, label] : labels) *node.record.add_labels() = std::move(label);
  *put(step_.writes).mutable_node() = node.record;
  refresh(node);

  pb::Envelope answer;
  *answer.mutable_node_list()->add_nodes() = view_of(node);
  return answer;
}

pb::Envelope Scheduler::remove_node(const pb::RemoveNode& request) {
  const std::string& name = request.name();
  pb::Envelope done;
  done.mutable_node_list();
  const auto found = nodes_.find(name);
  if (found == nodes_.end()) return done;  // The request may be a repeat.
  Node& node = found->second;
  if (node.link) {
    return failure(
        pb::Failure::INVALID,
        name + " is online, and would join again; drain it and stop its node manager first");
  }
  const auto open = open_attempts_on(node);
  if (open > 0 && !request.force()) {
    return failure(
        pb::Failure::INVALID,
        fmt::format("{} has containers that are not yet given up ({}); --force declares them lost",
                    name, open));
  }
  give_up(node, name + " was removed", false);
  for (const auto& ref : node.record.given_up()) stop_awaiting(node, id_of(ref));

  // Should it return after all, what was given up is still stopped.
  pb::NodeRecord remains;
  remains.set_name(name);
  remains.set_instance(node.record.instance());
  remains.set_incarnation(node.record.incarnation());
  remains.set_removed(true);
  *remains.mutable_given_up() = node.record.given_up();
  if (remains.given_up().empty()) {
    *erase(step_.writes).mutable_node() = remains;
  } else {
    *put(step_.writes).mutable_node() = removed_nodes_[name] = remains;
  }
  sizes_.remove(node.record.status());
  shares_.count_node(node.capacity.status(), -1);
  ++cluster_version_;
  offline_.erase({node.filed_at, name});
  nodes_.erase(name);
  return done;
}

void Scheduler::back_up(Query query) {
  const std::string& folder = query.request.backup().folder();
  if (query.caller.remote) {
    reply(query,
          failure(
              pb::Failure::DENIED,
              "a backup is written on the scheduler's host; run the command there, on its socket"));
  } else if (!folder.starts_with('/') || folder.find('\0') != std::string::npos) {
    reply(query, failure(pb::Failure::INVALID,
                         fmt::format("'{}' is not an absolute path", printable(folder))));
  } else {
    cluster_changed_ = true;  // Dates the backup.
    step_.actions.emplace_back(std::move(query));
  }
}

}  // namespace berth::core
