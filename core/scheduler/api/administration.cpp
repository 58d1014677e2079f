#include "core/scheduler/api/administration.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "core/scheduler/api/listings.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kMaxReasonBytes = 1024;
constexpr std::size_t kMaxLabels = 256;

pb::Envelope no_such_node(const std::string& name) {
  return failure(pb::Failure::NOT_FOUND,
                 fmt::format("there is no node {}; 'berth nodes' lists them", name));
}

/// A divided card is known by its parts. One that has gone or is left out can only be resumed.
bool knows_device(const pb::NodeRecord& node, const pb::Drain& request) {
  const auto is_named = [&](const pb::Device& device) {
    return device.id() == request.device() || device.parent() == request.device();
  };
  return std::ranges::count(node.drains(), request.device(), &pb::DrainOrder::device) > 0 ||
         std::ranges::any_of(node.status().devices(), is_named) ||
         (request.resume() && std::ranges::count(node.status().left_out(), request.device(),
                                                 &pb::LeftOutDevice::id) > 0);
}

}  // namespace

pb::Envelope Administration::listing_of(const NodeEntry& node) const {
  pb::Envelope answer;
  *answer.mutable_node_list()->add_nodes() = view_of(view_, node);
  return answer;
}

pb::Envelope Administration::drain(const Query& query) {
  const pb::Drain& request = query.request.drain();
  const std::string& device = request.device();
  const NodeEntry* node = view_.nodes.find(request.node());
  if (node == nullptr) return no_such_node(request.node());
  if (request.reason().size() > kMaxReasonBytes)
    return failure(pb::Failure::INVALID,
                   fmt::format("a reason has at most {} bytes", kMaxReasonBytes));
  if (!device.empty() && !knows_device(node->record, request)) {
    return failure(
        pb::Failure::NOT_FOUND,
        fmt::format("{} has no device {}; 'berth devices' lists them", node->name(), device));
  }

  pb::DrainOrder order;
  order.set_device(device);
  order.set_reason(request.reason());
  order.set_by(label_of(user_of(query.caller)));
  order.set_since(txn_.now().wall_ms);
  txn_.log(fmt::format("{}{}{} is {}", device, device.empty() ? "" : " on ", node->name(),
                       request.resume() ? "resumed by " + order.by() : describe(order)));
  allocator_.edit_node(node->name(), [&](pb::NodeRecord& record) {
    auto& drains = *record.mutable_drains();
    if (const auto former = std::ranges::find(drains, device, &pb::DrainOrder::device);
        former != drains.end())
      drains.erase(former);
    if (!request.resume()) *drains.Add() = order;
  });
  if (!device.empty()) sessions_.send_drains(node->record);
  if (request.resume()) {
    pb::Envelope recheck;
    recheck.mutable_recheck()->set_device(device);
    sessions_.send(node->name(), std::move(recheck));
  }
  return listing_of(*node);
}

pb::Envelope Administration::label(const Query& query) {
  const pb::Label& request = query.request.label();
  const NodeEntry* node = view_.nodes.find(request.node());
  if (node == nullptr) return no_such_node(request.node());
  std::map<std::string, pb::Attribute> labels;
  for (const auto& label : node->record.labels()) labels[label.key()] = label;
  for (const auto& key : request.remove()) labels.erase(key);
  for (const auto& label : request.set()) {
    if (const auto checked = check_attribute(label.key(), label.value()); !checked)
      return failure(pb::Failure::INVALID, checked.error().message);
    labels[label.key()] = label;
  }
  if (labels.size() > kMaxLabels)
    return failure(pb::Failure::LIMIT, fmt::format("a node has at most {} labels", kMaxLabels));
  allocator_.edit_node(node->name(), [&](pb::NodeRecord& record) {
    record.clear_labels();
    for (auto& [key, label] : labels) *record.add_labels() = std::move(label);
  });
  return listing_of(*node);
}

pb::Envelope Administration::remove_node(const Query& query) {
  const pb::RemoveNode& request = query.request.remove_node();
  if (const auto removed = membership_.remove(request.name(), request.force()); !removed)
    return refusal(removed.error());
  pb::Envelope done;
  done.mutable_node_list();
  return done;
}

void Administration::back_up(Query query) {
  const std::string& folder = query.request.backup().folder();
  if (query.caller.remote) {
    txn_.refuse(
        query,
        {Failure::Code::denied,
         "a backup is written on the scheduler's host; run the command there, on its socket"});
  } else if (!folder.starts_with('/') || folder.find('\0') != std::string::npos) {
    txn_.refuse(query, {Failure::Code::invalid,
                        fmt::format("'{}' is not an absolute path", printable(folder))});
  } else {
    // Writing the cluster's record again dates the backup.
    cluster_.edit_record();
    txn_.emit(BackUp{std::move(query)});
  }
}

}  // namespace berth::core
