// The requests that only admins may make. `refuse_request` has checked that.

#include <algorithm>

#include "core/scheduler/scheduler.hpp"
#include "core/text.hpp"

namespace berth::core {
namespace {

constexpr std::size_t kMaxReasonBytes = 1024;

}  // namespace

pb::Envelope Scheduler::drain(const Caller& caller, const pb::Drain& request) {
  const auto found = nodes_.find(request.node());
  if (found == nodes_.end()) {
    return failure(pb::Failure::NOT_FOUND,
                   fmt::format("there is no node {}; 'berth nodes' lists them", request.node()));
  }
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
  apply_drains(node);
  publish(node);

  pb::Envelope answer;
  *answer.mutable_node_list()->add_nodes() = view_of(node);
  return answer;
}

/// The record keeps the status as the node gave it. Placement and listings see the drains in it.
void Scheduler::apply_drains(Node& node) {
  pb::NodeStatus status = node.record.status();
  for (const auto& order : node.record.drains()) {
    for (auto& device : *status.mutable_devices()) {
      if (device.id() != order.device()) continue;
      device.set_withheld(device.withheld().empty() ? describe(order)
                                                    : device.withheld() + "; " + describe(order));
    }
  }
  node.capacity.set_status(std::move(status));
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
  give_up(node, name + " was removed");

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
  offline_.erase({node.last_heard, name});
  nodes_.erase(found);
  return done;
}

void Scheduler::release(Query query) {
  const JobId id{query.request.release().job()};
  if (const auto found = jobs_.find(id); found != jobs_.end() && found->second.status().held()) {
    if (const auto nodes = unconfirmed_nodes();
        !nodes.empty() && !query.request.release().force()) {
      reply(query, failure(pb::Failure::UNAVAILABLE,
                           fmt::format("{} has not reported since the restore, and may be running "
                                       "job {}; wait for it, remove it, or give --force",
                                       nodes, number(id))));
      return;
    }
    log(fmt::format("job {} is released by {}", number(id), label_of(user_of(query.caller))));
    found->second.release(now_, step_.writes);
    enqueue(found->second);
    changed_jobs_.insert(id);
    room_changed_ = true;
  }
  step_.actions.emplace_back(std::move(query));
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
    write_cluster();  // Dates the backup.
    step_.actions.emplace_back(std::move(query));
  }
}

}  // namespace berth::core
